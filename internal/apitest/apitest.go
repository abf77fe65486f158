// Package apitest has what the tests of many packages share. They all drive the public API, and import this with a dot.
package apitest

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

const (
	SecretKey    = "fv_live_do-not-show-me"
	AnalysisJSON = `{"id":"analysis_1","status":"queued"}`
	InProgress   = `{"error":{"code":"idempotency_in_progress"}}`
	SlowDown     = `{"error":{"code":"rate_limited"}}`
)

var (
	Photo = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}
	Essay = fileverity.DetectTextParams{Text: "A text to check."}

	// Tunnels maps the hosts that the proxy serves to addresses on loopback.
	Tunnels sync.Map
)

func NewServer(t testing.TB, opts ...fvt.Option) *fvt.Server {
	srv := fvt.NewServer(opts...)
	t.Cleanup(srv.Close)
	return srv
}

// OnBothProtocols runs test in parallel, with a server of its own for each protocol.
func OnBothProtocols(t *testing.T, test func(*testing.T, *fvt.Server)) {
	for name, opts := range map[string][]fvt.Option{"HTTP1": nil, "HTTP2": {fvt.WithHTTP2()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, NewServer(t, opts...))
		})
	}
}

func NewClient(t testing.TB, baseURL string, opts ...fileverity.Option) *fileverity.Client {
	client, err := fileverity.NewClient(append([]fileverity.Option{fileverity.WithAPIKey(SecretKey), fileverity.WithBaseURL(baseURL)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func QuickRetries() fileverity.SharedOption {
	return fileverity.WithRetrySchedule(time.Millisecond, time.Millisecond, time.Millisecond)
}

// HandlerClient returns a client for a real server that runs handler.
func HandlerClient(t testing.TB, handler http.HandlerFunc, opts ...fileverity.Option) *fileverity.Client {
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	return NewClient(t, srv.URL, append([]fileverity.Option{QuickRetries()}, opts...)...)
}

func Seconds(values ...float64) []time.Duration {
	durations := make([]time.Duration, len(values))
	for i, v := range values {
		durations[i] = time.Duration(v * float64(time.Second))
	}
	return durations
}

func FailureOf(t testing.TB, err error) *fileverity.Error {
	t.Helper()
	var failure *fileverity.Error
	require.ErrorAs(t, err, &failure)
	return failure
}

// RequireRefused checks for a bad argument that sent nothing, and whose message has hint in it.
func RequireRefused(t testing.TB, err error, hint string) {
	t.Helper()
	require.ErrorIs(t, err, fileverity.ErrInvalidArgument)
	require.ErrorContains(t, err, hint)
	failure := FailureOf(t, err)
	require.Equal(t, fileverity.OutcomeNotRun, failure.Outcome)
	require.False(t, failure.Retryable())
	require.Zero(t, failure.Attempts)
}

func ErrorOf[T any](_ T, err error) error { return err }

func Timeout(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func RandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func HashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func WriteFile(t testing.TB, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func From(source fileverity.Source) fileverity.UploadFileParams {
	return fileverity.UploadFileParams{Source: source}
}

// Stream hides everything of a reader but Read.
func Stream(r io.Reader) io.Reader { return struct{ io.Reader }{r} }

func LastRequest(srv *fvt.Server) fvt.Request {
	requests := srv.Requests()
	return requests[len(requests)-1]
}

// AllocatedBy counts for the whole process, so a test that uses it is not parallel.
func AllocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func WriteAnalysis(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, AnalysisJSON) }

// Crowd makes each calls from every one of goroutines, and returns the number that failed.
func Crowd(ctx context.Context, client *fileverity.Client, goroutines, each int) int {
	var failed atomic.Int32
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range each {
				if _, err := client.CreateAnalysis(ctx, Photo); err != nil {
					failed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(failed.Load())
}

func Count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func Submission() fileverity.SubmitFileParams {
	return fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a.jpg", []byte("photo"))), Model: "fvimg-2", Extra: map[string]any{"a": 1}}
}

const UsableFor = 23*time.Hour + 50*time.Minute

func Gzipped(status int, body string) http.HandlerFunc {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, body)
	_ = w.Close()
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(status)
		_, _ = w.Write(packed.Bytes())
	}
}

type Endless struct{}

func (Endless) Read(p []byte) (int, error) { return len(p), nil }
