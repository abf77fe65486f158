package fileverity_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

const (
	secretKey    = "fv_live_do-not-show-me"
	analysisJSON = `{"id":"analysis_1","status":"queued"}`
	inProgress   = `{"error":{"code":"idempotency_in_progress"}}`
	slowDown     = `{"error":{"code":"rate_limited"}}`
	ms           = time.Millisecond
)

var (
	photo = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}
	essay = fileverity.DetectTextParams{Text: "A text to check."}

	// tunnels maps the hosts that the proxy serves to addresses on loopback.
	tunnels sync.Map
)

// TestMain drops any real key, and sends whatever is not for loopback to a proxy that knows only the tests' own servers.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(tunnel))
	defer proxy.Close()
	for _, name := range []string{"FILEVERITY_API_KEY", "FILEVERITY_BASE_URL", "NO_PROXY", "no_proxy"} {
		_ = os.Unsetenv(name)
	}
	_ = os.Setenv("HTTPS_PROXY", proxy.URL)
	_ = flag.Set("test.parallel", "8") // most tests wait rather than compute; -parallel still overrides this
	m.Run()
}

func tunnel(w http.ResponseWriter, r *http.Request) {
	if r.Host == "needs-login.invalid:443" {
		_ = hijack(w, "HTTP/1.1 407 Unauthorized\r\n\r\n").Close()
		return
	}
	address, known := tunnels.Load(r.Host)
	if !known {
		http.Error(w, "tests stay on loopback", http.StatusForbidden)
		return
	}
	upstream, err := net.Dial("tcp", address.(string))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer upstream.Close()
	conn := hijack(w, "HTTP/1.1 200 OK\r\n\r\n")
	defer conn.Close()
	go func() { _, _ = io.Copy(upstream, conn); _ = upstream.Close() }()
	_, _ = io.Copy(conn, upstream)
}

// hijack takes the connection and writes raw to it.
func hijack(w http.ResponseWriter, raw string) net.Conn {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	_, _ = io.WriteString(conn, raw)
	return conn
}

func newServer(t testing.TB, opts ...fileveritytest.Option) *fileveritytest.Server {
	srv := fileveritytest.NewServer(opts...)
	t.Cleanup(srv.Close)
	return srv
}

// onBothProtocols runs test in parallel, with a server of its own for each protocol.
func onBothProtocols(t *testing.T, test func(*testing.T, *fileveritytest.Server)) {
	for name, opts := range map[string][]fileveritytest.Option{"HTTP1": nil, "HTTP2": {fileveritytest.WithHTTP2()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newServer(t, opts...))
		})
	}
}

func newClient(t testing.TB, baseURL string, opts ...fileverity.Option) *fileverity.Client {
	client, err := fileverity.NewClient(append([]fileverity.Option{fileverity.WithAPIKey(secretKey), fileverity.WithBaseURL(baseURL)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func quickRetries() fileverity.SharedOption { return fileverity.WithRetrySchedule(ms, ms, ms) }

// handlerClient returns a client for a real server that runs handler.
func handlerClient(t testing.TB, handler http.HandlerFunc, opts ...fileverity.Option) *fileverity.Client {
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	return newClient(t, srv.URL, append([]fileverity.Option{quickRetries()}, opts...)...)
}

// mock is a client with default settings and no network, for use under synctest.
type mock struct {
	*fileverity.Client
	mu   sync.Mutex
	sent []time.Duration // since the mock was made
	keys []string
}

// newMock answers with each responder in turn, and then with the last for ever.
func newMock(t testing.TB, responders []httpmock.Responder, opts ...fileverity.Option) *mock {
	m, start, transport := &mock{}, time.Now(), httpmock.NewMockTransport()
	transport.RegisterNoResponder(func(req *http.Request) (*http.Response, error) {
		m.mu.Lock()
		responder := responders[min(len(m.sent), len(responders)-1)]
		m.sent, m.keys = append(m.sent, time.Since(start)), append(m.keys, req.Header.Get("Idempotency-Key"))
		m.mu.Unlock()
		return responder(req)
	})
	m.Client = newClient(t, "https://fileverity.invalid/v1", append(opts, fileverity.WithHTTPClient(&http.Client{Transport: transport}))...)
	return m
}

func answers(responders ...httpmock.Responder) []httpmock.Responder { return responders }

// answer responds with a status, a body, and header names and values in turn.
func answer(status int, body string, header ...string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		resp := httpmock.NewStringResponse(status, body)
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp, nil
	}
}

func created() httpmock.Responder { return answer(201, analysisJSON) }

func hang(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func seconds(values ...float64) []time.Duration {
	durations := make([]time.Duration, len(values))
	for i, v := range values {
		durations[i] = time.Duration(v * float64(time.Second))
	}
	return durations
}

func failureOf(t testing.TB, err error) *fileverity.Error {
	t.Helper()
	var failure *fileverity.Error
	require.ErrorAs(t, err, &failure)
	return failure
}

// requireRefused checks for a bad argument that sent nothing, and whose message has hint in it.
func requireRefused(t testing.TB, err error, hint string) {
	t.Helper()
	require.ErrorIs(t, err, fileverity.ErrInvalidArgument)
	require.ErrorContains(t, err, hint)
	failure := failureOf(t, err)
	require.Equal(t, fileverity.OutcomeNotRun, failure.Outcome)
	require.False(t, failure.Retryable())
	require.Zero(t, failure.Attempts)
}

func errorOf[T any](_ T, err error) error { return err }

func timeout(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func writeFile(t testing.TB, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func from(source fileverity.Source) fileverity.UploadFileParams {
	return fileverity.UploadFileParams{Source: source}
}

// stream hides everything of a reader but Read.
func stream(r io.Reader) io.Reader { return struct{ io.Reader }{r} }

func lastRequest(srv *fileveritytest.Server) fileveritytest.Request {
	requests := srv.Requests()
	return requests[len(requests)-1]
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept is middleware in one function.
func intercept(f func(http.RoundTripper, *http.Request) (*http.Response, error)) fileverity.Option {
	return fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return f(next, req) })
	})
}

// replacingAnswers is a gateway that passes requests on, and puts a page of its own in place of the first few answers.
func replacingAnswers(status int, page string, times int) fileverity.Option {
	return intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if times--; err != nil || times < 0 {
			return resp, err
		}
		_ = resp.Body.Close()
		return answer(status, page, "X-Request-Id", "req_1")(req)
	})
}

// allocatedBy counts for the whole process, so a test that uses it is not parallel.
func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
