package transport_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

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
		require.Error(t, ErrorOf(client.GetAnalysis(t.Context(), "a", fileverity.WithRetrySchedule())))
	}
	assert.EqualValues(t, callers, dials.Load())

	client.CloseIdleConnections()
	require.Error(t, ErrorOf(client.GetAnalysis(t.Context(), "a", fileverity.WithRetrySchedule())))
	assert.EqualValues(t, callers+1, dials.Load())
}

func TestOnlyTheRetryOfA5xxOnHTTP1ClosesItsConnection(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		status int
		http2  bool
		dials  int32
	}{{status: 503, dials: 3}, {status: 408, dials: 1}, {status: 503, http2: true, dials: 1}} {
		srv := newHTTP2Server(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(tc.status) })
		var dials atomic.Int32
		protocol := Tuned(func(t *http.Transport) { t.ForceAttemptHTTP2 = tc.http2 })
		client := NewClient(t, srv.URL, Trusting(srv), QuickRetries(), protocol, CountingDials(&dials, nil))
		require.Equal(t, 4, FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo))).Attempts)
		assert.Equal(t, tc.dials, dials.Load(), "%+v", tc)
	}
}

func TestABackendThatFailsFastDoesNotAttractTheRetries(t *testing.T) {
	t.Parallel()
	type brokenKey struct{}
	for _, callers := range []int{1, 8} {
		srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Context().Value(brokenKey{}).(bool) {
				http.Error(w, "down", http.StatusServiceUnavailable)
				return
			}
			time.Sleep(time.Millisecond)
			WriteAnalysis(w, r)
		}))
		// As behind a TCP balancer, each connection stays with one of three backends.
		var connections atomic.Int32
		srv.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, brokenKey{}, connections.Add(1)%3 == 1)
		}
		srv.Start()
		t.Cleanup(srv.Close)
		failed := Crowd(t.Context(), NewClient(t, srv.URL, QuickRetries()), callers, 400/callers)
		assert.LessOrEqual(t, failed, 8, "from %d callers", callers)
	}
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

// withDeadPool returns a client with idle connections that have all died. New ones work.
func withDeadPool(t *testing.T, pooled int, silent bool) *fileverity.Client {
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
	return client
}

func TestTheFirstRetrySucceedsWhenThePoolHasDied(t *testing.T) {
	t.Parallel()
	for name, silent := range map[string]bool{"reset": false, "silent": true} {
		for method, body := range map[string]any{"POST": Photo, "GET": nil} {
			t.Run(name+" "+method, func(t *testing.T) {
				t.Parallel()
				_, err := withDeadPool(t, 16, silent).Do(t.Context(), method, "/analyses", body, nil,
					fileverity.WithRetrySchedule(time.Millisecond), fileverity.WithAttemptTimeout(time.Second))
				require.NoError(t, err)
			})
		}
	}
}

// Calls that share an HTTP/2 connection keep it from ever being idle, so closing idle connections cannot help them.
func TestCallsLeaveADeadHTTP2Connection(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		srv := httptest.NewTestServer(t, http.HandlerFunc(WriteAnalysis))
		srv.EnableHTTP2 = true
		inMemory := srv.Client().Transport.(*http.Transport)
		var dials atomic.Int32
		var dead atomic.Bool
		client := NewClient(t, "https://example.com", OnHTTP2(), CountingDials(&dials, func(conn net.Conn) net.Conn {
			if dead.Load() {
				return conn
			}
			return mortalConn{conn, &dead, true}
		}), Tuned(func(t *http.Transport) {
			t.Proxy = nil
			t.TLSClientConfig = inMemory.TLSClientConfig.Clone()
			t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := inMemory.DialTLSContext(ctx, network, address)
				return conn.(*tls.Conn).NetConn(), err // before its handshake, which the client makes itself
			}
		}))
		defer client.CloseIdleConnections()
		require.Zero(t, Crowd(t.Context(), client, 1, 1))

		dead.Store(true)
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { assert.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo))) })
			time.Sleep(20 * time.Second)
		}
		calls.Wait()
	})
}

func TestIdleConnectionsThatANATForgotCostOneCall(t *testing.T) {
	t.Parallel()
	const pooled = 40
	client := withDeadPool(t, pooled, true)
	time.Sleep(2 * time.Second)
	require.Equal(t, 1, Crowd(Timeout(t, 500*time.Millisecond), client, 1, 1))
	assert.Zero(t, Crowd(Timeout(t, 10*time.Second), client, 1, pooled))
}

func TestAnImpatientCallerLeavesABusyPoolAlone(t *testing.T) {
	t.Parallel()
	const pooled = 8
	var arrived sync.WaitGroup
	var dials atomic.Int32
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			<-r.Context().Done()
			return
		}
		arrived.Done()
		arrived.Wait()
		WriteAnalysis(w, r)
	}, CountingDials(&dials, nil))
	arrived.Add(pooled)
	require.Zero(t, Crowd(t.Context(), client, pooled, 1))

	require.Error(t, ErrorOf(client.GetAnalysis(Timeout(t, time.Second), "a")))
	arrived.Add(pooled - 1)
	require.Zero(t, Crowd(t.Context(), client, pooled-1, 1))
	assert.EqualValues(t, pooled, dials.Load())
}

// Not parallel, since its crowd would starve the other tests.
func TestSlowCallsLeaveRoomForOthers(t *testing.T) {
	const slow = 1200
	var arrived atomic.Int32
	full, done := make(chan struct{}), make(chan struct{})
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = io.Copy(io.Discard, r.Body)
			if arrived.Add(1) == slow {
				close(full)
			}
			<-done
		}
		WriteAnalysis(w, r)
	})
	ctx := Timeout(t, time.Minute)
	failed := make(chan int)
	go func() { failed <- Crowd(ctx, client, slow, 1) }()
	select {
	case <-full:
	case <-ctx.Done():
	}
	assert.NoError(t, ErrorOf(client.GetAnalysis(ctx, "a")))
	close(done)
	assert.Zero(t, <-failed)
}

// Not parallel, since its crowd would starve the other tests.
func TestACrowdOfQuickCallsSharesItsConnections(t *testing.T) {
	const callers = 10_000
	var dials atomic.Int32
	start := time.Now()
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(20 * time.Millisecond)
		WriteAnalysis(w, r)
	}, CountingDials(&dials, nil))
	require.Zero(t, Crowd(t.Context(), client, callers, 1))
	took, during := time.Since(start), dials.Load()
	t.Logf("%d connections in %s", during, took)
	assert.LessOrEqual(t, int64(during), 512+took.Milliseconds())

	time.Sleep(500 * time.Millisecond)
	assert.LessOrEqual(t, dials.Load(), during+50, "calls that were served open nothing afterwards")
}

func TestIdleHTTP2ConnectionsCanBeClosed(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	var dials atomic.Int32
	client := NewClient(t, srv.URL, Trusting(srv), OnHTTP2(), CountingDials(&dials, nil))
	require.Eventually(t, func() bool {
		client.CloseIdleConnections()
		return Crowd(t.Context(), client, 1, 1) == 0 && dials.Load() > 1
	}, 10*time.Second, 10*time.Millisecond)
}
