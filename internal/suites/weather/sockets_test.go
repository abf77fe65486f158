package weather_test

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// BenchmarkRandomFaultsOnRealSockets has 1,500 goroutines with short retry waits make 30,000 calls, while 30% of requests fail.
// The plain retries are a loop around a client whose own are off, so that the throttle has no say.
// They also keep their connections, where the client closes one after each 5xx, so they dial less.
func BenchmarkRandomFaultsOnRealSockets(b *testing.B) {
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch fault := rand.IntN(10); fault {
		case 0:
			_ = Hijack(w, "").Close()
		case 1, 2:
			status := []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[fault-1]
			http.Error(w, bodies[status], status)
		default:
			WriteAnalysis(w, r)
		}
	}))
	defer srv.Close()

	schedule := []time.Duration{10 * ms, 40 * ms, 90 * ms}
	for _, tc := range []struct {
		name            string
		inside, outside []time.Duration
	}{{name: "plain", outside: schedule}, {name: "throttled", inside: schedule}} {
		b.Run(tc.name, func(b *testing.B) {
			client := NewClient(b, srv.URL, fileverity.WithRetrySchedule(tc.inside...))
			var failed atomic.Int32
			create := func() {
				err := ErrorOf(client.CreateAnalysis(b.Context(), Photo))
				for i := 0; err != nil && i < len(tc.outside); i++ {
					time.Sleep(tc.outside[i])
					err = ErrorOf(client.CreateAnalysis(b.Context(), Photo))
				}
				failed.Add(int32(Count(err != nil)))
			}
			for b.Loop() {
				var wg sync.WaitGroup
				for range 1500 {
					wg.Go(func() {
						for range 20 {
							create()
						}
					})
				}
				wg.Wait()
			}
			perRun := float64(failed.Load()) / float64(b.N)
			require.Less(b, perRun, 600.0, "four faults in a row come to 243 of 30,000")
			b.ReportMetric(perRun, "failed/op")
		})
	}
}
