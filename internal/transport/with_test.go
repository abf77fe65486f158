package transport_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func refuseAnyCertificate(tls.ConnectionState) error { return errors.New("not the pinned certificate") }

func trustIn(srv *httptest.Server) *tls.Config {
	return &tls.Config{RootCAs: srv.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
}

// The pool has connections that the new settings never saw, and a tracer would take the request past them.
func TestWithRefusesMiddlewareThatChangesTheSharedTLSSettings(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	pinned := &tls.Config{VerifyConnection: refuseAnyCertificate}
	for how, change := range map[string]func(*http.Transport){
		"another configuration": func(t *http.Transport) { t.TLSClientConfig = pinned },
		"a dialer":              func(t *http.Transport) { t.DialTLSContext = (&tls.Dialer{Config: pinned}).DialContext },
		"in place":              func(t *http.Transport) { t.TLSClientConfig.VerifyConnection = refuseAnyCertificate },
	} {
		for _, http2 := range []bool{false, true} {
			client := NewClient(t, srv.URL, Trusting(srv), Tuned(func(t *http.Transport) { t.ForceAttemptHTTP2 = http2 }))
			_, err := client.With(Tuned(change))
			assert.ErrorContains(t, err, "set TLS in NewClient", how)
			assert.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())), how)
		}
	}
}

func TestMiddlewareFromWithMayUseACopyOfAnHTTP2Transport(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, 2, r.ProtoMajor)
		WriteAnalysis(w, r)
	})
	client, err := NewClient(t, srv.URL, Trusting(srv), OnHTTP2()).With(fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		return next.(*http.Transport).Clone()
	}))
	require.NoError(t, err)
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
}

func TestTLSSettingsThatAGivenTransportWouldIgnoreAreRefused(t *testing.T) {
	t.Parallel()
	given := &http.Transport{DialTLSContext: new(tls.Dialer).DialContext}
	_, err := fileverity.NewClient(fileverity.WithAPIKey(SecretKey), fileverity.WithHTTPClient(&http.Client{Transport: given}),
		fileverity.WithTLSConfig(&tls.Config{VerifyConnection: refuseAnyCertificate}))
	RequireRefused(t, err, "set TLS on that transport")
}

func TestAGivenTransportOffersOnlyWhatItSpeaks(t *testing.T) {
	t.Parallel()
	srv := newHTTP2Server(t, WriteAnalysis)
	config := trustIn(srv)
	config.NextProtos = []string{"h2", "http/1.1"}
	given := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{}}}
	client := NewClient(t, srv.URL, fileverity.WithHTTPClient(given), fileverity.WithTLSConfig(config))
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())))
}
