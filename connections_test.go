package fileverity_test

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
)

// tuned changes the client's own transport.
func tuned(change func(*http.Transport)) fileverity.Option {
	return fileverity.WithMiddleware(func(rt http.RoundTripper) http.RoundTripper {
		change(rt.(*http.Transport))
		return rt
	})
}

func trusting(srv *httptest.Server) fileverity.Option {
	config := srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = "127.0.0.1"
	return fileverity.WithTLSConfig(config)
}

func onHTTP2() fileverity.Option {
	return tuned(func(t *http.Transport) { t.ForceAttemptHTTP2 = true })
}

func countingDials(dials *atomic.Int32, wrap func(net.Conn) net.Conn) fileverity.Option {
	return tuned(func(t *http.Transport) {
		dial := t.DialContext
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if dials.Add(1); err == nil && wrap != nil {
				conn = wrap(conn)
			}
			return conn, err
		}
	})
}

func newHTTP2Server(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	srv := httptest.NewUnstartedServer(handler)
	srv.EnableHTTP2, srv.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

func writeAnalysis(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, analysisJSON) }

func TestThePoolServes256CallersAndSurvivesAFailure(t *testing.T) {
	t.Parallel()
	const callers = 256
	var arrived sync.WaitGroup
	var dials atomic.Int32
	client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		arrived.Done()
		arrived.Wait()
		writeAnalysis(w, r)
	}, countingDials(&dials, nil))

	for range 3 {
		arrived.Add(callers)
		require.Zero(t, crowd(t.Context(), client, callers, 1))
		require.Error(t, errorOf(client.GetAnalysis(t.Context(), "a")))
	}
	assert.EqualValues(t, callers, dials.Load())

	client.CloseIdleConnections()
	require.Error(t, errorOf(client.GetAnalysis(t.Context(), "a", fileverity.WithRetrySchedule())))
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
		writeAnalysis(w, r)
	})
	client := newClient(t, srv.URL, trusting(srv), onHTTP2(), countingDials(&dials, nil), fileverity.WithRetrySchedule(slices.Repeat(seconds(0.001), 10)...))
	require.Zero(t, crowd(t.Context(), client, 8, 25))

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
				client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
					if !dead.Load() {
						arrived.Done()
						arrived.Wait()
					}
					writeAnalysis(w, r)
				}, countingDials(&dials, func(conn net.Conn) net.Conn {
					if dead.Load() {
						return conn
					}
					return mortalConn{conn, &dead, silent}
				}))
				require.Zero(t, crowd(t.Context(), client, pooled, 1))

				dead.Store(true)
				require.NoError(t, errorOf(client.Do(t.Context(), method, "/analyses", map[string]any{"POST": photo}[method], nil,
					fileverity.WithRetrySchedule(ms), fileverity.WithAttemptTimeout(time.Second))))
			})
		}
	}
}

func TestACrowdSharesABoundedPoolOfHTTP1Connections(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", r.Proto)
		writeAnalysis(w, r)
	})
	analysis, err := newClient(t, srv.URL, trusting(srv)).CreateAnalysis(t.Context(), photo)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1", analysis.Response.RequestID)

	var dials, arrived atomic.Int32
	full := make(chan struct{})
	client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == 512 {
			close(full)
		}
		<-full
		writeAnalysis(w, r)
	}, countingDials(&dials, nil))
	require.Zero(t, crowd(t.Context(), client, 2000, 1))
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
		for frame := make([]byte, 9); errorOf(io.ReadFull(conn, frame)) == nil; {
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
	client := newClient(t, srv.URL, fileverity.WithHTTPClient(srv.Client()), fileverity.WithRetrySchedule())
	for _, call := range []func(context.Context, string, ...fileverity.CallOption) (*fileverity.Analysis, error){client.GetAnalysis, client.CancelAnalysis} {
		_, err := call(timeout(t, 5*time.Second), "a")
		require.ErrorContains(t, err, "connection was lost")
		assert.Equal(t, fileverity.OutcomeUnknown, failureOf(t, err).Outcome)
		assert.EqualValues(t, 3, requests.Swap(0))
	}
}

func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, writeAnalysis)
	tunnels.Store("behind-proxy.invalid:443", srv.Listener.Addr().String())
	require.NoError(t, errorOf(newClient(t, "https://behind-proxy.invalid", trusting(srv)).CreateAnalysis(t.Context(), photo)))

	_, err := newClient(t, "https://unknown.invalid", quickRetries()).CreateAnalysis(t.Context(), photo)
	require.ErrorContains(t, err, "Forbidden")
	assert.Equal(t, fileverity.OutcomeNotRun, failureOf(t, err).Outcome)

	_, err = newClient(t, "https://needs-login.invalid").CreateAnalysis(t.Context(), photo)
	require.ErrorContains(t, err, "answered CONNECT with 407 Proxy Authentication Required")
	assert.False(t, failureOf(t, err).Retryable())
	assert.Equal(t, 1, failureOf(t, err).Attempts)
}

// Not parallel, since it replaces http.DefaultTransport.
func TestAReplacedDefaultTransportIsUsed(t *testing.T) {
	srv, passing := newServer(t), intercept(http.RoundTripper.RoundTrip)
	before := []*fileverity.Client{newClient(t, "https://fileverity.invalid"), newClient(t, srv.URL, passing, tuned(func(*http.Transport) {}))}
	httpmock.Activate(t)
	httpmock.RegisterNoResponder(created())
	for _, client := range append(before, newClient(t, "https://fileverity.invalid", passing), newClient(t, srv.URL)) {
		require.NoError(t, errorOf(client.CreateAnalysis(t.Context(), photo)))
	}
	assert.Empty(t, srv.Requests())

	require.NoError(t, errorOf(srv.Client().CreateAnalysis(t.Context(), photo)))
	httpmock.Deactivate()
	require.NoError(t, errorOf(before[1].CreateAnalysis(t.Context(), photo)))
	assert.Len(t, srv.Charges(), 2)
}

// Not parallel, since it counts what the whole process holds.
func TestNothingOutlivesItsCall(t *testing.T) {
	held := func() (goroutines, descriptors int) {
		open, _ := os.ReadDir("/proc/self/fd") // elsewhere than Linux, only goroutines are counted
		return runtime.NumGoroutine(), len(open)
	}
	path := writeFile(t, "a", randomBytes(300_000))
	for _, opts := range [][]fvt.Option{nil, {fvt.WithHTTP2()}} {
		srv := newServer(t, opts...)
		goroutines, descriptors := held()
		srv.InjectRandom(1, 0.6)
		client := srv.Client()
		for i := range 30 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*i)*50*time.Microsecond)
			_, _ = client.UploadFile(ctx, from(fileverity.FromPath(path)))
			_, _ = client.UploadFile(ctx, from(fileverity.FromReader("a", io.LimitReader(endless{}, 300_000))))
			cancel()
			_, _ = client.UploadFile(t.Context(), from(fileverity.FromReader("a", io.LimitReader(endless{}, 300_000))))
		}
		for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * ms) {
			client.CloseIdleConnections()
			g, d := held()
			if g <= goroutines && d <= descriptors {
				break
			}
			require.True(t, time.Now().Before(deadline), "%d goroutines and %d descriptors are left", g-goroutines, d-descriptors)
		}
	}
}
