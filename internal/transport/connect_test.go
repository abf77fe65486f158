package transport_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strconv"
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

// passing is middleware that only passes each request on.
var passing = Intercept(http.RoundTripper.RoundTrip)

func newHTTP2Server(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	srv := httptest.NewUnstartedServer(handler)
	srv.EnableHTTP2, srv.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

// A TLS configuration that is taken from another transport offers HTTP/2.
func TestItOffersOnlyWhatItSpeaks(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", r.Proto)
		WriteAnalysis(w, r)
	})
	config := trustIn(srv)
	config.NextProtos = []string{"h2", "http/1.1"}
	given := fileverity.WithTLSConfig(config)
	set := Tuned(func(t *http.Transport) { t.TLSClientConfig = config })

	for _, tc := range []struct {
		want    string
		options []fileverity.Option
	}{
		{"HTTP/1.1", []fileverity.Option{given}},
		{"HTTP/1.1", []fileverity.Option{set}},
		{"HTTP/2.0", []fileverity.Option{given, OnHTTP2()}},
		{"HTTP/2.0", []fileverity.Option{given, passing, OnHTTP2()}},
	} {
		analysis, err := NewClient(t, srv.URL, tc.options...).CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())
		require.NoError(t, err)
		assert.Equal(t, tc.want, analysis.Response.RequestID)
	}
	assert.Equal(t, []string{"h2", "http/1.1"}, config.NextProtos, "the user's configuration is left alone")
}

func TestTLSSettingsReachAGivenTransport(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	given := &http.Transport{}
	client := NewClient(t, srv.URL, fileverity.WithHTTPClient(&http.Client{Transport: given}), Trusting(srv))
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))

	client = NewClient(t, srv.URL, fileverity.WithHTTPClient(&http.Client{Transport: given}))
	require.ErrorContains(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)), "certificate", "the user's transport is left alone")

	_, err := fileverity.NewClient(fileverity.WithAPIKey(SecretKey), Trusting(srv),
		fileverity.WithHTTPClient(&http.Client{Transport: httpmock.NewMockTransport()}))
	RequireRefused(t, err, "set TLS on that transport")
}

func TestALaterChangeToTLSSettingsDoesNotReachTheClient(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	for _, given := range []http.RoundTripper{nil, &http.Transport{}} {
		config := &tls.Config{}
		client := NewClient(t, srv.URL, fileverity.WithTLSConfig(config), fileverity.WithHTTPClient(&http.Client{Transport: given}))
		config.InsecureSkipVerify = true
		assert.ErrorContains(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)), "certificate")
	}
}

func TestNoAttemptSeesWhatWasAddedToTheLast(t *testing.T) {
	t.Parallel()
	adding := RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		req.Header.Add("Cookie", "a=1")
		return http.DefaultTransport.RoundTrip(req)
	})
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	for name, option := range map[string]fileverity.Option{
		"middleware":  fileverity.WithMiddleware(func(http.RoundTripper) http.RoundTripper { return adding }),
		"a transport": fileverity.WithHTTPClient(&http.Client{Transport: adding}),
		"a jar":       fileverity.WithHTTPClient(&http.Client{Jar: jar}),
	} {
		client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Set-Cookie", "a=1")
			w.Header().Set("X-Request-Id", strconv.Itoa(len(r.Cookies())))
			w.WriteHeader(http.StatusServiceUnavailable)
		}, option)
		failure := FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
		assert.Equal(t, 4, failure.Attempts, name)
		assert.Equal(t, "1", failure.RequestID, name)
	}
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
