// Package throttle makes the callers of a rate-limited resource wait together and go on gradually, oldest first.
package throttle

import (
	"context"
	"errors"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// liftAfter is how long a gate must be open with no refusal before it is taken down.
const liftAfter = 3 * time.Second

// ErrTooLong means that the caller cannot wait as long as the pause lasts.
var ErrTooLong = errors.New("the pause is too long to wait out")

// Throttle holds a gate for each resource that has refused a caller lately. Its zero value is ready for use.
type Throttle struct {
	inUse atomic.Bool // whether there is any gate, so that the usual case takes no lock
	mu    sync.Mutex
	gates map[string]*gate
}

// Caller is one piece of work, over all of its tries.
type Caller struct {
	Resource string
	Born     time.Time     // its place in the queue
	Patience time.Duration // how long it stays in a queue that is not moving

	pass     pass // of the latest Wait; zero if there was no gate
	misfires int  // times that it was let through and then refused
}

type pass struct {
	gate  *gate
	round *round
	given time.Time
}

type gate struct {
	reopens      time.Time
	pause        time.Duration
	paused       bool // the next release starts a round
	round        *round
	lastAccepted time.Time
	queue        []*waiter // oldest first
	timer        *time.Timer
}

type waiter struct {
	Caller           // its pass stays zero if it is turned away
	queued, deadline time.Time
	answered         bool
	ready            chan struct{}
}

// Wait blocks until c may use its resource. It returns ErrTooLong as soon as a pause passes ctx's deadline
// or c's patience. With an error comes the time that is left of the pause.
func (t *Throttle) Wait(ctx context.Context, c *Caller) (time.Duration, error) {
	c.pass = pass{}
	if !t.inUse.Load() {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.liftQuietGates(now)
	g := t.gates[c.Resource]
	if g == nil {
		return 0, nil
	}

	w := &waiter{Caller: *c, queued: now, ready: make(chan struct{})}
	w.deadline, _ = ctx.Deadline()
	if g.outlasts(w) {
		return g.reopens.Sub(now), ErrTooLong
	}
	place := sort.Search(len(g.queue), func(i int) bool { return g.queue[i].Born.After(c.Born) })
	g.queue = slices.Insert(g.queue, place, w)
	t.release(g)

	t.mu.Unlock()
	select {
	case <-w.ready:
	case <-ctx.Done():
	}
	t.mu.Lock()

	w.answered = true
	left := max(time.Until(g.reopens), 0)
	if err := ctx.Err(); err != nil {
		t.release(g)
		return left, err
	}
	if c.pass = w.pass; c.pass.gate == nil {
		return left, ErrTooLong
	}
	return 0, nil
}

// Accepted reports that the resource served c.
func (t *Throttle) Accepted(c *Caller) {
	if c.pass.gate == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c.pass.round.accepted++
	c.pass.gate.lastAccepted = time.Now()
	t.release(c.pass.gate)
}

// Refused reports that the resource told c to pause, and holds every caller of it for that long.
func (t *Throttle) Refused(c *Caller, pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.gates[c.Resource]
	if g == nil {
		if t.gates == nil {
			t.gates = map[string]*gate{}
		}
		g = &gate{}
		t.gates[c.Resource] = g
		t.inUse.Store(true)
	}
	if c.pass.round != nil {
		c.pass.round.refuse(c.pass.given)
		c.misfires++
	}
	if reopens := time.Now().Add(pause); reopens.After(g.reopens) {
		g.reopens, g.pause, g.paused = reopens, pause, true
		for _, w := range g.queue {
			if !w.answered && g.outlasts(w) {
				w.answer(pass{})
			}
		}
	}
	t.release(g)
}

// release lets through the callers who are due, and sets the timer for the next one.
func (t *Throttle) release(g *gate) {
	if g.timer != nil {
		g.timer.Stop()
	}
	now := time.Now()
	for ; len(g.queue) > 0; g.queue = g.queue[1:] {
		w := g.queue[0]
		if w.answered {
			continue
		}
		if wait := g.due(w, now).Sub(now); wait > 0 {
			g.timer = time.AfterFunc(wait, func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.release(g)
			})
			return
		}
		g.round.release(now)
		w.answer(pass{gate: g, round: g.round, given: now})
	}
}

func (t *Throttle) liftQuietGates(now time.Time) {
	for resource, g := range t.gates {
		if len(g.queue) == 0 && now.Sub(g.reopens) >= liftAfter {
			delete(t.gates, resource)
		}
	}
	t.inUse.Store(len(t.gates) > 0)
}

// due plans a round only once the pause is over, when the refusals of the last one have all come in.
func (g *gate) due(w *waiter, now time.Time) time.Time {
	if now.Before(g.reopens) {
		return g.reopens
	}
	if g.paused {
		g.round, g.paused = g.round.next(g.reopens, g.pause), false
	}
	// Finding the limit takes refusals, and no one caller must take them all.
	if w.misfires >= 2 {
		return g.round.dueSafely()
	}
	return g.round.due()
}

func (g *gate) outlasts(w *waiter) bool {
	if !w.deadline.IsZero() && g.reopens.After(w.deadline) {
		return true
	}
	return g.reopens.Sub(later(w.queued, g.lastAccepted)) > w.Patience
}

func (w *waiter) answer(p pass) {
	w.answered, w.pass = true, p
	close(w.ready)
}
