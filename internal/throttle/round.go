package throttle

import (
	"math"
	"time"
)

const (
	firstRate     = 10.0 // callers a second while nothing is known of the limit
	lowestRate    = 1.0
	rateKept      = 0.7 // the share of a refused rate that the next round starts from
	burstSpread   = 50  // a burst takes 1/50 of the pause before it, and 20 ms at most
	steadyAfter   = time.Second
	timerLateness = 2 * time.Millisecond

	// After an outage at most this many callers go in a second, or twice as many as arrive if that is more.
	recoveryRate = 1500
)

// A round is the time from the end of one pause to the start of the next, and sets the pace within it.
//
// The limiter on the other side is unknown. One that counts in windows is best served by a burst of just its size,
// and one that drips by a steady rate. So a round does both. If the last round got 50 through and then a pause of 1 s,
// this one sends 50 at once, then one every 20 ms, and then ever faster until it is refused or holds nobody back.
type round struct {
	opens   time.Time
	burst   int // 0 while unknown: then each accepted caller lets two more through
	spacing time.Duration
	rate    float64
	steady  bool // rate comes from a pace that held for a while

	recovering bool
	demand     int // new callers a second

	lastRelease time.Time
	burstEnd    time.Time
	limitMet    time.Time // when the caller whose refusal ended the round was let through
	released    int
	accepted    int
	refused     int
}

func recovery(opens time.Time) *round {
	return &round{opens: opens, burstEnd: opens, rate: firstRate, recovering: true}
}

// next plans the round that follows r after a pause. r is nil for the first.
func (r *round) next(opens time.Time, pause time.Duration) *round {
	next := &round{opens: opens, burstEnd: opens, rate: firstRate}
	if r == nil || r.recovering || r.released <= r.refused {
		return next
	}
	admitted, paced := r.released-r.refused, r.lastRelease.Sub(r.burstEnd)
	next.steady = paced >= steadyAfter || r.steady && admitted >= r.burst
	if next.steady {
		next.burst = max(r.burst, 1)
		next.rate = rateKept * r.rateAt(r.limitMet)
	} else {
		// A round that got 600 through in 3 s has shown that 200 fit in a pause of 1 s, not 600.
		next.burst = max(int(float64(admitted)/max(r.lastRelease.Sub(r.opens).Seconds()/pause.Seconds(), 1)), 1)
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

// rateAt climbs slowly at first and then steeply: 1.4-fold after 1 s, 4-fold after 2 s and 23-fold after 3 s.
// From a rate that has held before it is more careful: 1.04-fold after 2 s, 2-fold after 4 s and 33-fold after 6 s.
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
	if r.released == 0 {
		return r.opens
	}
	gap := r.spacing
	if !r.bursting() {
		gap = time.Duration(float64(time.Second) / r.rateAt(r.lastRelease))
	}
	if r.recovering {
		gap = max(gap, time.Second/time.Duration(max(recoveryRate, 2*r.demand)))
	}
	return r.lastRelease.Add(gap)
}

func (r *round) release(now time.Time) {
	// Counting from when it was due keeps late timers from slowing the pace.
	r.lastRelease = later(r.due(), now.Add(-timerLateness))
	if r.bursting() {
		r.burstEnd = r.lastRelease
	}
	r.released++
}

func (r *round) refuse(released time.Time, stray bool) {
	if r.refused++; !stray && r.limitMet.IsZero() {
		r.limitMet = released
	}
}
