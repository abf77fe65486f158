package transport_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// The tests that replace http.DefaultTransport are not parallel.

func TestAReplacedDefaultTransportIsUsed(t *testing.T) {
	srv := NewServer(t)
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

func TestAMockIsUsedWithHTTP2TurnedOn(t *testing.T) {
	srv := newHTTP2Server(t, func(http.ResponseWriter, *http.Request) { t.Error("the mock was bypassed") })
	httpmock.Activate(t)
	httpmock.RegisterNoResponder(Created())
	for name, option := range map[string]fileverity.Option{
		"ForceAttemptHTTP2": OnHTTP2(),
		"Protocols": Tuned(func(t *http.Transport) {
			t.Protocols = new(http.Protocols)
			t.Protocols.SetHTTP2(true)
		}),
		"already set up": Tuned(func(t *http.Transport) {
			t.ForceAttemptHTTP2 = true
			t.Clone()
		}),
		"by middleware that also wraps": fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
			next.(*http.Transport).ForceAttemptHTTP2 = true
			return RoundTripFunc(next.RoundTrip)
		}),
	} {
		assert.NoError(t, ErrorOf(NewClient(t, srv.URL, option).CreateAnalysis(t.Context(), Photo)), name)
	}
}

func TestTLSSettingsHoldWhenATracerWrapsTheDefaultTransport(t *testing.T) {
	var requests atomic.Int32
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		WriteAnalysis(w, r)
	})
	original := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = original })
	http.DefaultTransport = RoundTripFunc(srv.Client().Transport.RoundTrip) // it accepts the certificate

	pinned := srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	pinned.VerifyConnection = func(tls.ConnectionState) error { return errors.New("not the pinned certificate") }
	dialPinned := func(network, address string) (net.Conn, error) { return tls.Dial(network, address, pinned) }
	for name, options := range map[string][]fileverity.Option{
		"WithTLSConfig":           {fileverity.WithTLSConfig(pinned)},
		"on HTTP/2":               {fileverity.WithTLSConfig(pinned), OnHTTP2()},
		"only the system's roots": {fileverity.WithTLSConfig(&tls.Config{})},
		"TLSClientConfig":         {Tuned(func(t *http.Transport) { t.TLSClientConfig = pinned })},
		"DialTLS":                 {Tuned(func(t *http.Transport) { t.DialTLS = dialPinned })}, //nolint:staticcheck // still in use
		"DialTLSContext": {Tuned(func(t *http.Transport) {
			t.DialTLSContext = (&tls.Dialer{Config: pinned}).DialContext
		})},
	} {
		_, err := NewClient(t, srv.URL, options...).CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())
		assert.ErrorContains(t, err, "certificate", name)
	}
	assert.Zero(t, requests.Load(), "the server got the API key")

	require.NoError(t, ErrorOf(NewClient(t, srv.URL).CreateAnalysis(t.Context(), Photo)), "with no settings, the tracer is used")
}

type writeCounter struct {
	net.Conn
	writes *atomic.Int32
}

func (c writeCounter) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestASmallBodyGoesOutWithItsHeaders(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	var dials, writes atomic.Int32
	counting := CountingDials(&dials, func(conn net.Conn) net.Conn { return writeCounter{conn, &writes} })
	derived, err := NewClient(t, srv.URL, counting).With(passing)
	require.NoError(t, err)
	for name, client := range map[string]*fileverity.Client{
		"no middleware":         NewClient(t, srv.URL, counting),
		"middleware":            NewClient(t, srv.URL, passing, counting),
		"middleware from With":  derived,
		"a transport passed in": srv.Client(counting),
	} {
		require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)), name)
		assert.EqualValues(t, 1, writes.Swap(0), name)
	}
}

func TestMiddlewareMayReplaceASmallBody(t *testing.T) {
	t.Parallel()
	const other = `{"model":"other","file":"file_9"}`
	client := NewClient(t, NewServer(t).URL, Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Body = io.NopCloser(strings.NewReader(other))
		req.ContentLength = int64(len(other))
		return next.RoundTrip(req)
	}))
	analysis, err := client.CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	assert.Equal(t, "file_9", analysis.File)
}
