package fileverity_test

import (
	"context"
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
	return tuned(func(t *http.Transport) {
		t.TLSClientConfig = srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		t.TLSClientConfig.ServerName = "127.0.0.1"
	})
}

func countingDials(dials *atomic.Int32, wrap func(net.Conn) net.Conn) fileverity.Option {
	return tuned(func(t *http.Transport) {
		dial := t.DialContext
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if dials.Add(1) == 1 && err == nil && wrap != nil {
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
	client := newClient(t, srv.URL, trusting(srv), countingDials(&dials, nil), fileverity.WithRetrySchedule(slices.Repeat(seconds(0.001), 10)...))
	require.Zero(t, crowd(t.Context(), client, 8, 25))

	distinct := 0
	keys.Range(func(_, _ any) bool { distinct++; return true })
	assert.Equal(t, 200, distinct)
	assert.Greater(t, dials.Load(), int32(3))
}

// blackHole swallows what is written to it once it is dead.
type blackHole struct {
	net.Conn
	dead *atomic.Bool
}

func (c blackHole) Write(p []byte) (int, error) {
	if c.dead.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestASilentlyDeadHTTP2ConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	for name, opt := range map[string]fileverity.Option{
		"after a stall": fileverity.WithAttemptTimeout(300 * ms),
		"by pings": tuned(func(t *http.Transport) {
			t.HTTP2.SendPingTimeout /= 50
			t.HTTP2.PingTimeout /= 50
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var dead atomic.Bool
			var dials atomic.Int32
			srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Request-Id", r.Proto+" "+r.Header.Get("Idempotency-Key"))
				writeAnalysis(w, r)
			})
			client := newClient(t, srv.URL, trusting(srv), quickRetries(), opt,
				countingDials(&dials, func(conn net.Conn) net.Conn { return blackHole{conn, &dead} }))
			require.NoError(t, errorOf(client.CreateAnalysis(t.Context(), photo)))

			dead.Store(true)
			analysis, err := client.CreateAnalysis(timeout(t, 30*time.Second), photo)
			require.NoError(t, err)
			assert.Equal(t, "HTTP/2.0 "+analysis.Response.IdempotencyKey, analysis.Response.RequestID)
			assert.Greater(t, analysis.Response.Attempts, 1)
		})
	}
}

func TestAStallOnALiveHTTP2ConnectionDoesNotRetireIt(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	var client *fileverity.Client
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = client.GetAnalysis(context.WithoutCancel(r.Context()), "a") // an answer while the POST stalls
			<-r.Context().Done()
		}
		writeAnalysis(w, r)
	})
	client = newClient(t, srv.URL, trusting(srv), countingDials(&dials, nil), fileverity.WithRetrySchedule())
	require.ErrorIs(t, errorOf(client.CreateAnalysis(t.Context(), photo, fileverity.WithAttemptTimeout(time.Second))), os.ErrDeadlineExceeded)
	for range 2 {
		require.NoError(t, errorOf(client.GetAnalysis(t.Context(), "a")))
	}
	assert.EqualValues(t, 1, dials.Load())
}

func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, writeAnalysis)
	tunnels.Store("behind-proxy.invalid:443", srv.Listener.Addr().String())
	require.NoError(t, errorOf(newClient(t, "https://behind-proxy.invalid", trusting(srv)).CreateAnalysis(t.Context(), photo)))

	_, err := newClient(t, "https://unknown.invalid", quickRetries()).CreateAnalysis(t.Context(), photo)
	require.ErrorContains(t, err, "Forbidden")
	assert.Equal(t, fileverity.OutcomeNotRun, failureOf(t, err).Outcome)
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
