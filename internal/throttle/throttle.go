// Package throttle holds a crowd of callers back from a resource that is rate limiting them or is down,
// and lets them go on gradually, oldest first. docs/retries.md explains its pacing, with worked numbers.
package throttle

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"
)

// The reasons for which a caller is turned away.
var (
	ErrTooLong = errors.New("the service asked for a pause that is too long to wait out")
	ErrDown    = errors.New("other calls have found the service down")
)

// Throttle has a gate for each resource. Its zero value is ready for use.
type Throttle struct {
	mu      sync.Mutex
	gates   map[Resource]*gate
	sweepAt int // the number of gates at which idle ones are next dropped
}

// Resource is what is limited, or goes down, as a whole.
type Resource struct{ Account, Name string }

// Caller is one piece of work, over all of its tries. Only its own goroutine calls its methods.
type Caller struct {
	// MaxPause is the longest pause that it sits out.
	MaxPause time.Duration
	// Schedule is the sum of its waits between tries. With none, an outage does not hold it.
	Schedule time.Duration
	// Yields puts it behind every caller that does not.
	Yields bool
	// Request is the same for callers that ask for the same thing.
	Request uint64

	gate     *gate
	born     time.Time
	held     time.Duration // in the queue, over all of its tries
	round    *round        // that let it through for its latest try, if one did
	released time.Time
	misfires int
	// servedAtFailure is the gate's count of served tries when the caller last failed.
	servedAtFailure int
}

// Join makes c a caller of r. It must Leave when it is done.
func (t *Throttle) Join(r Resource, c *Caller) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.gates[r]
	if g == nil {
		t.sweep(now)
		g = &gate{mu: &t.mu}
		t.gates[r] = g
	}
	g.join(now)
	c.gate, c.born, c.servedAtFailure = g, now, -1
}

func (t *Throttle) sweep(now time.Time) {
	if t.gates == nil {
		t.gates = map[Resource]*gate{}
	}
	if len(t.gates) >= t.sweepAt {
		maps.DeleteFunc(t.gates, func(_ Resource, g *gate) bool { return g.callers == 0 && now.Sub(g.reopens) > liftAfter })
		t.sweepAt = 2*len(t.gates) + 64
	}
}

// Leave ends what Join began.
func (c *Caller) Leave() {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if c.gate.callers--; c.gate.callers == 0 {
		c.gate.outage = outage{} // so that a lone caller is never held for what a crowd once met
	}
}

// Wait blocks until c may try. waitsLeft are those that would follow this try: in an outage, c is held for as long as
// they would take, and then gets ErrDown. It gets ErrTooLong as soon as a pause passes ctx's deadline or its patience.
// With an error comes the time that is left of the pause.
func (c *Caller) Wait(ctx context.Context, waitsLeft []time.Duration) (time.Duration, error) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.round = nil; g.isOpen() {
		return 0, nil
	}
	w := &waiter{caller: c, queued: time.Now(), ready: make(chan struct{})}
	w.deadline, _ = ctx.Deadline()
	g.enqueue(w)

	for !w.answered {
		recheck := g.outage.holdFor(waitsLeft) - c.held - time.Since(w.queued)
		if recheck <= 0 {
			if g.outage.down {
				w.answer(ErrDown)
				break
			}
			recheck = time.Second // the queue moves, but an outage may yet stop it
		}
		g.mu.Unlock()
		select {
		case <-w.ready:
		case <-ctx.Done():
		case <-time.After(recheck):
		}
		if g.mu.Lock(); !w.answered && ctx.Err() != nil {
			w.answer(ctx.Err())
		}
	}
	c.held += time.Since(w.queued)
	if w.err == nil {
		return 0, nil
	}
	g.release()
	return max(time.Until(g.reopens), 0), w.err
}

// Served reports that the resource dealt with c's try.
func (c *Caller) Served() {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.round != nil {
		c.round.accepted++
	}
	g.served++
	g.lastServed = time.Now()
	g.limit.served()
	g.endOutage()
	g.release()
}

// maxMisfires ends a request that is always refused. It is high because the oldest caller goes first in every round,
// and where other processes share the limit, it may find the limit used up many times in a row.
const maxMisfires = 40

// Misfired is asked once for each refusal. It reports whether that is the throttle's doing: it chose the moment, for one
// of several callers, of whom some get through. Finding a limit takes refusals, and those should use up nobody's retries.
func (c *Caller) Misfired() bool {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.round == nil || c.misfires == maxMisfires || g.callers == 1 || time.Since(g.lastServed) > c.MaxPause {
		return false
	}
	c.misfires++
	return true
}

// Refused reports that the resource told c to pause. It returns whether every caller, c too, is now held for that long.
func (c *Caller) Refused(pause time.Duration) bool {
	g, now := c.gate, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.release()
	g.endOutage()
	stray := g.limit.isStray(now, pause) && !now.Before(g.reopens)
	if c.round != nil {
		c.round.refuse(c.released, stray)
	}
	if stray || pause <= 0 {
		return false
	}
	g.pauseFor(pause)
	return true
}

// Failed reports that c's try met a resource that did not work. pause is how long that is said to last, or 0.
func (c *Caller) Failed(pause time.Duration) {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.round != nil && !c.round.recovering {
		c.round.accepted++ // the limiter let it by
	}
	g.outage.fail(c.servedAtFailure != g.served, g.callers, c.Request)
	c.servedAtFailure = g.served
	if g.outage.down {
		g.outage.announced = max(g.outage.announced, pause)
		g.pauseFor(pause)
	}
	g.release()
}
