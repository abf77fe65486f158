// Package chaos_test makes thousands of calls under random faults, and counts how often each one ran.
package chaos_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

var (
	chaosIntents = flag.Int("chaos.intents", defaultIntents(), "intents in each chaos run")
	chaosSeed    = flag.Uint64("chaos.seed", 1, "seed of the faults and cancellations")
)

// defaultIntents keeps plain go test quick. CI makes the full run, under the race detector.
func defaultIntents() int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 10_000
	}
	return 3_000
}

type intentKey struct{}

// An intent is tagged with a header of its own, so its charges are found even if its key changes.
func tagIntent(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if intent, ok := req.Context().Value(intentKey{}).(int); ok {
		req.Header.Set("X-Intent", strconv.Itoa(intent))
	}
	return next.RoundTrip(req)
}

type chaosReport struct {
	violations         []string
	repeated, canceled int
}

func runChaos(t *testing.T, srv *fvt.Server, intents int, cancelShare float64, opts ...fileverity.Option) chaosReport {
	client := srv.Client(append(opts, Intercept(tagIntent), fileverity.WithAttemptTimeout(500*time.Millisecond))...)
	existing, err := client.CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	send := func(ctx context.Context, intent int, opts ...fileverity.CallOption) error {
		ctx = context.WithValue(ctx, intentKey{}, intent)
		switch intent % 4 {
		case 0:
			return ErrorOf(client.DetectText(ctx, Essay, opts...))
		case 1:
			return ErrorOf(client.UploadFile(ctx, From(fileverity.FromBytes("a", []byte(strconv.Itoa(intent)))), opts...))
		case 2:
			return ErrorOf(client.CreateAnalysis(ctx, Photo, opts...))
		default:
			return ErrorOf(client.CancelAnalysis(ctx, existing.ID, opts...))
		}
	}

	mix := []fvt.Fault{fvt.Stall(), fvt.Slow(10 * time.Millisecond), fvt.Status(429).RetryAfter("0"), fvt.Status(408)}
	for range 15 {
		mix = append(mix, fvt.DropBefore(), fvt.DropAfter(), fvt.CutBody(), fvt.BadGatewayAfter(), fvt.Status(503), fvt.Status(429))
	}
	srv.InjectRandom(*chaosSeed, 0.3, mix...)

	var report chaosReport
	var mu sync.Mutex
	wantRuns := make([]int, intents)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for intent := int(next.Add(1)) - 1; intent < intents; intent = int(next.Add(1)) - 1 {
				random := rand.New(rand.NewPCG(*chaosSeed, uint64(intent)))
				ctx, cancel := context.WithCancel(t.Context())
				if random.Float64() < cancelShare {
					time.AfterFunc(time.Duration(random.Int64N(int64(5*time.Millisecond))), cancel)
				}
				err := send(ctx, intent)
				interrupted := err != nil && ctx.Err() != nil
				cancel()

				failure, _ := err.(*fileverity.Error) //nolint:errorlint // methods return it unwrapped
				repeated := failure != nil && failure.Outcome == fileverity.OutcomeUnknown
				for tries := 0; repeated && err != nil && tries < 50; tries++ {
					err = send(t.Context(), intent, fileverity.WithIdempotencyKey(failure.IdempotencyKey))
				}
				if failure == nil || failure.Outcome != fileverity.OutcomeNotRun {
					wantRuns[intent] = 1
					assert.NoError(t, err)
				}
				mu.Lock()
				report.repeated, report.canceled = report.repeated+Count(repeated), report.canceled+Count(interrupted)
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	srv.Close() // lets abandoned requests finish

	intentOf, runs := map[string]string{}, map[string]int{}
	for _, r := range srv.Requests() {
		intentOf[r.IdempotencyKey] = r.Header.Get("X-Intent")
	}
	for _, run := range srv.Runs() {
		runs[intentOf[run.IdempotencyKey]]++
	}
	for intent, want := range wantRuns {
		if got := runs[strconv.Itoa(intent)]; got != want {
			report.violations = append(report.violations, fmt.Sprintf("intent %d ran %d times, not %d", intent, got, want))
		}
	}
	t.Logf("seed %d: %d intents, %d requests, %d cancelled, %d repeated", *chaosSeed, intents, len(srv.Requests()), report.canceled, report.repeated)
	return report
}

// Not parallel with the other tests, which its load would starve into stalls.
func TestChaos(t *testing.T) {
	for protocol, opts := range map[string][]fvt.Option{"HTTP1": nil, "HTTP2": {fvt.WithHTTP2()}} {
		t.Run(protocol+" with cancellation", func(t *testing.T) {
			t.Parallel()
			report := runChaos(t, NewServer(t, opts...), *chaosIntents, 0.2)
			assert.Empty(t, report.violations)
			assert.Positive(t, report.canceled)
		})
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			report := runChaos(t, NewServer(t, opts...), *chaosIntents, 0)
			assert.Empty(t, report.violations)
			assert.LessOrEqual(t, float64(report.repeated), 0.015*float64(*chaosIntents))
		})
	}
}

func TestChaosCatchesAClientThatChangesItsKey(t *testing.T) {
	t.Parallel()
	report := runChaos(t, NewServer(t), 300, 0, Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Header.Set("Idempotency-Key", fileverity.NewIdempotencyKey())
		return next.RoundTrip(req)
	}))
	assert.Contains(t, fmt.Sprint(report.violations), "ran 2 times")
}
