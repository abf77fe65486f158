package fileverity_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/cookiejar"
	"net/http/httputil"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

func TestNewClientReadsTheEnvironment(t *testing.T) {
	RequireRefused(t, ErrorOf(fileverity.NewClient()), "set FILEVERITY_API_KEY")

	t.Setenv("FILEVERITY_API_KEY", " fv_test_abc\r\n")
	client, err := fileverity.NewClient()
	require.NoError(t, err)
	assert.Equal(t, "https://api.fileverity.com/v1", client.BaseURL())
	assert.True(t, client.TestMode())

	srv := NewServer(t)
	t.Setenv("FILEVERITY_BASE_URL", srv.URL+"/\n")
	client, err = fileverity.NewClient(fileverity.WithAPIKey(SecretKey))
	require.NoError(t, err)
	assert.False(t, client.TestMode())
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
	assert.Len(t, srv.Charges(), 1)

	RequireRefused(t, ErrorOf(fileverity.NewClient(fileverity.WithAPIKey(""))), "missing")
	RequireRefused(t, ErrorOf(fileverity.NewClient(fileverity.WithBaseURL(""))), "base URL")
}

func TestNewClientRefusesBadOptions(t *testing.T) {
	t.Parallel()
	for hint, opts := range map[string][]fileverity.Option{
		"starts with fv_live_": {fileverity.WithAPIKey("sk-other"), fileverity.WithAPIKey(`"` + SecretKey + `"`), fileverity.WithAPIKey("fv_live_")},
		"line break":           {fileverity.WithAPIKey(SecretKey + "\nX: y"), fileverity.WithAPIKey(SecretKey + " é")},
		"use https":            {fileverity.WithBaseURL("http://fileverity.invalid"), fileverity.WithBaseURL("http://localhost.invalid")},
		"absolute URL":         {fileverity.WithBaseURL("fileverity.invalid/v1"), fileverity.WithBaseURL("ftp://localhost"), fileverity.WithBaseURL(SecretKey)},
		"a user, a query":      {fileverity.WithBaseURL("https://u:" + SecretKey + "@localhost"), fileverity.WithBaseURL("https://localhost/?")},
		"nil": {
			nil, fileverity.WithHTTPClient(nil), fileverity.WithLogger(nil), fileverity.WithMiddleware(nil), fileverity.WithAttemptHook(nil),
			fileverity.WithJournal(nil), fileverity.WithTLSConfig(nil),
			fileverity.WithMiddleware(func(http.RoundTripper) http.RoundTripper { return nil }),
		},
		"the client sets": {fileverity.WithHeader("authorization", SecretKey), fileverity.WithHeader("Idempotency-Key", "k"), fileverity.WithHeader("Content-Length", "1")},
		"a line break":    {fileverity.WithHeader("X-A", SecretKey+"\r\nX-B: c"), fileverity.WithHeader("X-A", "a\n"), fileverity.WithHeader("X-A", "\x00")},
		"header's name":   {fileverity.WithHeader("", "a"), fileverity.WithHeader("X-A: "+SecretKey, "a"), fileverity.WithHeader("X\n", "a")},
		"negative":        {fileverity.WithRetrySchedule(1, -1), fileverity.WithMaxRetryAfter(-1)},
		"out of range":    {fileverity.WithJitter(-0.1), fileverity.WithJitter(math.NaN()), fileverity.WithPollInterval(2, 1)},
		"not positive":    {fileverity.WithAttemptTimeout(0), fileverity.WithMaxResponseBytes(0), fileverity.WithMaxSpoolBytes(0)},
		"also listed":     {fileverity.WithExtraStatuses([]string{"x"}, []string{"x"})},
	} {
		for _, opt := range opts {
			_, err := fileverity.NewClient(fileverity.WithAPIKey(SecretKey), opt)
			RequireRefused(t, err, hint)
			assert.NotContains(t, err.Error(), SecretKey)
		}
	}
	for _, loopback := range []string{"http://localhost:1", "http://LOCALHOST", "http://127.0.0.2:1/v1", "http://[::1]:1"} {
		assert.NoError(t, ErrorOf(fileverity.NewClient(fileverity.WithAPIKey(SecretKey), fileverity.WithBaseURL(loopback))))
	}
}

func TestOptionsFitOnlyWhereTheyApply(t *testing.T) {
	t.Parallel()
	assert.False(t, reflect.TypeOf(fileverity.WithIdempotencyKey).Out(0).Implements(reflect.TypeFor[fileverity.Option]()))
	assert.False(t, reflect.TypeOf(fileverity.WithKeyFirstUsed).Out(0).Implements(reflect.TypeFor[fileverity.Option]()))
	assert.False(t, reflect.TypeOf(fileverity.WithAPIKey).Out(0).Implements(reflect.TypeFor[fileverity.CallOption]()))

	srv := NewServer(t)
	client := srv.Client()
	srv.Inject(fvt.Status(500), fvt.Status(500))
	require.ErrorIs(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithRetrySchedule())), fileverity.ErrInternal)
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)), "a call's option does not stay with the client")
}

func TestBadInputSendsNothing(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client, ctx := srv.Client(), t.Context()
	withExtra := func(extra map[string]any) error {
		return ErrorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "x", Extra: extra}))
	}
	type note struct{ Lines []string }
	cycle := map[string]any{}
	cycle["self"] = cycle

	for hint, errs := range map[string][]error{
		"Model is empty":          {ErrorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{File: "f"}))},
		"File is empty":           {ErrorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m"}))},
		"Text is empty":           {ErrorOf(client.DetectText(ctx, fileverity.DetectTextParams{}))},
		"Text is not valid UTF-8": {ErrorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "caf\xe9"}))},
		"collides with Text":      {withExtra(map[string]any{"text": 1}), withExtra(map[string]any{"TEXT": 1})},
		"Extra cannot be sent":    {withExtra(map[string]any{"a": math.Inf(1)}), withExtra(cycle)},
		"Extra is not valid UTF-8": {
			withExtra(map[string]any{"a": "\xff"}), withExtra(map[string]any{"\xff": 1}),
			withExtra(map[string]any{"a": &note{[]string{"\xff"}}}), withExtra(map[string]any{"a": json.RawMessage("\"\xff\"")}),
			withExtra(map[string]any{"a": &ring{Text: "\xff"}}), withExtra(map[string]any{"a": appended{"\xff"}}),
		},
		"id is empty":   {ErrorOf(client.GetAnalysis(ctx, "")), ErrorOf(client.CancelAnalysis(ctx, "")), ErrorOf(client.WaitForAnalysis(ctx, ""))},
		"would change":  {ErrorOf(client.GetAnalysis(ctx, "..")), ErrorOf(client.GetAnalysis(ctx, "a/cancel")), ErrorOf(client.CancelAnalysis(ctx, "a?b"))},
		"a line end":    {ErrorOf(client.GetAnalysis(ctx, "analysis_1\n"))},
		"ctx is nil":    {ErrorOf(client.GetAnalysis(nil, "a"))}, //nolint:staticcheck // the mistake under test
		"option is nil": {ErrorOf(client.GetAnalysis(ctx, "a", nil))},
		"method":        {ErrorOf(client.Do(ctx, "", "/x", nil, nil)), ErrorOf(client.Do(ctx, "GET /", "/x", nil, nil))},
		"pointer":       {ErrorOf(client.Do(ctx, "POST", "/analyses", nil, map[string]any{}))},
		"in is not":     {ErrorOf(client.Do(ctx, "POST", "/analyses", map[string]string{"a": "\xff"}, nil))},
		"url.Values":    {ErrorOf(client.Do(ctx, "GET", "/x?q=a b", nil, nil))},
	} {
		for _, err := range errs {
			RequireRefused(t, err, hint)
		}
	}
	for _, path := range []string{"", srv.URL + "/files", "//localhost/x", "/../x", "a/%2e%2E/%2e%2e/x", "/a%2F..%2F..", "/..;/x", `/..\x`, "/x#y", "/%zz", "/x\n"} {
		RequireRefused(t, ErrorOf(client.Do(ctx, "GET", path, nil, nil)), "below the base URL")
	}
	assert.Empty(t, srv.Requests())
}

// ring is encoded as its text, so the encoder never follows Next.
type ring struct {
	Text string
	Next *ring
}

func (r *ring) MarshalText() ([]byte, error) { return []byte(r.Text), nil }

func TestACycleThatTheEncoderDoesNotFollowIsSent(t *testing.T) {
	t.Parallel()
	type Hidden struct{ Self any }
	type outer struct {
		Hidden `json:"-"`
		Text   string
	}
	marshaler, embedding := &ring{Text: "\ufffd"}, &outer{Text: "\ufffd"}
	marshaler.Next, embedding.Self = marshaler, embedding
	srv := NewServer(t)
	require.NoError(t, ErrorOf(srv.Client().DetectText(t.Context(), fileverity.DetectTextParams{Text: "x", Extra: map[string]any{"a": marshaler, "b": embedding}})))
	assert.JSONEq(t, `{"text":"x","a":"\ufffd","b":{"Text":"\ufffd"}}`, string(LastRequest(srv).Body))
}

func TestAnIDStaysOneSegment(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	for _, id := range []string{"phân tích", "a%2Fb", "100%", "{id}"} {
		assert.Equal(t, 404, FailureOf(t, ErrorOf(srv.Client().CancelAnalysis(t.Context(), id))).StatusCode)
		assert.Equal(t, "/analyses/"+id+"/cancel", LastRequest(srv).Path)
		assert.Equal(t, "/analyses/{id}/cancel", LastRequest(srv).Route)
	}
}

func TestDo(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client()
	srv.Inject(fvt.DropAfter())
	var out struct{ ID string }
	resp, err := client.Do(t.Context(), "post", "analyses?mode=a%20b", map[string]string{"model": "m", "file": "f"}, &out)
	require.NoError(t, err)
	assert.True(t, resp.Replayed)
	assert.Equal(t, []fvt.Run{{Route: "/analyses", IdempotencyKey: resp.IdempotencyKey, ID: out.ID}}, srv.Charges())

	srv.Inject(fvt.Status(503))
	resp, err = client.Do(t.Context(), "GET", "/analyses/"+out.ID, nil, nil, fileverity.WithIdempotencyKey("unused"))
	require.NoError(t, err)
	assert.Equal(t, 2, resp.Attempts)
	assert.Empty(t, LastRequest(srv).IdempotencyKey)

	srv.Inject(fvt.Status(503))
	_, err = client.Do(t.Context(), "DELETE", "/files/x", nil, nil)
	assert.Equal(t, 1, FailureOf(t, err).Attempts)
	assert.ErrorContains(t, err, "has no idempotency key")

	srv.Inject(fvt.Respond(204, ""), fvt.Respond(200, "<html>"), fvt.Respond(200, `{"ID":7}`))
	require.NoError(t, ErrorOf(client.Do(t.Context(), "DELETE", "/files/x", nil, nil)))
	require.ErrorIs(t, ErrorOf(client.Do(t.Context(), "GET", "/x", nil, nil, fileverity.WithRetrySchedule())), fileverity.ErrUnexpectedResponse)
	require.ErrorIs(t, ErrorOf(client.Do(t.Context(), "GET", "/x", nil, &out)), fileverity.ErrUnexpectedResponse)
}

func TestWhatGoesOnTheWire(t *testing.T) {
	t.Parallel()
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	var seen []string
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, strings.Join([]string{r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("Content-Length"), r.Header.Get("Cookie")}, "|"))
		http.SetCookie(w, &http.Cookie{Name: "node", Value: "7", Path: "/"})
		_, _ = w.Write([]byte(AnalysisJSON))
	}, fileverity.WithHTTPClient(&http.Client{Jar: jar, Timeout: time.Minute}))
	require.NoError(t, ErrorOf(client.CancelAnalysis(t.Context(), "a")))
	require.NoError(t, ErrorOf(client.Do(t.Context(), "GET", "/a%2Fb?q=%C3%A9", nil, nil)))
	assert.Equal(t, []string{"/analyses/a/cancel|Bearer " + SecretKey + "|0|", "/a%2Fb?q=%C3%A9|Bearer " + SecretKey + "||node=7"}, seen)
}

func TestPlainHTTPElsewhereIsForTheTestServersKeyAlone(t *testing.T) {
	t.Parallel()
	client, err := fileverity.NewClient(fileverity.WithAPIKey(fvt.APIKey), fileverity.WithBaseURL("http://fileverity.invalid:8080/v1"))
	require.NoError(t, err)
	for _, key := range []string{SecretKey, "fv_test_mine", fvt.APIKey + "2"} {
		RequireRefused(t, ErrorOf(client.With(fileverity.WithAPIKey(key))), "use https")
	}
}

func TestHeadersOfAClientAndOfACall(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client(fileverity.WithHeader("x-tenant", "công ty"), fileverity.WithHeader("User-Agent", "claims/2"))
	srv.Inject(fvt.Status(503))
	require.NoError(t, ErrorOf(client.SubmitFile(t.Context(), Submission(), fileverity.WithHeader("X-Tenant", "other"))))
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
	var sent []string
	for _, r := range srv.Requests() {
		sent = append(sent, strings.Join(r.Header.Values("X-Tenant"), "+")+" "+r.Header.Get("User-Agent"))
	}
	assert.Equal(t, []string{"other claims/2", "other claims/2", "other claims/2", "công ty claims/2"}, sent)
}

func TestWithSharesConnectionsAndNothingElse(t *testing.T) {
	t.Parallel()
	var dials, attempts atomic.Int32
	base := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no such key: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}, CountingDials(&dials, nil))
	for tenant := range 500 {
		client, err := base.With(fileverity.WithAPIKey(fmt.Sprint("fv_test_tenant", tenant)),
			fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { attempts.Add(1) }))
		require.NoError(t, err)
		assert.ErrorContains(t, ErrorOf(client.GetAnalysis(t.Context(), "a")), "Bearer [API key]")
		assert.NotContains(t, fmt.Sprintf("%+v", client), "fv_")
	}
	require.Error(t, ErrorOf(base.GetAnalysis(t.Context(), "a")))
	assert.EqualValues(t, 1, dials.Load())
	assert.EqualValues(t, 500, attempts.Load())
	assert.False(t, base.TestMode())
	RequireRefused(t, ErrorOf(base.With(fileverity.WithTLSConfig(&tls.Config{}))), "NewClient")
	RequireRefused(t, ErrorOf(base.With(fileverity.WithHTTPClient(&http.Client{}))), "NewClient")
}

type tenantKey struct{}

// tenantHandler adds to each record what its context holds.
type tenantHandler struct{ slog.Handler }

func (h tenantHandler) Handle(ctx context.Context, r slog.Record) error {
	r.AddAttrs(slog.Any("tenant", ctx.Value(tenantKey{})))
	return h.Handler.Handle(ctx, r)
}

func TestEachAttemptIsObserved(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var attempts []fileverity.Attempt
		var logs bytes.Buffer
		m := NewMock(t,
			Answers(
				Answer(503, `{"code":"service_unavailable"}`, "Retry-After", "7", "X-Request-Id", "r1").Delay(2*time.Second),
				httpmock.NewErrorResponder(io.EOF),
				Answer(200, AnalysisJSON, "Idempotent-Replayed", "true"),
			),
			fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) { attempts = append(attempts, a) }),
			fileverity.WithLogger(slog.New(tenantHandler{slog.NewTextHandler(&logs, nil)})))
		require.NoError(t, ErrorOf(m.CancelAnalysis(context.WithValue(t.Context(), tenantKey{}, "acme"), "analysis_1", fileverity.WithIdempotencyKey("k"))))

		const route = "/analyses/{id}/cancel"
		assert.Equal(t, []fileverity.Attempt{
			{
				Method: "POST", Route: route, Number: 1, IdempotencyKey: "k", StatusCode: 503, Code: fileverity.ErrServiceUnavailable,
				RequestID: "r1", Duration: 2 * time.Second, WillRetry: true, NextWait: 7 * time.Second,
			},
			{Method: "POST", Route: route, Number: 2, IdempotencyKey: "k", Err: io.EOF, WillRetry: true, NextWait: 4 * time.Second},
			{Method: "POST", Route: route, Number: 3, IdempotencyKey: "k", StatusCode: 200, Replayed: true},
		}, attempts)
		assert.Equal(t, 3, strings.Count(logs.String(), "tenant=acme\n"))
		assert.Equal(t, 2, strings.Count(logs.String(), "level=WARN"))
		assert.Contains(t, logs.String(), "code=service_unavailable request_id=r1 idempotency_key=k next_wait=7s")

		_, _ = m.Do(t.Context(), "GET", "/analyses/secret-id", nil, nil)
		_, _ = m.Do(t.Context(), "GET", "/files/secret-id", nil, nil)
		assert.Equal(t, []string{"/analyses/{id}", "other"}, []string{attempts[3].Route, attempts[4].Route})
	})
}

func TestSecretsStayOutOfLogsErrorsAndDumps(t *testing.T) {
	t.Parallel()
	const private = "my private essay"
	echo := func(status int) httpmock.Responder {
		return Answer(status, `{"id":"a","error":"`+private+` was sent with `+SecretKey+`"}`, "X-Request-Id", SecretKey)
	}
	var logs bytes.Buffer
	m := NewMock(t,
		Answers(echo(401), echo(200), httpmock.NewErrorResponder(fmt.Errorf("dump of Bearer %s: %w", SecretKey, io.EOF)), echo(200)),
		fileverity.WithLogger(slog.New(slog.NewJSONHandler(&logs, nil))), fileverity.WithRetrySchedule())
	detect := func() error { return ErrorOf(m.DetectText(t.Context(), fileverity.DetectTextParams{Text: private})) }
	refused, unreadable, lost := detect(), detect(), detect()
	require.ErrorIs(t, lost, io.EOF)
	file, err := m.UploadFile(t.Context(), From(fileverity.FromBytes(private, []byte(private))))
	require.NoError(t, err)

	shown := logs.String() + string(FailureOf(t, refused).Body) + string(file.Response.Body)
	for _, value := range []any{m.Client, struct{ c *fileverity.Client }{m.Client}, fileverity.WithAPIKey(SecretKey), refused, unreadable, lost, file, *file} {
		shown += fmt.Sprintf("%v %+v %#v %s %q", value, value, value, value, value)
	}
	assert.NotContains(t, shown, SecretKey)
	assert.NotContains(t, logs.String(), private)
	assert.Equal(t, 4, strings.Count(logs.String(), "\n"))
}

func TestMiddlewareWrapsTheTunedTransportInOrder(t *testing.T) {
	t.Parallel()
	var order []string
	named := func(name string) fileverity.Option {
		return Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			order = append(order, fmt.Sprintf("%s over %T", name, next))
			return next.RoundTrip(req)
		})
	}
	require.NoError(t, ErrorOf(NewServer(t).Client(named("first"), named("second")).CreateAnalysis(t.Context(), Photo)))
	assert.Equal(t, []string{"first over apitest.RoundTripFunc", "second over *http.Transport"}, order)
}

func TestMiddlewareThatDumpsRequestsAddsNoAttempt(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		client := srv.Client(fileverity.WithRetrySchedule(), Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			require.NoError(t, ErrorOf(httputil.DumpRequestOut(req, true)))
			defer func() { _, _ = httputil.DumpRequestOut(req, false) }()
			return next.RoundTrip(req)
		}))
		for outcome, fault := range map[fileverity.Outcome]fvt.Fault{fileverity.OutcomeNotRun: fvt.Status(400), fileverity.OutcomeUnknown: fvt.DropAfter()} {
			srv.Inject(fault)
			failure := FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
			assert.Equal(t, outcome, failure.Outcome)
			assert.Equal(t, 1, failure.Attempts)
		}
	})
}

func TestMiddlewareMayAskForGzip(t *testing.T) {
	t.Parallel()
	client := HandlerClient(t, Gzipped(200, AnalysisJSON), Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Header.Set("Accept-Encoding", "gzip")
		return next.RoundTrip(req)
	}))
	analysis, err := client.CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	assert.JSONEq(t, AnalysisJSON, string(analysis.Response.Body))
}

// appended has text that only its own method shows.
type appended struct{ text string }

func (a appended) AppendText(b []byte) ([]byte, error) { return append(b, a.text...), nil }
