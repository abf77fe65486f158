package transport_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/internal/transport"
)

func TestItOffersOnlyWhatItSpeaks(t *testing.T) {
	srv := httptest.NewUnstartedServer(http.NotFoundHandler())
	srv.EnableHTTP2 = true
	srv.StartTLS()
	defer srv.Close()
	for want, asksForHTTP2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2.0": true} {
		tuned := transport.New()
		tuned.TLSClientConfig, tuned.ForceAttemptHTTP2 = srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone(), asksForHTTP2
		transport.Finish(tuned)
		resp, err := (&http.Client{Transport: tuned}).Get(srv.URL)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, want, resp.Proto)
	}
}
