// Package throttle keeps many retrying calls from making a rate limit or an outage worse.
// It has no queue: each call sleeps by itself, guided by a few counters that it shares with the calls of its kind.
package throttle

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	mostFreeRefusals = 40
	// An outage begins once outageCalls calls have failed over outageSpan, with no success between.
	// It ends with a success, or outageLinger after the last failure.
	outageCalls  = 200
	outageSpan   = 2 * time.Second
	outageLinger = 600 * time.Millisecond
	// One attempt goes out in each probeGap of an outage, and one in each returnGap after an announced one.
	probeGap  = 250 * time.Millisecond
	returnGap = time.Second / 1200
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
	// calls counts those under way, and refused those among them that have met the rate limit.
	calls, refused int
	// quietSince is the last success, or the moment when refused rose from 0 if that is later.
	quietSince, lastSuccess time.Time
	fastest, slowest        time.Duration // among recent successes
	// The rates are successes a second as of lastSuccess. bestRate is the highest longRate since refused rose from 0.
	shortRate, longRate, bestRate float64

	// failed counts the calls that have had their first failure since lastSuccess.
	failed                    int
	firstFailure, lastFailure time.Time
	failureTook, retryAfter   time.Duration // of the last failure
	nextProbe, nextReturn     time.Time
}

// Caller is one call's view of the throttle. Set its fields, and pass it to [Throttle.Join].
type Caller struct {
	Deadline time.Time     // zero if there is none
	Schedule time.Duration // the sum of its waits
	Yields   bool          // it is a poll, which leaves room for other calls

	mu                   *sync.Mutex
	kind                 *counters
	successBeforeJoining time.Time
	refusals             int
	firstRefusal         time.Time
	patience             time.Duration // how long it believes in a limit that lets nothing through
	hasFailed            bool
	announced            bool // it is sitting out the retry-after of an outage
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
		t.kinds[kind] = &counters{}
	}
	c.mu, c.kind = &t.mu, t.kinds[kind]
	c.kind.calls++
	c.successBeforeJoining = c.kind.lastSuccess
}

// Leave ends the call.
func (c *Caller) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kind.calls--
	c.kind.refused -= min(c.refusals, 1)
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
	k.lastSuccess, k.quietSince = now, now
	k.failed = 0
}

func (k *counters) faded(rate, span float64, now time.Time) float64 {
	return rate * math.Exp(-now.Sub(k.lastSuccess).Seconds()/span)
}

// Refused reports a 429. It is free if the call is one of several behind a limit that lets some through.
// Then it need not use up a retry, and fastest and slowest say how long recent successes took.
func (c *Caller) Refused(now time.Time, retryAfter time.Duration) (free bool, fastest, slowest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	if k.refused == 0 {
		k.quietSince = now
		k.bestRate = k.faded(k.longRate, longSpan, now)
	}
	if c.refusals == 0 {
		k.refused++
		c.firstRefusal = now
	}
	c.refusals++
	c.announced = false
	c.patience = 16 * (c.Schedule + retryAfter) // 224 s by default, which outlasts a few windows of a minute

	alone := k.calls == 1 && k.lastSuccess.Equal(c.successBeforeJoining)
	// Slow work or a full window may have allowed no success yet. Only a call with time to spare waits to see.
	hopefulSince := k.lastSuccess
	if c.Deadline.IsZero() || c.Deadline.Sub(now) > c.patience {
		hopefulSince = k.quietSince
	}
	if alone || now.Sub(hopefulSince) > c.patience || c.refusals > mostFreeRefusals {
		return false, 0, 0
	}
	return true, k.fastest, k.slowest
}

// Spread follows the wait after a free refusal. It sleeps for a random share of a span, so that refused calls return one by one.
// The span is looked up again after each nap, since it shrinks as the others get through.
func (c *Caller) Spread(ctx context.Context) {
	start := time.Now()
	for share := rand.Float64(); ctx.Err() == nil; {
		span := c.span(start)
		nap := time.Second + time.Since(start)/8
		if rest := time.Duration(share * float64(span)); rest <= nap {
			Sleep(ctx, rest)
			return
		}
		Sleep(ctx, nap)
		share -= float64(nap) / float64(span)
	}
}

// span is the time that the other refused calls need to get through: 10 s for 500 at 50 a second.
func (c *Caller) span(start time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	k, now := c.kind, time.Now()
	if now.Sub(k.quietSince) > c.patience {
		return 0
	}
	others := float64(k.refused - 1)
	backlog := others / max(k.faded(k.shortRate, shortSpan, now), k.bestRate, 1e-9)
	// The rate is only a guess at first, so early refusals cost little: at most 1 s, 16 s, 81 s and so on.
	longest := math.Pow(float64(c.refusals), 4)
	switch {
	case c.Yields:
		backlog *= 3
		longest *= min(others, 60)
	case !c.Deadline.IsZero():
		longest = min(longest, c.spareTime(start).Seconds())
	}
	// The span also grows with the call's age, or a few calls would spend all their refusals within one window.
	age := now.Sub(c.firstRefusal).Seconds()
	return time.Duration(min(max(backlog, age/4), longest) * float64(time.Second))
}

// spareTime is what the throttle may take of the time to the deadline: a quarter of what the work leaves.
func (c *Caller) spareTime(now time.Time) time.Duration {
	return (c.Deadline.Sub(now) - c.kind.slowest) / 4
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
	c.hasFailed = true
	c.announced = retryAfter > 0 && k.failed >= outageCalls
}

func (k *counters) isDown() bool {
	longEnough := k.failed >= outageCalls && k.lastFailure.Sub(k.firstFailure) >= outageSpan
	return longEnough && time.Since(k.lastFailure) < outageLinger
}

// Skips reports whether an outage takes the caller's next attempt, how long that would take to fail, and its retry-after.
func (c *Caller) Skips() (skip bool, takes, retryAfter time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kind
	if k.calls == 1 || !k.isDown() {
		return false, 0, 0
	}
	if now := time.Now(); !now.Before(k.nextProbe) {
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
	if !c.Deadline.IsZero() {
		return min(delay, c.spareTime(now))
	}
	return delay
}

// Sleep returns after d, or as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
