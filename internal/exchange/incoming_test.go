package exchange_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

// drip gives size bytes of white space at each tick, count times, and then an analysis.
func drip(size, count int, tick time.Duration, read *atomic.Int64) fileverity.Option {
	return Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		go func() {
			for range count {
				select {
				case <-time.After(tick):
				case <-req.Context().Done():
					w.CloseWithError(req.Context().Err())
					return
				}
				n, _ := io.WriteString(w, strings.Repeat(" ", size))
				read.Add(int64(n))
			}
			_, _ = io.WriteString(w, AnalysisJSON)
			_ = w.Close()
		}()
		return &http.Response{StatusCode: 200, ContentLength: -1, Body: body}, nil
	})
}

func TestSlowAndEndlessResponses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var read atomic.Int64
		call := func(opt fileverity.Option) error {
			read.Store(0)
			return ErrorOf(NewMock(t, nil, opt).CreateAnalysis(t.Context(), Photo))
		}
		require.NoError(t, call(drip(32<<10, 20, time.Minute, &read)), "slow but moving")

		err := call(drip(1, 1e6, 7*time.Second, &read))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, "a trickle")
		assert.Equal(t, fileverity.OutcomeUnknown, FailureOf(t, err).Outcome)
		assert.True(t, FailureOf(t, err).Retryable())

		err = call(drip(1<<20, 1e6, time.Millisecond, &read))
		require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse, "a flood")
		require.ErrorContains(t, err, "WithMaxResponseBytes")
		assert.Empty(t, FailureOf(t, err).Body)
		assert.LessOrEqual(t, read.Load(), int64(33<<20))
	})
}

func TestTheResponseLimitIsExact(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	const body = `{"verdict":"ai","ai_fraction":1}`
	srv.SetTextResult(body)
	require.NoError(t, ErrorOf(srv.Client().DetectText(t.Context(), Essay, fileverity.WithMaxResponseBytes(int64(len(body))))))
	_, err := srv.Client().DetectText(t.Context(), Essay, fileverity.WithMaxResponseBytes(int64(len(body)-1)))
	require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse)
	assert.Len(t, srv.Requests(), 2)
}

func TestACutBodyWithoutALengthIsRetried(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		body := AnalysisJSON
		if requests.Add(1) == 1 {
			body = body[:9]
		}
		_ = Hijack(w, "HTTP/1.0 200 OK\r\n\r\n"+body).Close()
	})
	analysis, err := client.CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	assert.Equal(t, 2, analysis.Response.Attempts)
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	const size = 4 << 20
	list := func(element string) string {
		return `{"verdict":"v","ai_fraction":0,"segments":[` + strings.Repeat(element+",", size/(len(element)+1)) + element + "]}"
	}
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		most    uint64
		status  int
	}{
		"a length that is a lie": {func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "33554432") }, 1 << 20, 200},
		"zeros for segments":     {Gzipped(200, list("0")), 10 * size, 200},
		"empty segments":         {Gzipped(200, list("{}")), 10 * size, 200},
		"the least segments":     {Gzipped(200, list(`{"start":0,"end":0,"score":0}`)), 10 * size, 200},
		"a large error":          {Gzipped(400, list("0")), 1 << 20, 400},
	} {
		var status int
		noting := fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) { status = a.StatusCode })
		client := HandlerClient(t, tc.handler, fileverity.WithRetrySchedule(), noting)
		assert.Less(t, AllocatedBy(func() { _, _ = client.DetectText(t.Context(), Essay) }), tc.most, name)
		assert.Equal(t, tc.status, status, name)
	}
}

func TestAnUnasked101DoesNotHoldTheCall(t *testing.T) {
	t.Parallel()
	client := HandlerClient(t, func(w http.ResponseWriter, _ *http.Request) {
		conn := Hijack(w, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n")
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	})
	failure := FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
	assert.Equal(t, 101, failure.StatusCode)
	assert.Equal(t, fileverity.OutcomeUnknown, failure.Outcome)
}
