// Package weather_test runs crowds of calls through outages and rate limits, on a fake clock.
package weather_test

import (
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

// These tests run on a fake clock, so their bounds on time say nothing of this machine's speed.
// With -v they print the figures of docs/performance.md.

const unavailable = `{"error":{"code":"service_unavailable"}}`

type finishedCall struct {
	started, took time.Duration
	err           error
}

// traffic starts 200 calls a second for that long, and returns when all have ended.
func traffic(t *testing.T, client *fileverity.Client, length time.Duration) (calls []finishedCall, failed int) {
	calls, start := make([]finishedCall, length/(5*time.Millisecond)), time.Now()
	var wg sync.WaitGroup
	for i := range calls {
		wg.Go(func() {
			began := time.Now()
			_, err := client.CreateAnalysis(t.Context(), Photo)
			calls[i] = finishedCall{began.Sub(start), time.Since(began), err}
		})
		time.Sleep(5 * time.Millisecond)
	}
	wg.Wait()
	for _, call := range calls {
		failed += Count(call.err != nil)
	}
	return calls, failed
}

// weather is a client for a service 20 ms away, that answers as respond says for the time since the start.
func weather(t *testing.T, respond func(since time.Duration) httpmock.Responder) (client *fileverity.Client, sent func() []time.Duration) {
	var mu sync.Mutex
	var times []time.Duration
	start := time.Now()
	client = NewClient(t, "https://fileverity.invalid", Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		mu.Lock()
		times = append(times, time.Since(start))
		responder := respond(time.Since(start))
		mu.Unlock()
		time.Sleep(20 * time.Millisecond)
		return responder(req)
	}))
	return client, func() []time.Duration { return times }
}

func downFor(length time.Duration, failure httpmock.Responder) func(time.Duration) httpmock.Responder {
	return func(since time.Duration) httpmock.Responder {
		if since < length {
			return failure
		}
		return Created()
	}
}

func busiest(times []time.Duration, span time.Duration) (most int) {
	for i, from := range times {
		end, _ := slices.BinarySearch(times, from+span)
		most = max(most, end-i)
	}
	return most
}

var outages = map[string]httpmock.Responder{
	"503":                    Answer(503, unavailable),
	"503 with retry-after 1": Answer(503, unavailable, "Retry-After", "1"),
	"refused connections":    httpmock.NewErrorResponder(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}),
}

func simulate(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, test)
	})
}

func TestWeatherALongOutageHoldsTheCrowd(t *testing.T) {
	t.Parallel()
	for name, failure := range outages {
		simulate(t, name, func(t *testing.T) {
			client, sent := weather(t, downFor(time.Hour, failure))
			calls, _ := traffic(t, client, time.Minute)
			t.Logf("%.3f requests for each call", float64(len(sent()))/float64(len(calls)))
			assert.Less(t, len(sent()), len(calls)/10)
			for _, call := range calls {
				if failure := FailureOf(t, call.err); failure.Attempts == 0 {
					require.Equal(t, fileverity.OutcomeNotRun, failure.Outcome)
					require.True(t, failure.Retryable())
					require.Equal(t, 14*time.Second, call.took)
				}
			}

			before, start := len(sent()), time.Now()
			require.Error(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
			assert.Len(t, sent(), before+4, "a lone caller has its own schedule again")
			assert.Less(t, time.Since(start), 15*time.Second)
		})
	}
	simulate(t, "a hang", func(t *testing.T) {
		client, sent := weather(t, downFor(time.Hour, Hang))
		traffic(t, client, 110*time.Second)
		noticed, _ := slices.BinarySearch(sent(), 91*time.Second)
		ended, _ := slices.BinarySearch(sent(), 110*time.Second)
		t.Logf("%.3f requests for each call, once it is noticed", float64(ended-noticed)/(19*200))
		assert.Less(t, ended-noticed, 19*200/10)
	})
}

func TestWeatherAShortOutageFailsNoCall(t *testing.T) {
	t.Parallel()
	for name, failure := range outages {
		simulate(t, name, func(t *testing.T) {
			client, _ := weather(t, downFor(10*time.Second, failure))
			_, failed := traffic(t, client, 20*time.Second)
			assert.Zero(t, failed)
		})
	}
}

func TestWeatherAnOutageThatNobodyProbesCostsNoLastRetry(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client, _ := weather(t, downFor(10*time.Second, Answer(503, unavailable)))
		var wg sync.WaitGroup
		wg.Go(func() { assert.Zero(t, Crowd(t.Context(), client, 19, 1)) })
		time.Sleep(6 * time.Second) // they are in their last wait when a twentieth fails, and leaves
		require.Error(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())))
		wg.Wait()
	})
}

func TestWeatherAnAnnouncedOutageIsSatOut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client, sent := weather(t, func(since time.Duration) httpmock.Responder {
			return downFor(time.Minute, Answer(503, unavailable, "Retry-After", strconv.Itoa(int(math.Ceil(60-since.Seconds())))))(since)
		})
		calls, failed := traffic(t, client, 70*time.Second)
		t.Logf("%d requests in the busiest second", busiest(sent(), time.Second))
		assert.Zero(t, failed)
		assert.LessOrEqual(t, busiest(sent(), time.Second), 2000)
		assert.Less(t, len(sent()), len(calls)+50)
	})
}

func TestWeatherStrayRefusalsHoldNobody(t *testing.T) {
	t.Parallel()
	requests, random := 0, rand.New(rand.NewPCG(1, 2))
	for name, refuses := range map[string]func() bool{
		"every 20th": func() bool { requests++; return requests%20 == 1 },
		"at random":  func() bool { return random.IntN(20) == 0 },
	} {
		simulate(t, name, func(t *testing.T) {
			start := time.Now()
			client, _ := weather(t, func(time.Duration) httpmock.Responder {
				if refuses() {
					return Answer(429, SlowDown, "Retry-After", "1")
				}
				return Created()
			})
			_, failed := traffic(t, client, time.Minute)
			t.Logf("%s, %d failed", time.Since(start), failed)
			assert.LessOrEqual(t, failed, 2, "four refusals in a row come to one call in 160,000")
			assert.LessOrEqual(t, time.Since(start), 70*time.Second)
		})
	}
}

func TestWeatherPollsGiveWayAndAreSpread(t *testing.T) {
	t.Parallel()
	for name, respond := range map[string]func() httpmock.Responder{
		"under a limit": func() httpmock.Responder { return limited(fixedWindow(50, 0), time.Millisecond, new(atomic.Int32)) },
		"with none":     Created,
	} {
		simulate(t, name, func(t *testing.T) {
			responder := respond()
			client, sent := weather(t, func(time.Duration) httpmock.Responder { return responder })
			var wg sync.WaitGroup
			for range 2000 {
				wg.Go(func() {
					assert.ErrorContains(t, ErrorOf(client.WaitForAnalysis(Timeout(t, 25*time.Second), "a")), "fileverity")
				})
			}
			for range 10 {
				time.Sleep(1100 * time.Millisecond)
				assert.NoError(t, ErrorOf(client.GetAnalysis(Timeout(t, 5*time.Second), "a")))
			}
			wg.Wait()
			settled, _ := slices.BinarySearch(sent(), 5*time.Second)
			assert.Less(t, busiest(sent()[settled:], 100*time.Millisecond), 400)
		})
	}
}

func TestWeatherEightClientsShareOneLimit(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]limiter{"fixed window": fixedWindow(50, 0), "sliding window": slidingWindow(50), "bucket of 50": tokenBucket(50, 50), "bucket of 5": tokenBucket(50, 5)} {
		simulate(t, name, func(t *testing.T) {
			var failed, rejections atomic.Int32
			var wg sync.WaitGroup
			responder, start := limited(limit, 20*time.Millisecond, &rejections), time.Now()
			for range 8 {
				client, _ := weather(t, func(time.Duration) httpmock.Responder { return responder })
				wg.Go(func() {
					_, n := traffic(t, client, 375*5*time.Millisecond)
					failed.Add(int32(n))
				})
			}
			wg.Wait()
			t.Logf("%s, %d of 3,000 failed, %d rejections", time.Since(start).Round(time.Second), failed.Load(), rejections.Load())
			assert.LessOrEqual(t, failed.Load(), int32(3))
		})
	}
}

func TestALoneCallerKeepsItsScheduleCallAfterCall(t *testing.T) {
	t.Parallel()
	for _, status := range []int{503, 429} {
		synctest.Test(t, func(t *testing.T) {
			m := NewMock(t, Answers(Answer(status, "")))
			for call := range 50 {
				require.Error(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
				at := float64(14 * call)
				require.Equal(t, Seconds(at, at+1, at+5, at+14), m.Sent[4*call:])
			}
		})
	}
}

func TestARequestThatAlwaysFailsHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client, _ := weather(t, func(time.Duration) httpmock.Responder {
			return func(req *http.Request) (*http.Response, error) {
				if body, _ := io.ReadAll(req.Body); strings.Contains(string(body), Photo.File) {
					return Answer(500, "")(req)
				}
				return Created()(req)
			}
		})
		var wg sync.WaitGroup
		slowest := func() (longest time.Duration) {
			for range 10 {
				time.Sleep(time.Second)
				start := time.Now()
				assert.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), OtherPhoto)))
				longest = max(longest, time.Since(start))
			}
			wg.Wait()
			return longest
		}
		wg.Go(func() { assert.Equal(t, 3, Crowd(t.Context(), client, 1, 3)) })
		assert.Equal(t, 20*time.Millisecond, slowest())

		wg.Go(func() { traffic(t, client, 10*time.Second) })
		assert.Less(t, slowest(), time.Second, "even when a crowd sends it, the others wait only for a probe")
	})
}
