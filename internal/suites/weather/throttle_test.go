package weather_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// A limiter returns 0 to serve a request that arrives at now, or else the time until it would.
type limiter func(now time.Duration) time.Duration

func fixedWindow(size int, phase time.Duration) limiter {
	var window time.Duration
	var used int
	return func(now time.Duration) time.Duration {
		if w := (now + phase).Truncate(time.Second); w != window {
			window, used = w, 0
		}
		if used++; used <= size {
			return 0
		}
		return window + time.Second - now - phase
	}
}

func slidingWindow(size int) limiter {
	var served []time.Duration
	return func(now time.Duration) time.Duration {
		if n := len(served); n >= size && now-served[n-size] < time.Second {
			return served[n-size] + time.Second - now
		}
		served = append(served, now)
		return 0
	}
}

func tokenBucket(rate, size float64) limiter {
	tokens, last := size, time.Duration(0)
	return func(now time.Duration) time.Duration {
		tokens, last = min(size, tokens+(now-last).Seconds()*rate), now
		if tokens < 1 {
			return time.Duration((1-tokens)/rate*float64(time.Second)) + 1
		}
		tokens--
		return 0
	}
}

func limited(limit limiter, latency time.Duration, rejections *atomic.Int32) httpmock.Responder {
	var mu sync.Mutex
	start := time.Now()
	return func(req *http.Request) (*http.Response, error) {
		time.Sleep(latency / 2)
		mu.Lock()
		wait := limit(time.Since(start))
		mu.Unlock()
		time.Sleep(latency / 2)
		if wait == 0 {
			return Created()(req)
		}
		rejections.Add(1)
		return Answer(429, SlowDown, "Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))(req)
	}
}

// The clock is simulated, so the bounds on time say nothing of this machine's speed.
func TestACrowdGetsThroughALimitOf50ASecond(t *testing.T) {
	t.Parallel()
	for latency, slack := range map[time.Duration]time.Duration{time.Millisecond: 0, 20 * time.Millisecond: 0, 100 * time.Millisecond: 4 * time.Second} {
		for name, tc := range map[string]struct {
			limit  limiter
			within time.Duration
		}{
			"fixed window":     {fixedWindow(50, 0), 12 * time.Second},
			"late in a window": {fixedWindow(50, 700*time.Millisecond), 12 * time.Second},
			"sliding window":   {slidingWindow(50), 12 * time.Second},
			"bucket of 50":     {tokenBucket(50, 50), 12 * time.Second},
			"bucket of 5":      {tokenBucket(50, 5), 22 * time.Second},
		} {
			t.Run(fmt.Sprint(name, " at ", latency), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					var rejections atomic.Int32
					m, start := NewMock(t, Answers(limited(tc.limit, latency, &rejections))), time.Now()
					assert.Zero(t, Crowd(t.Context(), m.Client, 250, 2))
					t.Logf("%s, %d rejections", time.Since(start).Round(10*time.Millisecond), rejections.Load())
					assert.LessOrEqual(t, time.Since(start), tc.within+slack)
					assert.Less(t, rejections.Load(), int32(450))
				})
			})
		}
	}
}

func TestNoCallSpendsItsRetriesOnALongQueue(t *testing.T) {
	t.Parallel()
	for _, rate := range []int{1, 5, 20} {
		for _, latency := range []time.Duration{time.Millisecond, 200 * time.Millisecond} {
			for kind, limit := range []limiter{slidingWindow(rate), fixedWindow(rate, 300*time.Millisecond), tokenBucket(float64(rate), float64(rate)), tokenBucket(float64(rate), 1)} {
				synctest.Test(t, func(t *testing.T) {
					m := NewMock(t, Answers(limited(limit, latency, new(atomic.Int32))))
					assert.Zero(t, Crowd(t.Context(), m.Client, 200, 1), "%d a second at %s, limiter %d", rate, latency, kind)
				})
			}
		}
	}
}

func TestCallsWaitTogetherAndGoOldestFirst(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := NewMock(t, Answers(Answer(429, SlowDown, "Retry-After", "10"), Created().Delay(time.Minute)))
		var wg sync.WaitGroup
		for _, key := range []string{"a", "b", "c", "d"} {
			wg.Go(func() {
				assert.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey(key))))
			})
			time.Sleep(time.Second)
		}
		wg.Go(func() {
			assert.NoError(t, ErrorOf(m.CancelAnalysis(t.Context(), "x", fileverity.WithIdempotencyKey("other"))))
		})
		wg.Wait()
		assert.Equal(t, []string{"a", "other", "a", "b", "c", "d"}, m.Keys)
		assert.Equal(t, Seconds(0, 4, 10), m.Sent[:3], "another endpoint is not held")
		assert.Len(t, slices.Compact(m.Sent), 6, "they go one after another")

		start := time.Now()
		assert.Zero(t, Crowd(t.Context(), m.Client, 100, 1))
		assert.Equal(t, time.Minute, time.Since(start), "the throttle has lifted")
	})
}

func TestAHeldCallObeysItsOwnLimits(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, start := NewMock(t, Answers(Answer(429, SlowDown, "Retry-After", "60"), Created())), time.Now()
		require.Error(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())))

		for _, err := range []error{
			ErrorOf(m.CreateAnalysis(Timeout(t, time.Second), Photo)),
			ErrorOf(m.CreateAnalysis(t.Context(), Photo, fileverity.WithMaxRetryAfter(time.Second))),
		} {
			failure := FailureOf(t, err)
			assert.Equal(t, []any{time.Minute, fileverity.OutcomeNotRun, true, 0}, []any{failure.RetryAfter, failure.Outcome, failure.Retryable(), failure.Attempts})
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, ErrorOf(m.CreateAnalysis(ctx, Photo)), context.Canceled)
		assert.Equal(t, time.Second, time.Since(start))

		_, err := m.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().Add(time.Second-UsableFor)))
		require.ErrorIs(t, err, fileverity.ErrKeyExpired)
		assert.Len(t, m.Sent, 1)
		require.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
	})
}

func TestAVeryLongRetryAfterHoldsNoOtherCall(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := NewMock(t, Answers(Answer(429, SlowDown, "Retry-After", "3600"), Created()))
		assert.Equal(t, time.Hour, FailureOf(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo))).RetryAfter)
		require.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
		assert.Equal(t, Seconds(0, 0), m.Sent)
	})
}

func TestAQueueThatNeverMovesIsGivenUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, start := NewMock(t, Answers(Answer(429, SlowDown, "Retry-After", "5").Delay(10*time.Millisecond))), time.Now()
		assert.Equal(t, 500, Crowd(t.Context(), m.Client, 500, 1))
		assert.Less(t, time.Since(start), 3*(2*time.Minute), "three waits, each no longer than the longest")
	})
}

func TestOnlyClientsWithTheSameKeyShareAThrottle(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := NewMock(t, Answers(Answer(429, SlowDown, "Retry-After", "60"), Created()))
		require.Error(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())))
		for _, key := range []string{"fv_live_other", SecretKey} {
			client, err := m.With(fileverity.WithAPIKey(key))
			require.NoError(t, err)
			require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
		}
		assert.Equal(t, Seconds(0, 0, 60), m.Sent)
	})
}
