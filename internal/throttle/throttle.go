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

// Pass is a caller's leave to go, to be handed to Accepted or Refused.
type Pass struct {
	gate  *gate
	round *round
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
	born, queued time.Time
	deadline     time.Time
	patience     time.Duration
	answered     bool
	pass         Pass // zero when turned away
	ready        chan struct{}
}

// Wait blocks until a caller whose work began at born may use the resource. It returns ErrTooLong as soon as
// a pause passes ctx's deadline, or would leave the caller for longer than patience in a queue that is not moving.
// With an error comes the time that is left of the pause.
func (t *Throttle) Wait(ctx context.Context, resource string, born time.Time, patience time.Duration) (Pass, time.Duration, error) {
	if !t.inUse.Load() {
		return Pass{}, 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.liftQuietGates(now)
	g := t.gates[resource]
	if g == nil {
		return Pass{}, 0, nil
	}

	w := &waiter{born: born, queued: now, patience: patience, ready: make(chan struct{})}
	w.deadline, _ = ctx.Deadline()
	if g.outlasts(w) {
		return Pass{}, g.reopens.Sub(now), ErrTooLong
	}
	place := sort.Search(len(g.queue), func(i int) bool { return g.queue[i].born.After(born) })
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
		return Pass{}, left, err
	}
	if w.pass.gate == nil {
		return Pass{}, left, ErrTooLong
	}
	return w.pass, 0, nil
}

// Accepted reports that the resource served the holder of p.
func (t *Throttle) Accepted(p Pass) {
	if p.gate == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p.round.accepted++
	p.gate.lastAccepted = time.Now()
	t.release(p.gate)
}

// Refused reports that the resource told the holder of p to pause, and holds every caller for that long.
func (t *Throttle) Refused(resource string, p Pass, pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.gates[resource]
	if g == nil {
		if t.gates == nil {
			t.gates = map[string]*gate{}
		}
		g = &gate{}
		t.gates[resource] = g
		t.inUse.Store(true)
	}
	if p.round != nil {
		p.round.refused++
	}
	if reopens := time.Now().Add(pause); reopens.After(g.reopens) {
		g.reopens, g.pause, g.paused = reopens, pause, true
		for _, w := range g.queue {
			if !w.answered && g.outlasts(w) {
				w.answer(Pass{})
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
		if wait := g.due(now).Sub(now); wait > 0 {
			g.timer = time.AfterFunc(wait, func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.release(g)
			})
			return
		}
		g.round.release(now)
		w.answer(Pass{gate: g, round: g.round})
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
func (g *gate) due(now time.Time) time.Time {
	if now.Before(g.reopens) {
		return g.reopens
	}
	if g.paused {
		g.round, g.paused = g.round.next(g.reopens, g.pause), false
	}
	return g.round.due()
}

func (g *gate) outlasts(w *waiter) bool {
	if !w.deadline.IsZero() && g.reopens.After(w.deadline) {
		return true
	}
	return g.reopens.Sub(later(w.queued, g.lastAccepted)) > w.patience
}

func (w *waiter) answer(p Pass) {
	w.answered, w.pass = true, p
	close(w.ready)
}
