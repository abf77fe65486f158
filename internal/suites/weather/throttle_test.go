package weather_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestALoneCallerKeepsItsScheduleCallAfterCall(t *testing.T) {
	t.Parallel()
	for _, status := range []int{503, 429} {
		synctest.Test(t, func(t *testing.T) {
			m := NewMock(t, Answers(Created(), Answer(status, "")))
			require.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
			for call := range 250 { // more than it takes to make an outage
				require.Error(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
				at := float64(14 * call)
				require.Equal(t, Seconds(at, at+1, at+5, at+14), m.Sent[1+4*call:])
			}

			start, before := time.Now(), len(m.Sent)
			require.Error(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo, QuickRetries())))
			assert.Len(t, m.Sent, before+4)
			assert.Equal(t, 3*ms, time.Since(start))
		})
	}
}

func TestNoFirstAttemptIsHeldForARateLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newService(weather{work: 20 * ms, limit: fixedWindow(10, time.Minute, 0), retryAfter: true})
		client := newClient(t, s)
		var wg sync.WaitGroup
		wg.Go(func() { assert.Zero(t, Crowd(t.Context(), client, 50, 1)) })
		time.Sleep(time.Second)

		failure := FailureOf(t, ErrorOf(client.CreateAnalysis(Timeout(t, time.Second), Photo)))
		assert.Equal(t, []any{429, 1, 59 * time.Second}, []any{failure.StatusCode, failure.Attempts, failure.RetryAfter})
		wg.Wait()
	})
}

func TestACallThatIsAlwaysRefusedEnds(t *testing.T) {
	t.Parallel()
	t.Run("after 40 free refusals, while others get through", func(t *testing.T) {
		calls := steady(1, 2*time.Hour, 0)
		calls[0].doomed = true
		r := condition{work: 20 * ms, doomedStatus: http.StatusTooManyRequests, calls: calls}.run(t, sdk)
		assert.Equal(t, 1, r.failed)
		assert.Equal(t, 41, FailureOf(t, r.calls[0].err).Attempts)
	})
	t.Run("on its schedule, if none does, but for the first few calls", func(t *testing.T) {
		r := condition{random429: 1, calls: steady(50, 10*time.Second, 0)}.run(t, sdk)
		assert.Equal(t, 14*time.Second+4*roundTrip, r.median)
		assert.Less(t, r.took, 100*time.Second)
		assert.Less(t, r.requestsPerCall(), 4.1)
	})
	t.Run("on its schedule, once newer calls have shown that there is no limit", func(t *testing.T) {
		batch := condition{work: time.Second, doomedStatus: http.StatusTooManyRequests, calls: steady(500, time.Second, 0), workers: 10}
		for i := 0; i < len(batch.calls); i += 10 {
			batch.calls[i].doomed = true
		}
		ours, plain := batch.run(t, sdk), batch.run(t, plainRetries)
		t.Logf("the batch takes %s against %s", ours.took, plain.took)
		assert.Equal(t, 50, ours.failed)
		assert.Less(t, ours.took, scale(plain.took, 1.25))
	})
	t.Run("on its schedule, if none does and its deadline is near", func(t *testing.T) {
		r := condition{random429: 1, calls: steady(500, time.Second, time.Minute)}.run(t, sdk)
		assert.Equal(t, 14*time.Second+4*roundTrip, r.median)
	})
}

// A quota that runs out looks like a full window of a minute, until that minute has passed.
func TestAQuotaThatRunsOutCostsABatchOneLongWait(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, 100} {
		for _, retryAfter := range []bool{false, true} {
			batch := condition{work: time.Second, limit: quota(size), retryAfter: retryAfter, calls: steady(300, time.Second, 0), workers: 20}
			ours, plain := batch.run(t, sdk), batch.run(t, plainRetries)
			t.Logf("a quota of %d, retry-after %t: %s against %s", size, retryAfter, ours.took, plain.took)
			assert.Equal(t, plain.median, ours.median)
			assert.Less(t, ours.took, plain.took+100*time.Second)
		}
	}
}

func TestLateCallsWaitForSlowWorkThatIsStillInFlight(t *testing.T) {
	t.Parallel()
	const work = 20 * time.Second
	r := condition{work: work, limit: atATime(10, work), calls: steady(10, 4*time.Second, 0)}.run(t, sdk)
	assert.Zero(t, r.failed)
}

// Random delays would let a worker that gets through take a whole window for itself, while the others miss their deadlines.
func TestABatchWithShortDeadlinesStarvesNoWorkers(t *testing.T) {
	t.Parallel()
	batch := condition{work: 20 * ms, workVaries: 0.5, limit: fixedWindow(5, time.Second, 0), calls: steady(600, time.Second, 6*time.Second), workers: 18}
	ours, plain := batch.run(t, sdk), batch.run(t, plainRetries)
	t.Logf("%d fail against %d", ours.failed, plain.failed)
	assert.LessOrEqual(t, ours.failed, plain.failed)
}

func TestASpreadEndsWithItsContext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client, start := newClient(t, newService(weather{limit: fixedWindow(1, time.Minute, 0)})), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(30*time.Second, cancel)
		assert.Equal(t, 99, Crowd(ctx, client, 100, 1))
		assert.Equal(t, 30*time.Second, time.Since(start))
	})
}

// inOutage runs test once the client has seen the service fail for 3 s. Calls with the usual model go on arriving meanwhile.
func inOutage(t *testing.T, failure reply, test func(*testing.T, *fileverity.Client)) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(weather{outage: outage{until: time.Hour, reply: failure}})
		client := newClient(t, s, fileverity.WithJournal(fvt.NewJournal()))
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(10 * ms) {
				wg.Go(func() { Crowd(Timeout(t, 500*ms), client, 1, 1) }) // too short for a retry, so all sends are 10 ms apart
			}
		})
		time.Sleep(3*time.Second + 5*ms) // between two arrivals, so that the probes fall to those
		test(t, client)
		cancel()
		wg.Wait()
	})
}

func TestACallThatAnOutageSkipsSaysSoAndLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		failure          reply
		deadline         time.Duration
		took, retryAfter time.Duration
	}{
		"broken connections":    {reply{}, time.Hour, 14*time.Second + 4*roundTrip, 0},
		"a retry-after":         {reply{503, 2}, time.Hour, 6*time.Second + 4*roundTrip, 2 * time.Second},
		"a deadline":            {reply{}, 3 * time.Second, time.Second + 2*roundTrip, 4 * time.Second},
		"a long retry-after":    {reply{503, 600}, time.Hour, roundTrip, 10 * time.Minute},
		"no time for any retry": {unavailable, 500 * ms, roundTrip, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inOutage(t, tc.failure, func(t *testing.T, client *fileverity.Client) {
				start := time.Now()
				failure := FailureOf(t, ErrorOf(client.CreateAnalysis(Timeout(t, tc.deadline), Photo, Claim42)))
				assert.Equal(t, tc.took, time.Since(start))
				assert.Equal(t, tc.retryAfter, failure.RetryAfter)
				assert.Equal(t, []any{0, fileverity.OutcomeNotRun, true}, []any{failure.Attempts, failure.Outcome, failure.Retryable()})
				assert.ErrorContains(t, failure, "not sent")
				for intent, err := range client.IntentsInDoubt(t.Context()) {
					assert.Fail(t, "an intent is in doubt", "%v %v", intent, err)
				}
			})
		})
	}
}

func TestAnOutageSkipsOnlyCallsOfItsKind(t *testing.T) {
	t.Parallel()
	inOutage(t, unavailable, func(t *testing.T, client *fileverity.Client) {
		with := func(opt fileverity.Option) *fileverity.Client {
			derived, err := client.With(opt)
			require.NoError(t, err)
			return derived
		}
		attempts := func(_ any, err error) int { return FailureOf(t, err).Attempts }
		brief := func() context.Context { return Timeout(t, 500*ms) }
		assert.Zero(t, attempts(with(fileverity.WithAPIKey(SecretKey)).CreateAnalysis(brief(), OtherPhoto)), "the same key")
		assert.Equal(t, 1, attempts(with(fileverity.WithAPIKey("fv_live_other")).CreateAnalysis(brief(), Photo)), "another key")
		assert.Equal(t, 1, attempts(client.CreateAnalysis(brief(), fileverity.CreateAnalysisParams{Model: "other", File: "file_1"})), "another model")
		assert.Equal(t, 1, attempts(client.CancelAnalysis(brief(), "a")), "another endpoint")
		assert.Equal(t, 1, attempts(client.CreateAnalysis(brief(), Photo, fileverity.WithRetrySchedule())), "no retries")
	})
}

func TestShortAttemptTimeoutsMakeNoOutage(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, newService(weather{work: 20 * time.Second}))
		var wg sync.WaitGroup
		for range 500 {
			wg.Go(func() {
				assert.Error(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithAttemptTimeout(time.Second))))
			})
			time.Sleep(10 * ms)
		}
		start := time.Now()
		assert.Zero(t, Crowd(t.Context(), client, 10, 1))
		assert.Equal(t, 20*time.Second+roundTrip, time.Since(start))
		wg.Wait()
	})
}

func TestAHangIsAnOutageOnceAttemptsTimeOut(t *testing.T) {
	t.Parallel()
	hang := outage{until: time.Hour, takes: time.Hour}
	r := condition{outage: hang, calls: steady(50, 120*time.Second, 0)}.run(t, sdk)
	var late int
	for _, at := range r.arrivals {
		late += Count(100*time.Second < at && at < 120*time.Second)
	}
	t.Logf("%.3f requests a call, once it is noticed", float64(late)/(20*50))
	assert.LessOrEqual(t, late, 20*50*15/100)
}

func TestWaitsOutlastAnOutageThatSkipsTheirPolls(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newService(weather{finished: true, outage: outage{until: 100 * time.Second, reply: unavailable}})
		client := newClient(t, s)
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { assert.NoError(t, ErrorOf(client.WaitForAnalysis(t.Context(), "a"))) })
			time.Sleep(10 * ms)
		}
		wg.Wait()
		assert.Less(t, len(s.arrivals), 2500, "unskipped, each wait would send 14")
	})
}

func TestWaitsForFinishedAnalysesGetThroughALimit(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		weather
		within time.Duration
	}{
		"a window":          {weather{limit: fixedWindow(50, time.Second, 0)}, 2 * time.Minute},
		"a bucket":          {weather{limit: bucket(5, 50)}, 2 * time.Minute},
		"a fifth at random": {weather{random429: 0.2}, 3 * time.Minute},
		"half at random":    {weather{random429: 0.5}, 4 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			tc.work, tc.finished = 20*ms, true
			s := newService(tc.weather)
			client := newClient(t, s)
			var wg sync.WaitGroup
			for range 2000 {
				wg.Go(func() {
					ctx := withCall(t.Context(), &call{dice: *rand.NewPCG(rand.Uint64(), 0)})
					assert.NoError(t, ErrorOf(client.WaitForAnalysis(ctx, "a")))
				})
			}
			wg.Wait()
			t.Logf("%s: %s, %d requests", name, time.Since(s.start), len(s.arrivals))
			assert.Less(t, time.Since(s.start), tc.within, name)
		})
	}
}
