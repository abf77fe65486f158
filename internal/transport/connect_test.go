package transport_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

func newHTTP2Server(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	srv := httptest.NewUnstartedServer(handler)
	srv.EnableHTTP2, srv.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

func TestThePoolServes256CallersAndSurvivesAFailure(t *testing.T) {
	t.Parallel()
	const callers = 256
	var arrived sync.WaitGroup
	var dials atomic.Int32
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		arrived.Done()
		arrived.Wait()
		WriteAnalysis(w, r)
	}, CountingDials(&dials, nil))

	for range 3 {
		arrived.Add(callers)
		require.Zero(t, Crowd(t.Context(), client, callers, 1))
		require.Error(t, ErrorOf(client.GetAnalysis(t.Context(), "a")))
	}
	assert.EqualValues(t, callers, dials.Load())

	client.CloseIdleConnections()
	require.Error(t, ErrorOf(client.GetAnalysis(t.Context(), "a", fileverity.WithRetrySchedule())))
	assert.EqualValues(t, callers+1, dials.Load())
}

func TestGoAwayUnderLoad(t *testing.T) {
	t.Parallel()
	var requests, dials atomic.Int32
	var keys sync.Map
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		keys.Store(r.Header.Get("Idempotency-Key"), true)
		if requests.Add(1)%40 == 0 {
			w.Header().Set("Connection", "close") // which the HTTP/2 server turns into GOAWAY
		}
		WriteAnalysis(w, r)
	})
	client := NewClient(t, srv.URL, Trusting(srv), OnHTTP2(), CountingDials(&dials, nil), fileverity.WithRetrySchedule(slices.Repeat(Seconds(0.001), 10)...))
	require.Zero(t, Crowd(t.Context(), client, 8, 25))

	distinct := 0
	keys.Range(func(_, _ any) bool { distinct++; return true })
	assert.Equal(t, 200, distinct)
	assert.Greater(t, dials.Load(), int32(3))
}

// mortalConn dies once dead is set, and shows it only when it is next used: by a reset, or by silence.
type mortalConn struct {
	net.Conn
	dead   *atomic.Bool
	silent bool
}

func (c mortalConn) Write(p []byte) (int, error) {
	if !c.dead.Load() {
		return c.Conn.Write(p)
	}
	if !c.silent {
		_ = c.Close()
	}
	return len(p), nil
}

func TestTheFirstRetrySucceedsWhenThePoolHasDied(t *testing.T) {
	t.Parallel()
	for name, silent := range map[string]bool{"reset": false, "silent": true} {
		for _, method := range []string{"POST", "GET"} {
			t.Run(name+" "+method, func(t *testing.T) {
				t.Parallel()
				const pooled = 16
				var arrived sync.WaitGroup
				var dials atomic.Int32
				var dead atomic.Bool
				arrived.Add(pooled)
				client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
					if !dead.Load() {
						arrived.Done()
						arrived.Wait()
					}
					WriteAnalysis(w, r)
				}, CountingDials(&dials, func(conn net.Conn) net.Conn {
					if dead.Load() {
						return conn
					}
					return mortalConn{conn, &dead, silent}
				}))
				require.Zero(t, Crowd(t.Context(), client, pooled, 1))

				dead.Store(true)
				require.NoError(t, ErrorOf(client.Do(t.Context(), method, "/analyses", map[string]any{"POST": Photo}[method], nil,
					fileverity.WithRetrySchedule(time.Millisecond), fileverity.WithAttemptTimeout(time.Second))))
			})
		}
	}
}

func TestACrowdSharesABoundedPoolOfHTTP1Connections(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", r.Proto)
		WriteAnalysis(w, r)
	})
	analysis, err := NewClient(t, srv.URL, Trusting(srv)).CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1", analysis.Response.RequestID)

	var dials, arrived atomic.Int32
	full := make(chan struct{})
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == 512 {
			close(full)
		}
		<-full
		WriteAnalysis(w, r)
	}, CountingDials(&dials, nil))
	require.Zero(t, Crowd(t.Context(), client, 2000, 1))
	assert.EqualValues(t, 512, dials.Load())
}

// goAwayServer answers the first request on each HTTP/2 connection with a GOAWAY that disowns it.
func goAwayServer(t *testing.T, requests *atomic.Int32) *httptest.Server {
	const prefaceLength, headersFrame = 24, 1
	const settings, goAway = "\x00\x00\x00\x04\x00\x00\x00\x00\x00", "\x00\x00\x08\x07\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	srv := httptest.NewUnstartedServer(nil)
	srv.EnableHTTP2, srv.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	srv.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(conn, settings)
		_, _ = io.CopyN(io.Discard, conn, prefaceLength)
		for frame := make([]byte, 9); ErrorOf(io.ReadFull(conn, frame)) == nil; {
			_, _ = io.CopyN(io.Discard, conn, int64(frame[1])<<8|int64(frame[2]))
			if frame[3] == headersFrame {
				requests.Add(1)
				_, _ = io.WriteString(conn, goAway)
			}
		}
	}}
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

func TestEndlessGoAwaysCostAFewSends(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	srv := goAwayServer(t, &requests)
	client := NewClient(t, srv.URL, fileverity.WithHTTPClient(srv.Client()), fileverity.WithRetrySchedule())
	for _, call := range []func(context.Context, string, ...fileverity.CallOption) (*fileverity.Analysis, error){client.GetAnalysis, client.CancelAnalysis} {
		_, err := call(Timeout(t, 5*time.Second), "a")
		require.ErrorContains(t, err, "connection was lost")
		assert.Equal(t, fileverity.OutcomeUnknown, FailureOf(t, err).Outcome)
		assert.EqualValues(t, 3, requests.Swap(0))
	}
}

func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	Tunnels.Store("behind-proxy.invalid:443", srv.Listener.Addr().String())
	require.NoError(t, ErrorOf(NewClient(t, "https://behind-proxy.invalid", Trusting(srv)).CreateAnalysis(t.Context(), Photo)))

	_, err := NewClient(t, "https://unknown.invalid", QuickRetries()).CreateAnalysis(t.Context(), Photo)
	require.ErrorContains(t, err, "Forbidden")
	assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)

	_, err = NewClient(t, "https://needs-login.invalid").CreateAnalysis(t.Context(), Photo)
	require.ErrorContains(t, err, "answered CONNECT with 407 Proxy Authentication Required")
	assert.False(t, FailureOf(t, err).Retryable())
	assert.Equal(t, 1, FailureOf(t, err).Attempts)
}

// Not parallel, since it replaces http.DefaultTransport.
func TestAReplacedDefaultTransportIsUsed(t *testing.T) {
	srv, passing := NewServer(t), Intercept(http.RoundTripper.RoundTrip)
	before := []*fileverity.Client{NewClient(t, "https://fileverity.invalid"), NewClient(t, srv.URL, passing, Tuned(func(*http.Transport) {}))}
	httpmock.Activate(t)
	httpmock.RegisterNoResponder(Created())
	for _, client := range append(before, NewClient(t, "https://fileverity.invalid", passing), NewClient(t, srv.URL)) {
		require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
	}
	assert.Empty(t, srv.Requests())

	require.NoError(t, ErrorOf(srv.Client().CreateAnalysis(t.Context(), Photo)))
	httpmock.Deactivate()
	require.NoError(t, ErrorOf(before[1].CreateAnalysis(t.Context(), Photo)))
	assert.Len(t, srv.Charges(), 2)
}

// Not parallel, since it counts what the whole process holds.
func TestNothingOutlivesItsCall(t *testing.T) {
	held := func() (goroutines, descriptors int) {
		open, _ := os.ReadDir("/proc/self/fd") // elsewhere than Linux, only goroutines are counted
		return runtime.NumGoroutine(), len(open)
	}
	path := WriteFile(t, "a", RandomBytes(300_000))
	for _, opts := range [][]fvt.Option{nil, {fvt.WithHTTP2()}} {
		srv := NewServer(t, opts...)
		goroutines, descriptors := held()
		srv.InjectRandom(1, 0.6)
		client := srv.Client()
		for i := range 30 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*i)*50*time.Microsecond)
			_, _ = client.UploadFile(ctx, From(fileverity.FromPath(path)))
			_, _ = client.UploadFile(ctx, From(fileverity.FromReader("a", io.LimitReader(Endless{}, 300_000))))
			cancel()
			_, _ = client.UploadFile(t.Context(), From(fileverity.FromReader("a", io.LimitReader(Endless{}, 300_000))))
		}
		for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
			client.CloseIdleConnections()
			g, d := held()
			if g <= goroutines && d <= descriptors {
				break
			}
			require.True(t, time.Now().Before(deadline), "%d goroutines and %d descriptors are left", g-goroutines, d-descriptors)
		}
	}
}
