// Package throttle keeps many retrying calls from making a rate limit or an outage worse.
// It has no queue: each call sleeps by itself, guided by a few counters that it shares with the calls of its kind.
package throttle

import (
	"maps"
	"math"
	"sync"
	"time"
)

const (
	mostFreeRefusals, mostOvertakings = 40, 8
	// An outage begins once outageCalls calls have failed over outageSpan, with no success between.
	// It ends with a success, or outageLinger after the last failure.
	outageCalls, outageSpan, outageLinger = 200, 2 * time.Second, 600 * time.Millisecond
	// One attempt goes out in each probeGap of an outage, and one in each returnGap after an announced one.
	probeGap, returnGap = 250 * time.Millisecond, time.Second / 1200
	// Successes are averaged over two spans, in seconds, since a limit may count by the second or by the minute.
	shortSpan, longSpan = 2.0, 60.0
)

// Kind names the calls that share counters.
type Kind struct{ Account, Endpoint, Model string }

// Throttle holds the counters of every kind.
type Throttle struct {
	mu      sync.Mutex // guards all counters too
	kinds   map[Kind]*counters
	sweepAt int // the number of kinds at which the idle ones are dropped
}

// New returns a throttle that knows no call.
func New() *Throttle { return &Throttle{kinds: map[Kind]*counters{}} }

type counters struct {
	// calls counts those under way, refused those among them that have had a 429, and everRefused all that ever had one.
	calls, refused, everRefused int
	inFlight                    map[time.Time]int // unanswered attempts, by the quarter of a second in which they were sent
	// A recovery is a refused call that gets through. An overtaking is a refused call that a newer, unrefused one passes.
	lastSuccess, lastRecovery time.Time
	overtakings, overtaken    int           // overtakings since lastRecovery, and everRefused as of the last, so that no call counts twice
	fastest, slowest          time.Duration // among recent successes
	// The rates are successes a second as of lastSuccess. bestRate is the highest longRate since refused rose from 0.
	shortRate, longRate, bestRate float64

	failed                    int // calls that have had their first failure since lastSuccess
	firstFailure, lastFailure time.Time
	failureTook, retryAfter   time.Duration // of the last failure
	nextProbe, nextReturn     time.Time
}

// Caller is one call's view of the throttle. Set its fields, and pass it to [Throttle.Join].
type Caller struct {
	Deadline time.Time     // zero if there is none
	Schedule time.Duration // the sum of its waits
	Yields   bool          // it is a poll, which leaves room for other calls

	mu                      *sync.Mutex
	kind                    *counters
	joined, sent            time.Time
	refusals, refusedBefore int           // its own 429s, and everRefused when it joined
	refusalTook, patience   time.Duration // how long its last 429 took, and how long it waits with no success in sight
	early, hasFailed        bool          // early means that no call was being refused when it joined
	announced               bool          // it is sitting out the retry-after of an outage
}

// Join counts the caller among those of its kind, until it calls Leave.
func (t *Throttle) Join(kind Kind, c *Caller) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.kinds) >= t.sweepAt {
		maps.DeleteFunc(t.kinds, func(_ Kind, k *counters) bool { return k.calls == 0 })
		t.sweepAt = 2*len(t.kinds) + 1000
	}
	if t.kinds[kind] == nil {
		t.kinds[kind] = &counters{inFlight: map[time.Time]int{}}
	}
	c.mu, c.kind, c.joined = &t.mu, t.kinds[kind], time.Now()
	c.refusedBefore, c.early = c.kind.everRefused, c.kind.refused == 0
	c.kind.calls++
}

// Leave ends the call.
func (c *Caller) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kind.calls--
	c.kind.refused -= min(c.refusals, 1)
}

// SetInFlight reports that an attempt goes out, or that it is over.
func (c *Caller) SetInFlight(out bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch inFlight := c.kind.inFlight; {
	case out:
		c.sent = time.Now().Truncate(time.Second / 4)
		inFlight[c.sent]++
	case inFlight[c.sent] > 1:
		inFlight[c.sent]--
	default:
		delete(inFlight, c.sent)
	}
}

// Succeeded reports an attempt that got through to a working service, whatever its answer.
func (c *Caller) Succeeded(now time.Time, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	// Each extreme drifts towards the new times, so that an old one is forgotten.
	k.fastest = min(took, k.fastest+(took-k.fastest)/10)
	k.slowest = max(took, k.slowest+(took-k.slowest)/100)
	k.shortRate = k.faded(k.shortRate, shortSpan, now) + 1/shortSpan
	k.longRate = k.faded(k.longRate, longSpan, now) + 1/longSpan
	k.bestRate = max(k.bestRate, k.longRate)
	k.lastSuccess, k.failed = now, 0
	if c.refusals > 0 {
		k.lastRecovery, k.overtakings = now, 0
	} else if c.refusedBefore > k.overtaken {
		k.overtakings, k.overtaken = k.overtakings+1, c.refusedBefore
	}
}

// faded returns what is left now of a rate, which has been falling since lastSuccess.
func (k *counters) faded(rate, span float64, now time.Time) float64 {
	return rate * math.Exp(-now.Sub(k.lastSuccess).Seconds()/span)
}

// Refused reports a 429. A free one need not use up a retry, and fastest and slowest then say how long recent successes took.
func (c *Caller) Refused(now time.Time, took, retryAfter time.Duration) (free bool, fastest, slowest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	if k.refused == 0 {
		k.bestRate = k.faded(k.longRate, longSpan, now)
	}
	if c.refusals == 0 {
		k.refused++
		k.everRefused++
	}
	c.refusals++
	c.refusalTook, c.announced = took, false
	c.patience = 5*c.Schedule + 2*retryAfter // 70 s by default, which outlasts a window of a minute
	alone := k.calls == 1 && !k.lastSuccess.After(c.joined)
	if alone || c.refusals > mostFreeRefusals || !c.waitingMayPay(now) {
		return false, 0, 0
	}
	return true, k.fastest, k.slowest
}

// waitingMayPay tells a rate limit from a quota that is used up, and from calls that the service always refuses.
func (c *Caller) waitingMayPay(now time.Time) bool {
	k := c.kind
	if now.Sub(k.lastRecovery) < 3*c.patience {
		return true // waiting has paid for another call, so this is a limit
	}
	if k.overtakings >= mostOvertakings {
		return false // new calls get through and refused ones never do, so the 429s are about those calls
	}
	for sent := range k.inFlight {
		if now.Sub(sent) > 2*c.refusalTook+time.Second/2 {
			return true // that attempt is too slow for a 429, so it was let in
		}
	}
	// With no success at all, other clients may be holding the limit. Only the first calls wait to see, if they have the time.
	scout := c.early && (c.Deadline.IsZero() || c.Deadline.Sub(c.joined) > c.patience)
	return now.Sub(k.lastSuccess) < c.patience || scout && now.Sub(c.joined) < c.patience
}

// Span is the time over which calls spread their retries after a free 429. The caller's own wait ended at start.
// It is about what the other refused calls need to get through: 10 s for 500 at 50 successes a second.
func (c *Caller) Span(start time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	k, now := c.kind, time.Now()
	if !c.waitingMayPay(now) {
		return 0
	}
	others := float64(k.refused - 1)
	backlog := others / max(k.faded(k.shortRate, shortSpan, now), k.bestRate, 1e-9)
	// The rate is only a guess at first, so early refusals cost little: at most 1 s, 16 s, 81 s and so on.
	longest := math.Pow(float64(c.refusals), 4)
	if c.Yields { // polls take four times as long, which leaves part of the limit to other calls
		return time.Duration(min(4*backlog, longest*min(others, 60)) * float64(time.Second))
	}
	// The span also grows with the call's age, or a few calls would spend all their refusals within one window.
	span := min(max(backlog, now.Sub(c.joined).Seconds()/4), longest)
	return c.withinDeadline(time.Duration(span*float64(time.Second)), start)
}

// withinDeadline cuts a delay to a quarter of the time that the work leaves before the deadline.
func (c *Caller) withinDeadline(delay time.Duration, now time.Time) time.Duration {
	switch {
	case c.Deadline.IsZero():
		return delay
	case c.Deadline.Sub(c.joined) < c.Schedule:
		return 0 // a call that has no time for its own waits has none to give away
	}
	return min(delay, (c.Deadline.Sub(now)-c.kind.slowest)/4)
}

// Failed reports an attempt that the service was unable to answer.
func (c *Caller) Failed(now time.Time, took, retryAfter time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	if k.failed == 0 {
		k.firstFailure = now
	}
	if !c.hasFailed {
		k.failed++
	}
	k.lastFailure, k.failureTook, k.retryAfter = now, took, retryAfter
	c.hasFailed, c.announced = true, retryAfter > 0 && k.failed >= outageCalls
}

func (k *counters) isDown() bool {
	return k.failed >= outageCalls && k.lastFailure.Sub(k.firstFailure) >= outageSpan && time.Since(k.lastFailure) < outageLinger
}

// Skips reports whether an outage takes the caller's next attempt, how long that would take to fail, and its retry-after.
func (c *Caller) Skips() (skip bool, takes, retryAfter time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	if k.calls == 1 || !k.isDown() {
		return false, 0, 0
	}
	if now := time.Now(); !now.Before(k.nextProbe) { // this attempt goes out, to see whether the service is back
		k.nextProbe = now.Add(probeGap)
		return false, 0, 0
	}
	c.announced = k.retryAfter > 0
	return true, k.failureTook, k.retryAfter
}

// ReturnDelay is how much longer to wait after a retry-after, so that calls which were told the same end do not all return at once.
func (c *Caller) ReturnDelay() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.announced || c.kind.isDown() {
		return 0
	}
	now := time.Now()
	delay := max(c.kind.nextReturn.Sub(now), 0)
	c.kind.nextReturn = now.Add(delay + returnGap)
	return c.withinDeadline(delay, now)
}
