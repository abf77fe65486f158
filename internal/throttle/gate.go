package throttle

import (
	"slices"
	"sort"
	"sync"
	"time"
)

// liftAfter is how long a gate must go without a pause, and have nobody waiting, before it stops pacing.
const liftAfter = 3 * time.Second

// gate is the state of one resource. It is open, or paused, or pacing a round, or down.
type gate struct {
	mu *sync.Mutex // the throttle's

	callers    int
	served     int
	lastServed time.Time
	// Callers that joined in the second that began at counting, and in the one before it.
	counting             time.Time
	joined, joinedBefore int

	reopens time.Time
	pause   time.Duration
	paused  bool // the next release starts a round
	round   *round
	limit   limit
	outage  outage

	queue []*waiter // in the order of release
	timer *time.Timer
}

type waiter struct {
	caller           *Caller
	queued, deadline time.Time
	answered         bool
	err              error
	ready            chan struct{}
}

func (w *waiter) answer(err error) {
	w.answered, w.err = true, err
	close(w.ready)
}

func (g *gate) join(now time.Time) {
	if since := now.Sub(g.counting); since >= time.Second {
		g.counting, g.joined, g.joinedBefore = now, 0, int(float64(g.joined)/since.Seconds())
	}
	g.callers++
	g.joined++
}

func (g *gate) isOpen() bool {
	// While every caller sleeps nobody probes, and none may be turned away on what was true long ago.
	if g.outage.down && len(g.queue) == 0 && time.Since(later(g.outage.lastProbe, g.reopens)) > staleAfter {
		g.endOutage()
	}
	if g.outage.down || len(g.queue) > 0 {
		return false
	}
	if (g.paused || g.round != nil) && time.Since(g.reopens) >= liftAfter {
		g.paused, g.round = false, nil
	}
	return !g.paused && g.round == nil
}

func (g *gate) enqueue(w *waiter) {
	if g.outlasts(w) {
		w.answer(ErrTooLong)
		return
	}
	place := sort.Search(len(g.queue), func(i int) bool {
		other := g.queue[i].caller
		if other.Yields != w.caller.Yields {
			return other.Yields
		}
		return other.born.After(w.caller.born)
	})
	g.queue = slices.Insert(g.queue, place, w)
	if g.outage.down && w.caller.Schedule == 0 && !time.Now().Before(g.reopens) {
		w.answer(nil)
	}
	g.release()
}

// outlasts reports whether the pause passes w's deadline, or keeps the queue still for longer than w's patience.
func (g *gate) outlasts(w *waiter) bool {
	if !w.deadline.IsZero() && g.reopens.After(w.deadline) {
		return true
	}
	return g.reopens.Sub(later(w.queued, g.lastServed)) > w.caller.MaxPause
}

func (g *gate) pauseFor(pause time.Duration) {
	reopens := time.Now().Add(pause)
	if pause <= 0 || !reopens.After(g.reopens) {
		return
	}
	g.reopens, g.pause, g.paused = reopens, pause, true
	for _, w := range g.queue {
		if !w.answered && g.outlasts(w) {
			w.answer(ErrTooLong)
		}
	}
}

// endOutage lets the crowd that was held go on, in a round of its own.
func (g *gate) endOutage() {
	if g.outage.down {
		g.reopens = later(g.reopens, time.Now())
		g.paused, g.round = false, recovery(g.reopens)
	}
	g.outage = outage{}
}

// release lets through the callers who are due, and sets the timer for the next one.
func (g *gate) release() {
	if g.timer != nil {
		g.timer.Stop()
	}
	for len(g.queue) > 0 {
		if g.queue[0].answered {
			g.queue[0], g.queue = nil, g.queue[1:]
			continue
		}
		if wait := g.releaseOne(time.Now()); wait > 0 {
			g.timer = time.AfterFunc(wait, func() {
				g.mu.Lock()
				defer g.mu.Unlock()
				g.release()
			})
			return
		}
	}
}

// releaseOne lets the next caller through, or returns the time until that is due.
func (g *gate) releaseOne(now time.Time) time.Duration {
	switch {
	case now.Before(g.reopens):
		return g.reopens.Sub(now)
	case g.outage.down:
		return g.outage.probe(g.queue, now)
	case g.paused: // a round is planned only now, when the refusals of the last one have all come in
		g.round, g.paused = g.round.next(g.reopens, g.pause), false
	}
	g.round.demand = g.joinedBefore
	if wait := g.round.due().Sub(now); wait > 0 {
		return wait
	}
	g.round.release(now)
	w := g.queue[0]
	w.caller.round, w.caller.released = g.round, now
	w.answer(nil)
	return 0
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
