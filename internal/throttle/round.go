package throttle

import (
	"math"
	"time"
)

const (
	firstRate     = 10.0 // callers a second while nothing is known of the limit
	lowestRate    = 1.0
	rateKept      = 0.6 // the share of a refused rate that the next round starts from
	burstSpread   = 50  // a burst is spread over this fraction of the pause before it
	steadyAfter   = time.Second
	timerLateness = 2 * time.Millisecond
)

// A round is the time from the end of one pause to the start of the next, and sets the pace within it.
//
// The limiter on the other side is unknown. One that counts in windows is best served by a burst of just
// its size; one that drips, by a steady rate. So a round first lets through the burst that the round
// before it got away with, then goes on at a rate that climbs until it is refused or holds nobody back.
type round struct {
	opens   time.Time
	burst   int // 0 while unknown: then each accepted caller lets two more through
	spacing time.Duration
	rate    float64

	lastRelease time.Time
	burstEnd    time.Time
	released    int
	accepted    int
	refused     int
}

// next plans the round that follows r after a pause. r is nil for the first.
func (r *round) next(opens time.Time, pause time.Duration) *round {
	next := &round{opens: opens, burstEnd: opens, rate: firstRate}
	if r == nil || r.released <= r.refused {
		return next
	}
	if r.lastRelease.Sub(r.burstEnd) >= steadyAfter {
		next.burst = max(r.burst, 1)
		next.rate = rateKept * r.rateAt(r.lastRelease)
	} else {
		next.burst = r.released - r.refused
		next.rate = float64(next.burst) / pause.Seconds()
	}
	next.rate = max(next.rate, lowestRate)
	next.spacing = min(pause, time.Second) / time.Duration(burstSpread*next.burst)
	return next
}

func (r *round) bursting() bool {
	if r.burst == 0 {
		return r.released <= 2*r.accepted
	}
	return r.released < r.burst
}

// rateAt climbs slowly at first, near the rate that is known to work, and then steeply: 22-fold after 3 s.
func (r *round) rateAt(t time.Time) float64 {
	seconds := min(t.Sub(r.burstEnd).Seconds(), 10)
	return r.rate * math.Exp2(seconds*seconds/2)
}

// due is when the next caller may go.
func (r *round) due() time.Time {
	switch {
	case r.released == 0:
		return r.opens
	case r.bursting():
		return r.lastRelease.Add(r.spacing)
	default:
		return r.lastRelease.Add(time.Duration(float64(time.Second) / r.rateAt(r.lastRelease)))
	}
}

func (r *round) release(now time.Time) {
	// Counting from when it was due keeps late timers from slowing the pace.
	r.lastRelease = later(r.due(), now.Add(-timerLateness))
	if r.bursting() {
		r.burstEnd = r.lastRelease
	}
	r.released++
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
