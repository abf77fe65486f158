package throttle

import (
	"slices"
	"time"
)

const (
	// A resource is down when this many callers have failed with no success between, and as many are at work.
	// Fewer are no crowd, and keep to their own schedules.
	crowd = 20

	// One caller tries every probeEvery, or probesInASchedule times within a schedule that is shorter than usual.
	probeEvery        = 250 * time.Millisecond
	probesInASchedule = 50

	// staleAfter is how long an outage is believed with no probe.
	staleAfter = 2 * time.Second

	maxFailedRequests = 1024
)

// outage is what has failed since the last sign of life.
type outage struct {
	failedCallers  int
	failedRequests map[uint64]bool
	down           bool
	announced      time.Duration // the longest pause that the resource asked for while down
	lastProbe      time.Time
}

func (o *outage) fail(newCaller bool, callers int, request uint64) {
	if newCaller {
		o.failedCallers++
	}
	if !o.down && o.failedCallers >= crowd && callers >= crowd {
		o.down, o.lastProbe, o.failedRequests = true, time.Now(), map[uint64]bool{}
	}
	if o.down && len(o.failedRequests) < maxFailedRequests {
		o.failedRequests[request] = true
	}
}

// holdFor is how long a caller would go on by itself: its own waits, or the announced pause in place of each.
func (o *outage) holdFor(waitsLeft []time.Duration) (sum time.Duration) {
	for _, wait := range waitsLeft {
		sum += wait
	}
	return max(sum, o.announced*time.Duration(max(len(waitsLeft), 1)))
}

// probe lets one caller try, or returns the time until that is due. It does not wait for the last probe, which may hang.
// It picks the newest caller, who has most retries left, and prefers a request that has not failed yet:
// what looks like an outage may be a crowd asking for one thing that always fails.
func (o *outage) probe(queue []*waiter, now time.Time) time.Duration {
	if queue[0].caller.Schedule == 0 { // it sat out a pause, and waits for nothing else
		queue[0].answer(nil)
		return 0
	}
	if wait := o.lastProbe.Add(min(probeEvery, queue[0].caller.Schedule/probesInASchedule)).Sub(now); wait > 0 {
		return wait
	}
	var chosen *waiter
	for _, w := range slices.Backward(queue) {
		if untried := !o.failedRequests[w.caller.Request]; !w.answered && (chosen == nil || untried) {
			if chosen = w; untried {
				break
			}
		}
	}
	o.lastProbe = now
	chosen.answer(nil)
	return 0
}
