package exchange_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

type (
	middleware = func(next http.RoundTripper, req *http.Request) (*http.Response, error)
	call       = func(context.Context, *fileverity.Client, ...fileverity.CallOption) error
)

var (
	errOpen    = errors.New("the circuit is open")
	errRefused = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	noRetries  = fileverity.WithRetrySchedule()
)

func detect(size int) call {
	return func(ctx context.Context, c *fileverity.Client, opts ...fileverity.CallOption) error {
		return ErrorOf(c.DetectText(ctx, fileverity.DetectTextParams{Text: strings.Repeat("x", size)}, opts...))
	}
}

func upload(size int) call {
	return func(ctx context.Context, c *fileverity.Client, opts ...fileverity.CallOption) error {
		return ErrorOf(c.UploadFile(ctx, From(fileverity.FromBytes("a", make([]byte, size))), opts...))
	}
}

// calls has one of each kind of body.
var calls = map[string]call{"a short text": detect(10), "a long text": detect(200_000), "an upload": upload(10)}

// assertProof makes a call under an intent, and checks its outcome and that the journal agrees.
func assertProof(t *testing.T, want fileverity.Outcome, client *fileverity.Client, do call, name string) fileverity.Error {
	t.Helper()
	client, err := client.With(fileverity.WithJournal(fvt.NewJournal()))
	require.NoError(t, err)
	failure := FailureOf(t, do(t.Context(), client, Claim42))
	assert.Equal(t, want, failure.Outcome, "%s: %v", name, failure)
	doubts := 0
	for _, err := range client.IntentsInDoubt(t.Context()) {
		require.NoError(t, err)
		doubts++
	}
	assert.Equal(t, want != fileverity.OutcomeNotRun, doubts > 0, "%s: in doubt", name)
	return *failure
}

func TestMiddlewareThatRefusesARequestLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	mocked := fileverity.WithHTTPClient(&http.Client{Transport: httpmock.NewMockTransport()})
	for how, refuse := range map[string]middleware{
		"an error": func(http.RoundTripper, *http.Request) (*http.Response, error) { return nil, errOpen },
		"a 503":    func(_ http.RoundTripper, req *http.Request) (*http.Response, error) { return Answer(503, "open")(req) },
		"after closing the body and dumping the headers": func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			headers := req.Clone(req.Context())
			headers.Body, headers.ContentLength = nil, 0
			return nil, errors.Join(errOpen, req.Body.Close(), ErrorOf(httputil.DumpRequestOut(headers, false)))
		},
	} {
		derived, err := NewClient(t, srv.URL, QuickRetries()).With(Intercept(refuse))
		require.NoError(t, err)
		for over, client := range map[string]*fileverity.Client{
			"the client's transport": NewClient(t, srv.URL, QuickRetries(), Intercept(refuse)),
			"a given transport":      srv.Client(Intercept(refuse)),
			"a mock":                 NewClient(t, srv.URL, QuickRetries(), Intercept(refuse), mocked),
			"another client":         derived,
		} {
			for kind, do := range calls {
				assertProof(t, fileverity.OutcomeNotRun, client, do, fmt.Sprintf("%s, over %s, for %s", how, over, kind))
			}
		}
	}
	assert.Empty(t, srv.Requests())
}

// sendUnseen sends req by a way that the attempt's trace does not see, and drops the answer.
func sendUnseen(req *http.Request) error {
	resp, err := http.DefaultTransport.RoundTrip(req.WithContext(context.Background()))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// sendSeen passes req on, and drops the answer.
func sendSeen(next http.RoundTripper, req *http.Request) {
	if resp, err := next.RoundTrip(req); err == nil {
		_ = resp.Body.Close()
	}
}

func TestMiddlewareThatMayHaveSentARequestProvesNothing(t *testing.T) {
	t.Parallel()
	nowhere := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errRefused }}
	for how, send := range map[string]middleware{
		"passes it on": func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			sendSeen(next, req)
			return Answer(503, "open")(req)
		},
		"sends it by its own way": func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			return nil, errors.Join(errOpen, sendUnseen(req))
		},
		"sends a body from GetBody": func(_ http.RoundTripper, req *http.Request) (_ *http.Response, err error) {
			req.Body, err = req.GetBody()
			return nil, errors.Join(errOpen, err, sendUnseen(req))
		},
		"then fails to reach something else": func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			return nil, errors.Join(errRefused, sendUnseen(req))
		},
		"tries again after an answer, and gets no connection": func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			sendSeen(next, req)
			return nowhere.RoundTrip(req)
		},
	} {
		for kind, do := range calls {
			srv := NewServer(t)
			assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, noRetries, Intercept(send)), do, how+", for "+kind)
			assert.Len(t, srv.Runs(), 1, "%s, for %s", how, kind)
		}
	}
}

func TestMiddlewareThatSendsABodyOfItsOwnProvesNothing(t *testing.T) {
	t.Parallel()
	const own = `{"text":"another"}`
	srv := NewServer(t)
	client := NewClient(t, srv.URL, noRetries, Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Body, req.ContentLength = io.NopCloser(strings.NewReader(own)), int64(len(own))
		sendSeen(next, req)
		return nil, errOpen
	}))
	assertProof(t, fileverity.OutcomeUnknown, client, detect(10), "")
	assert.Len(t, srv.Charges(), 1)
}

func TestARequestWithNoBodyCanBeSentUnseen(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := NewClient(t, srv.URL, noRetries, Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		return nil, errors.Join(errOpen, sendUnseen(req))
	}))
	assert.Equal(t, fileverity.OutcomeUnknown, FailureOf(t, ErrorOf(client.CancelAnalysis(t.Context(), "a"))).Outcome)
	assert.Len(t, srv.Requests(), 1)
}

func TestARequestThatWasReportedAsUnsentCannotBeSentLater(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	for kind, do := range calls {
		var kept *http.Request
		client := NewClient(t, srv.URL, noRetries, Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			kept = req
			return nil, errOpen
		}))
		assertProof(t, fileverity.OutcomeNotRun, client, do, kind)
		assert.Error(t, sendUnseen(kept), kind)
		if body, err := kept.GetBody(); err == nil {
			assert.Error(t, ErrorOf(io.ReadAll(body)), kind)
		}
	}
	assert.Empty(t, srv.Runs())
}

func TestADialThatOutlivesItsAttemptSendsNothing(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	dialing, reported, late := make(chan struct{}), make(chan struct{}), make(chan error)
	var dials atomic.Int32
	slowDial := CountingDials(&dials, func(conn net.Conn) net.Conn {
		close(dialing)
		<-reported
		return conn
	})
	givingUp := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		go func() { late <- ErrorOf(next.RoundTrip(req.WithContext(context.WithoutCancel(req.Context())))) }() //nolint:bodyclose // it fails
		<-dialing
		return nil, errOpen
	})
	assertProof(t, fileverity.OutcomeNotRun, NewClient(t, srv.URL, noRetries, givingUp, slowDial), detect(10), "")
	close(reported)
	assert.Error(t, <-late)
	assert.Empty(t, srv.Requests())
}

// Not parallel, since it replaces http.DefaultTransport.
func TestAMockThatPlaysALostAnswerProvesNothing(t *testing.T) {
	const url = "https://fileverity.invalid"
	passing := Intercept(http.RoundTripper.RoundTrip)
	httpmock.Activate(t)
	given := fileverity.WithHTTPClient(&http.Client{Transport: httpmock.DefaultTransport})
	for _, lost := range []httpmock.Responder{httpmock.NewErrorResponder(io.ErrUnexpectedEOF), Answer(502, "Bad Gateway")} {
		httpmock.RegisterNoResponder(lost)
		for where, client := range map[string]*fileverity.Client{
			"as the default":                   NewClient(t, url, noRetries),
			"as the default, under middleware": NewClient(t, url, noRetries, passing),
			"given":                            NewClient(t, url, noRetries, given),
			"given, under middleware":          NewClient(t, url, noRetries, given, passing),
		} {
			for kind, do := range calls {
				assertProof(t, fileverity.OutcomeUnknown, client, do, where+", for "+kind)
			}
		}
	}
}

func TestAMockCanPlayAFailureToConnect(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		err     error
		outcome fileverity.Outcome
		retried bool
	}{
		{&net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH}, fileverity.OutcomeNotRun, true},
		{&net.DNSError{}, fileverity.OutcomeNotRun, true},
		{syscall.ECONNREFUSED, fileverity.OutcomeNotRun, true},
		{&tls.CertificateVerificationError{Err: io.EOF}, fileverity.OutcomeNotRun, false},
		{x509.UnknownAuthorityError{}, fileverity.OutcomeNotRun, false},
		{x509.HostnameError{Certificate: &x509.Certificate{}}, fileverity.OutcomeNotRun, false},
		{x509.CertificateInvalidError{}, fileverity.OutcomeNotRun, false},
		{alert(20), fileverity.OutcomeUnknown, true}, // bad_record_mac
		{&net.OpError{Op: "local error", Err: tls.AlertError(42)}, fileverity.OutcomeUnknown, true},
		{&net.OpError{Op: "read", Err: syscall.ECONNRESET}, fileverity.OutcomeUnknown, true},
	} {
		mock := NewMock(t, Answers(httpmock.NewErrorResponder(tc.err)), noRetries)
		failure := assertProof(t, tc.outcome, mock.Client, detect(10), tc.err.Error())
		assert.Equal(t, tc.retried, failure.Retryable(), tc.err)
	}
}

func TestEveryAlertAboutACertificateIsFinal(t *testing.T) {
	t.Parallel()
	for _, number := range []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 116} {
		mock := NewMock(t, Answers(httpmock.NewErrorResponder(alert(number))), QuickRetries())
		assert.Equal(t, 1, assertProof(t, fileverity.OutcomeNotRun, mock.Client, detect(10), number.Error()).Attempts)
	}
}

func alert(number tls.AlertError) error { return &net.OpError{Op: "remote error", Err: number} }

// demandingServer refuses every client, since it trusts no authority.
func demandingServer(t *testing.T, version uint16) *httptest.Server {
	srv := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request got through") }))
	srv.TLS = &tls.Config{MaxVersion: version, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	srv.Config.ErrorLog = log.New(io.Discard, "", 0)
	srv.EnableHTTP2 = true
	srv.StartTLS()
	t.Cleanup(srv.Close)
	return srv
}

func TestARefusedClientCertificateIsTriedOnce(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		srv := demandingServer(t, version)
		for which, certificates := range map[string][]tls.Certificate{"no certificate": nil, "an unknown one": srv.TLS.Certificates} {
			config := srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
			config.Certificates = certificates
			for i, do := range []call{detect(10), detect(30_000), detect(200_000), upload(10), upload(4 << 20)} {
				name := fmt.Sprintf("%s, %s, call %d", tls.VersionName(version), which, i)
				client := NewClient(t, srv.URL, QuickRetries(), fileverity.WithTLSConfig(config))
				failure := assertProof(t, fileverity.OutcomeNotRun, client, do, name)
				assert.Equal(t, 1, failure.Attempts, name)
				assert.False(t, failure.Retryable(), name)
				assert.ErrorContains(t, &failure, "remote error: tls:", name)
			}
		}
	}
}

// After the first refusal, net/http asks for a connection twice, since it first finds the dead one. That must not hide the alert.
// On a busy machine, HTTP/2 may close a connection before it has read the alert. The call then has no proof, which is safe.
func TestLaterCallsOverHTTP2LearnOfARefusedCertificate(t *testing.T) {
	t.Parallel()
	srv := demandingServer(t, tls.VersionTLS13)
	client := NewClient(t, srv.URL, Trusting(srv), OnHTTP2(), QuickRetries())
	const calls = 30
	proven := 0
	for range calls {
		proven += Count(FailureOf(t, detect(10)(t.Context(), client)).Outcome == fileverity.OutcomeNotRun)
	}
	assert.Greater(t, proven, calls/2)
}

func TestADumpOfTheRequestDoesNotHideARefusedCertificate(t *testing.T) {
	t.Parallel()
	srv := demandingServer(t, tls.VersionTLS13)
	dumping := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		require.NoError(t, ErrorOf(httputil.DumpRequestOut(req, true)))
		return next.RoundTrip(req)
	})
	assertProof(t, fileverity.OutcomeNotRun, NewClient(t, srv.URL, Trusting(srv), dumping), detect(10), "")
}

func TestAFailureOverTLSKeepsItsOwnReason(t *testing.T) {
	t.Parallel()
	srv := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = Hijack(w, "nonsense\r\n\r\n").Close()
	}))
	defer srv.Close()
	failure := assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, Trusting(srv), noRetries), detect(10), "")
	assert.ErrorContains(t, &failure, "malformed HTTP response")
}

func TestAnAlertDoesNotClearAnEarlierSend(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		refusing := demandingServer(t, version)
		srv := NewServer(t)
		srv.Inject(fvt.DropAfter())
		failingOver := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			sendSeen(next, req)
			other, err := http.NewRequestWithContext(req.Context(), http.MethodGet, refusing.URL, nil)
			require.NoError(t, err)
			return refusing.Client().Transport.RoundTrip(other)
		})
		assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, noRetries, failingOver), detect(10), tls.VersionName(version))
		assert.Len(t, srv.Charges(), 1)
	}

	srv := NewServer(t)
	afterAnAnswer := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		sendSeen(next, req)
		return nil, alert(42)
	})
	assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, noRetries, afterAnAnswer), detect(10), "after an answer")

	srv.Inject(fvt.DropAfter())
	beforeTheSecondSend := Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		sendSeen(next, req)
		second, _ := net.Pipe()
		httptrace.ContextClientTrace(req.Context()).GotConn(httptrace.GotConnInfo{Conn: second})
		return nil, alert(42)
	})
	assertProof(t, fileverity.OutcomeUnknown, NewClient(t, srv.URL, noRetries, beforeTheSecondSend), detect(10), "on a second connection")
}
