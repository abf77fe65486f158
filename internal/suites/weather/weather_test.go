// Package weather_test runs crowds of calls through outages and rate limits, and compares the client with plain retries.
// The tests run on a fake clock, so their bounds on time say nothing of this machine's speed.
// With -v they print the figures of docs/performance.md.
package weather_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

var unavailable = reply{status: http.StatusServiceUnavailable}

// steady returns calls that arrive at random for that long.
func steady(perSecond float64, length, deadline time.Duration) []call {
	return newCalls(rand.New(rand.NewPCG(1, 2)), int(perSecond*length.Seconds()), perSecond, deadline)
}

// trafficLength is short in CI, and five minutes along with many seeds.
func trafficLength() time.Duration {
	if *seeds >= 1000 {
		return 5 * time.Minute
	}
	return 20 * time.Second
}

func TestConditionsThatTripAQueue(t *testing.T) {
	t.Parallel()
	oneDoomedASecond := steady(21, trafficLength(), 0)
	for i := 0; i < len(oneDoomedASecond); i += 21 {
		oneDoomedASecond[i].doomed = true
	}
	// Twenty calls a second give up after 1 s. Among the last come 100 that have time for one attempt.
	impatient := steady(20, 40*time.Second, time.Second)
	for i := 600; i < len(impatient); i += 2 {
		impatient[i].deadline = 21 * time.Second
	}

	for name, cond := range map[string]condition{
		"3 s of 503s, then 600 ms of work": {
			weather: weather{work: 600 * ms, outage: outage{until: 3 * time.Second, reply: unavailable}},
			calls:   steady(200, trafficLength(), 5*time.Second),
		},
		"180 a second under a bucket of 20 at 200": {
			weather: weather{work: 20 * ms, limit: bucket(20, 200), retryAfter: true},
			calls:   steady(180, trafficLength(), 5*time.Second),
		},
		"35 a second under 10 at a time": {
			weather: weather{work: 200 * ms, limit: atATime(10, 200*ms), retryAfter: true},
			calls:   steady(35, trafficLength(), 0),
		},
		"one a second always gets a 429": {
			weather: weather{work: 20 * ms, doomedStatus: http.StatusTooManyRequests, retryAfter: true},
			calls:   oneDoomedASecond,
		},
		"impatient neighbours on slow work": {weather: weather{work: 20 * time.Second}, calls: impatient},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours, plain := cond.run(t, sdk), cond.run(t, plainRetries)
			t.Logf("of %d calls, %d fail against %d; the median is %s against %s", len(cond.calls), ours.failed, plain.failed, ours.median, plain.median)
			// An outage is seen to end up to 600 ms late, which may cost the calls of that time their last attempt.
			allowed := plain.failed
			if cond.outage.until > 0 {
				allowed += 150
			}
			assert.LessOrEqual(t, ours.failed, allowed)
			assert.LessOrEqual(t, ours.median, plain.median)
		})
	}
}

func TestALongOutageCostsFewRequests(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]reply{"503": unavailable, "503 with retry-after 1": {http.StatusServiceUnavailable, 1}, "broken connections": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := condition{outage: outage{until: time.Hour, reply: failure}, calls: steady(200, time.Minute, 0)}.run(t, sdk)
			t.Logf("%.3f requests a call", r.requestsPerCall())
			assert.LessOrEqual(t, r.requestsPerCall(), 0.15)
		})
	}
}

func TestAShortOutageFailsNoCall(t *testing.T) {
	t.Parallel()
	down := outage{until: 10 * time.Second, reply: unavailable}
	assert.Zero(t, condition{work: 20 * ms, outage: down, calls: steady(200, 15*time.Second, 0)}.run(t, sdk).failed)
}

func TestTheReturnFromAnAnnouncedOutageIsSpread(t *testing.T) {
	t.Parallel()
	announced := weather{work: 20 * ms, outage: outage{until: time.Minute, reply: unavailable, announced: true}}
	for name, cond := range map[string]condition{
		"200 calls a second":  {weather: announced, calls: steady(200, 70*time.Second, 0)},
		"5,000 calls at once": {weather: announced, calls: steady(5000, time.Second, 0), workers: 5000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := cond.run(t, sdk)
			busiest := r.busiest(time.Second, time.Second)
			t.Logf("%d fail, and the busiest second of the return has %d requests", r.failed, busiest)
			assert.Zero(t, r.failed)
			assert.Less(t, busiest, 2000)
		})
	}
}

func TestACrowdGetsThroughALimitOf50ASecond(t *testing.T) {
	t.Parallel()
	for _, l := range []limit{fixedWindow(50, time.Second, 0), slidingWindow(50, time.Second), bucket(50, 50), bucket(5, 50)} {
		for _, clients := range []int{1, 8} {
			t.Run(fmt.Sprintf("%s, %d clients", l.name, clients), func(t *testing.T) {
				t.Parallel()
				batch := condition{work: 20 * ms, limit: l, retryAfter: true, calls: steady(500, time.Second, 0), workers: 250, clients: clients}
				r := batch.run(t, sdk)
				t.Logf("%d fail, in %s, at %.1f requests a call", r.failed, r.took.Round(100*ms), r.requestsPerCall())
				assert.Zero(t, r.failed)
				assert.LessOrEqual(t, r.took, 2*batch.shortest()+10*time.Second)
				assert.LessOrEqual(t, r.requestsPerCall(), 6.0)
			})
		}
	}
}

func TestPollsLeaveRoomForOtherCalls(t *testing.T) {
	t.Parallel()
	const length, gets = 40 * time.Second, 100
	for _, l := range []limit{fixedWindow(50, time.Second, 0), bucket(5, 50)} {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newService(weather{work: 20 * ms, limit: l, retryAfter: true})
				client := newClient(t, s)
				var wg sync.WaitGroup
				for range 2000 {
					wg.Go(func() {
						_, err := client.WaitForAnalysis(Timeout(t, length), "a")
						assert.True(t, FailureOf(t, err).Retryable())
						assert.Greater(t, time.Since(s.start), length-2*time.Second, "a wait lasts until no retry fits before its deadline")
					})
				}
				var met atomic.Int32
				for range gets {
					time.Sleep((length - 5*time.Second) / gets)
					wg.Go(func() { met.Add(int32(Count(ErrorOf(client.GetAnalysis(Timeout(t, 5*time.Second), "a")) == nil))) })
				}
				wg.Wait()
				pollsShare := float64(s.served-int(met.Load())) / (l.perSecond * length.Seconds())
				t.Logf("%d of %d GetAnalysis calls meet their deadline, and the polls use %.0f%% of the limit", met.Load(), gets, 100*pollsShare)
				assert.GreaterOrEqual(t, int(met.Load()), gets*9/10)
				assert.Greater(t, pollsShare, 0.6)
			})
		})
	}
}

func TestASkippedAttemptTakesAsLongAsAFailure(t *testing.T) {
	t.Parallel()
	for name, cond := range map[string]condition{
		"or slow failures would have outlasted the outage": {
			weather: weather{outage: outage{until: 40 * time.Second, reply: unavailable, takes: 6 * time.Second}},
			calls:   steady(40, 40*time.Second, 0),
		},
		"or workers would run through a batch in no time": {
			weather: weather{outage: outage{until: 5 * time.Second, reply: unavailable, announced: true}},
			calls:   steady(2000, time.Second, time.Second), workers: 3,
		},
	} {
		ours, plain := cond.run(t, sdk), cond.run(t, plainRetries)
		assert.LessOrEqual(t, ours.failed, plain.failed+len(cond.calls)/20, name)
	}
}
