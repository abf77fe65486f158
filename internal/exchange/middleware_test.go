package exchange_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMiddlewareThatShortensALongTextProvesNothing(t *testing.T) {
	t.Parallel()
	shortening := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		const kept, end = 1000, `"}`
		req.Body = io.NopCloser(io.MultiReader(io.LimitReader(req.Body, kept), strings.NewReader(end)))
		req.ContentLength = int64(kept + len(end))
		return next.RoundTrip(req)
	})
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		srv.Inject(fvt.DropAfter(), fvt.BadGatewayAfter())
		for _, fault := range []string{"a lost answer", "a gateway's page"} {
			assertProof(t, fileverity.OutcomeUnknown, srv.Client(noRetries, shortening), detect(200_000), fault)
		}
		assert.NotEmpty(t, srv.Charges())
	})
}

func TestAHedgeThatMeetsAnAlertDoesNotClearTheOtherSend(t *testing.T) {
	t.Parallel()
	refusing := demandingServer(t, tls.VersionTLS12)
	srv := NewServer(t)
	srv.Inject(fvt.DropAfter())
	hedging := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		// The other send begins and ends while this one dials.
		slow := &http.Transport{TLSClientConfig: refusing.Client().Transport.(*http.Transport).TLSClientConfig}
		slow.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
			sendSeen(next, req)
			return net.Dial(network, address)
		}
		hedge, err := http.NewRequestWithContext(req.Context(), http.MethodGet, refusing.URL, nil)
		require.NoError(t, err)
		return slow.RoundTrip(hedge)
	})
	assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, noRetries, hedging), detect(10), "")
	assert.Len(t, srv.Charges(), 1)
}

func TestAnUploadThatIsGivenUpLeavesOtherHTTP2CallsAlone(t *testing.T) {
	t.Parallel()
	srv := NewServer(t, fvt.WithHTTP2())
	ctx, cancel := context.WithCancel(t.Context())
	reported, late := make(chan struct{}), make(chan error)
	client := srv.Client(noRetries, Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		if !strings.HasSuffix(req.URL.Path, "/files") {
			return next.RoundTrip(req)
		}
		cancel()
		<-reported // as a limiter that sleeps would
		resp, err := next.RoundTrip(req)
		late <- err
		return resp, err
	}))
	require.NoError(t, detect(10)(t.Context(), client))
	require.Error(t, ErrorOf(client.UploadFile(ctx, From(fileverity.FromPath(WriteFile(t, "a", RandomBytes(100_000)))))))

	srv.Inject(fvt.Slow(300 * time.Millisecond))
	other := make(chan error)
	go func() { other <- detect(10)(t.Context(), client) }()
	require.Eventually(t, func() bool { return len(srv.Requests()) == 2 }, 10*time.Second, time.Millisecond)
	close(reported)
	assert.Error(t, <-late)
	assert.NoError(t, <-other)
}

func TestMiddlewareCannotSendItsOwnCopyOfAnUnsentRequest(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		for _, body := range []any{nil, Photo} {
			reported, late := make(chan struct{}), make(chan error)
			waiting := &httptrace.ClientTrace{GetConn: func(string) { <-reported }}
			givingUp := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
				dump, err := httputil.DumpRequest(req, true) // which puts a copy in the place of the body
				require.NotEmpty(t, dump, err)
				httptrace.ContextClientTrace(req.Context()).GetConn("")
				detached := httptrace.WithClientTrace(context.WithoutCancel(req.Context()), waiting)
				go func() { late <- ErrorOf(next.RoundTrip(req.WithContext(detached))) }() //nolint:bodyclose // it fails
				return nil, errOpen
			})
			_, err := srv.Client(noRetries, givingUp).Do(t.Context(), http.MethodPost, "/analyses", body, nil)
			assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome, body)
			close(reported)
			assert.Error(t, <-late, body)
			if body == nil { // its headers are the whole request
				assert.Never(t, func() bool { return len(srv.Requests()) > 0 }, 200*time.Millisecond, 10*time.Millisecond)
			}
		}
		assert.Empty(t, srv.Runs())
	})
}
