package throttle

import (
	"math"
	"time"
)

const (
	firstRate     = 10.0 // callers a second while nothing is known of the limit
	lowestRate    = 1.0
	rateKept      = 0.7 // the share of a refused rate that the next round starts from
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
	pause   time.Duration // the one before it
	burst   int           // 0 while unknown: then each accepted caller lets two more through
	spacing time.Duration
	rate    float64
	steady  bool // rate comes from a pace that held for a while

	lastRelease  time.Time
	burstEnd     time.Time
	firstRefused time.Time // when the first caller to be refused was let through
	released     int
	sincePause   int // callers released since the last gap as long as pause
	accepted     int
	refused      int
}

// next plans the round that follows r after a pause. r is nil for the first.
func (r *round) next(opens time.Time, pause time.Duration) *round {
	next := &round{opens: opens, pause: pause, burstEnd: opens, rate: firstRate}
	if r == nil || r.released <= r.refused {
		return next
	}
	admitted, paced := r.released-r.refused, r.lastRelease.Sub(r.burstEnd)
	next.steady = paced >= steadyAfter || r.steady && admitted >= r.burst
	if next.steady {
		next.burst = max(r.burst, 1)
		next.rate = rateKept * r.rateAt(r.firstRefused)
	} else {
		next.burst = admitted
		next.rate = float64(admitted) / pause.Seconds()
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

// rateAt climbs slowly at first and then steeply: over 20-fold after 3 s, or after 6 s from a rate that has held before.
func (r *round) rateAt(t time.Time) float64 {
	seconds := max(t.Sub(r.burstEnd).Seconds(), 0)
	doublings := seconds * seconds / 2
	if r.steady {
		doublings = math.Pow(seconds/4, 4)
	}
	return r.rate * math.Exp2(min(doublings, 30))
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

// dueSafely is when the next caller may go with little risk: in half a burst that follows a good pause.
func (r *round) dueSafely() time.Time {
	if r.sincePause < max(r.burst/2, 1) {
		return r.due()
	}
	return later(r.due(), r.lastRelease.Add(r.pause+r.pause/10))
}

func (r *round) release(now time.Time) {
	if now.Sub(r.lastRelease) >= r.pause {
		r.sincePause = 0
	}
	r.sincePause++
	// Counting from when it was due keeps late timers from slowing the pace.
	r.lastRelease = later(r.due(), now.Add(-timerLateness))
	if r.bursting() {
		r.burstEnd = r.lastRelease
	}
	r.released++
}

func (r *round) refuse(released time.Time) {
	if r.refused++; r.refused == 1 {
		r.firstRefused = released
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
