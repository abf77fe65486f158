package fileverity_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/cookiejar"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

func TestNewClientReadsTheEnvironment(t *testing.T) {
	requireRefused(t, errorOf(fileverity.NewClient()), "set FILEVERITY_API_KEY")

	t.Setenv("FILEVERITY_API_KEY", " fv_test_abc\r\n")
	client, err := fileverity.NewClient()
	require.NoError(t, err)
	assert.Equal(t, "https://api.fileverity.com/v1", client.BaseURL())
	assert.True(t, client.TestMode())

	srv := newServer(t)
	t.Setenv("FILEVERITY_BASE_URL", srv.URL+"/\n")
	client, err = fileverity.NewClient(fileverity.WithAPIKey(secretKey))
	require.NoError(t, err)
	assert.False(t, client.TestMode())
	require.NoError(t, errorOf(client.CreateAnalysis(t.Context(), photo)))
	assert.Len(t, srv.Charges(), 1)

	requireRefused(t, errorOf(fileverity.NewClient(fileverity.WithAPIKey(""))), "missing")
	requireRefused(t, errorOf(fileverity.NewClient(fileverity.WithBaseURL(""))), "base URL")
}

func TestNewClientRefusesBadOptions(t *testing.T) {
	t.Parallel()
	for hint, opts := range map[string][]fileverity.Option{
		"starts with fv_live_": {fileverity.WithAPIKey("sk-other"), fileverity.WithAPIKey(`"` + secretKey + `"`), fileverity.WithAPIKey("fv_live_")},
		"line break":           {fileverity.WithAPIKey(secretKey + "\nX: y"), fileverity.WithAPIKey(secretKey + " é")},
		"use https":            {fileverity.WithBaseURL("http://fileverity.invalid"), fileverity.WithBaseURL("http://localhost.invalid")},
		"absolute URL":         {fileverity.WithBaseURL("fileverity.invalid/v1"), fileverity.WithBaseURL("ftp://localhost"), fileverity.WithBaseURL(secretKey)},
		"a user, a query":      {fileverity.WithBaseURL("https://u:" + secretKey + "@localhost"), fileverity.WithBaseURL("https://localhost/?")},
		"nil": {
			nil, fileverity.WithHTTPClient(nil), fileverity.WithLogger(nil), fileverity.WithMiddleware(nil), fileverity.WithAttemptHook(nil),
			fileverity.WithJournal(nil), fileverity.WithTLSConfig(nil),
			fileverity.WithMiddleware(func(http.RoundTripper) http.RoundTripper { return nil }),
		},
		"the client sets": {fileverity.WithHeader("authorization", secretKey), fileverity.WithHeader("Idempotency-Key", "k"), fileverity.WithHeader("Content-Length", "1")},
		"a line break":    {fileverity.WithHeader("X-A", secretKey+"\r\nX-B: c"), fileverity.WithHeader("X-A", "a\n"), fileverity.WithHeader("X-A", "\x00")},
		"header's name":   {fileverity.WithHeader("", "a"), fileverity.WithHeader("X-A: "+secretKey, "a"), fileverity.WithHeader("X\n", "a")},
		"negative":        {fileverity.WithRetrySchedule(1, -1), fileverity.WithMaxRetryAfter(-1)},
		"out of range":    {fileverity.WithJitter(-0.1), fileverity.WithJitter(math.NaN()), fileverity.WithPollInterval(2, 1)},
		"not positive":    {fileverity.WithAttemptTimeout(0), fileverity.WithMaxResponseBytes(0), fileverity.WithMaxSpoolBytes(0)},
		"also listed":     {fileverity.WithExtraStatuses([]string{"x"}, []string{"x"})},
	} {
		for _, opt := range opts {
			_, err := fileverity.NewClient(fileverity.WithAPIKey(secretKey), opt)
			requireRefused(t, err, hint)
			assert.NotContains(t, err.Error(), secretKey)
		}
	}
	for _, loopback := range []string{"http://localhost:1", "http://LOCALHOST", "http://127.0.0.2:1/v1", "http://[::1]:1"} {
		assert.NoError(t, errorOf(fileverity.NewClient(fileverity.WithAPIKey(secretKey), fileverity.WithBaseURL(loopback))))
	}
}

func TestOptionsFitOnlyWhereTheyApply(t *testing.T) {
	t.Parallel()
	assert.False(t, reflect.TypeOf(fileverity.WithIdempotencyKey).Out(0).Implements(reflect.TypeFor[fileverity.Option]()))
	assert.False(t, reflect.TypeOf(fileverity.WithKeyFirstUsed).Out(0).Implements(reflect.TypeFor[fileverity.Option]()))
	assert.False(t, reflect.TypeOf(fileverity.WithAPIKey).Out(0).Implements(reflect.TypeFor[fileverity.CallOption]()))

	srv := newServer(t)
	client := srv.Client()
	srv.Inject(fvt.Status(500), fvt.Status(500))
	require.ErrorIs(t, errorOf(client.CreateAnalysis(t.Context(), photo, fileverity.WithRetrySchedule())), fileverity.ErrInternal)
	require.NoError(t, errorOf(client.CreateAnalysis(t.Context(), photo)), "a call's option does not stay with the client")
}

func TestBadInputSendsNothing(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	client, ctx := srv.Client(), t.Context()
	withExtra := func(extra map[string]any) error {
		return errorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "x", Extra: extra}))
	}
	type note struct{ Lines []string }
	cycle := map[string]any{}
	cycle["self"] = cycle

	for hint, errs := range map[string][]error{
		"Model is empty":          {errorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{File: "f"}))},
		"File is empty":           {errorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m"}))},
		"Text is empty":           {errorOf(client.DetectText(ctx, fileverity.DetectTextParams{}))},
		"Text is not valid UTF-8": {errorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "caf\xe9"}))},
		"collides with Text":      {withExtra(map[string]any{"text": 1}), withExtra(map[string]any{"TEXT": 1})},
		"Extra cannot be sent":    {withExtra(map[string]any{"a": math.Inf(1)}), withExtra(cycle)},
		"Extra is not valid UTF-8": {
			withExtra(map[string]any{"a": "\xff"}), withExtra(map[string]any{"\xff": 1}),
			withExtra(map[string]any{"a": &note{[]string{"\xff"}}}), withExtra(map[string]any{"a": json.RawMessage("\"\xff\"")}),
			withExtra(map[string]any{"a": &ring{Text: "\xff"}}),
		},
		"id is empty":   {errorOf(client.GetAnalysis(ctx, "")), errorOf(client.CancelAnalysis(ctx, "")), errorOf(client.WaitForAnalysis(ctx, ""))},
		"would change":  {errorOf(client.GetAnalysis(ctx, "..")), errorOf(client.GetAnalysis(ctx, "a/cancel")), errorOf(client.CancelAnalysis(ctx, "a?b"))},
		"a line end":    {errorOf(client.GetAnalysis(ctx, "analysis_1\n"))},
		"ctx is nil":    {errorOf(client.GetAnalysis(nil, "a"))}, //nolint:staticcheck // the mistake under test
		"option is nil": {errorOf(client.GetAnalysis(ctx, "a", nil))},
		"method":        {errorOf(client.Do(ctx, "", "/x", nil, nil)), errorOf(client.Do(ctx, "GET /", "/x", nil, nil))},
		"pointer":       {errorOf(client.Do(ctx, "POST", "/analyses", nil, map[string]any{}))},
		"in is not":     {errorOf(client.Do(ctx, "POST", "/analyses", map[string]string{"a": "\xff"}, nil))},
		"url.Values":    {errorOf(client.Do(ctx, "GET", "/x?q=a b", nil, nil))},
	} {
		for _, err := range errs {
			requireRefused(t, err, hint)
		}
	}
	for _, path := range []string{"", srv.URL + "/files", "//localhost/x", "/../x", "a/%2e%2E/%2e%2e/x", "/a%2F..%2F..", "/..;/x", `/..\x`, "/x#y", "/%zz", "/x\n"} {
		requireRefused(t, errorOf(client.Do(ctx, "GET", path, nil, nil)), "below the base URL")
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
	srv := newServer(t)
	require.NoError(t, errorOf(srv.Client().DetectText(t.Context(), fileverity.DetectTextParams{Text: "x", Extra: map[string]any{"a": marshaler, "b": embedding}})))
	assert.JSONEq(t, `{"text":"x","a":"\ufffd","b":{"Text":"\ufffd"}}`, string(lastRequest(srv).Body))
}

func TestAnIDStaysOneSegment(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	for _, id := range []string{"phân tích", "a%2Fb", "100%", "{id}"} {
		assert.Equal(t, 404, failureOf(t, errorOf(srv.Client().CancelAnalysis(t.Context(), id))).StatusCode)
		assert.Equal(t, "/analyses/"+id+"/cancel", lastRequest(srv).Path)
		assert.Equal(t, "/analyses/{id}/cancel", lastRequest(srv).Route)
	}
}

func TestDo(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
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
	assert.Empty(t, lastRequest(srv).IdempotencyKey)

	srv.Inject(fvt.Status(503))
	_, err = client.Do(t.Context(), "DELETE", "/files/x", nil, nil)
	assert.Equal(t, 1, failureOf(t, err).Attempts)
	assert.ErrorContains(t, err, "has no idempotency key")

	srv.Inject(fvt.Respond(204, ""), fvt.Respond(200, "<html>"), fvt.Respond(200, `{"ID":7}`))
	require.NoError(t, errorOf(client.Do(t.Context(), "DELETE", "/files/x", nil, nil)))
	require.ErrorIs(t, errorOf(client.Do(t.Context(), "GET", "/x", nil, nil, fileverity.WithRetrySchedule())), fileverity.ErrUnexpectedResponse)
	require.ErrorIs(t, errorOf(client.Do(t.Context(), "GET", "/x", nil, &out)), fileverity.ErrUnexpectedResponse)
}

func TestWhatGoesOnTheWire(t *testing.T) {
	t.Parallel()
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	var seen []string
	client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, strings.Join([]string{r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("Content-Length"), r.Header.Get("Cookie")}, "|"))
		http.SetCookie(w, &http.Cookie{Name: "node", Value: "7", Path: "/"})
		_, _ = w.Write([]byte(analysisJSON))
	}, fileverity.WithHTTPClient(&http.Client{Jar: jar, Timeout: time.Minute}))
	require.NoError(t, errorOf(client.CancelAnalysis(t.Context(), "a")))
	require.NoError(t, errorOf(client.Do(t.Context(), "GET", "/a%2Fb?q=%C3%A9", nil, nil)))
	assert.Equal(t, []string{"/analyses/a/cancel|Bearer " + secretKey + "|0|", "/a%2Fb?q=%C3%A9|Bearer " + secretKey + "||node=7"}, seen)
}

func TestPlainHTTPElsewhereIsForTheTestServersKeyAlone(t *testing.T) {
	t.Parallel()
	client, err := fileverity.NewClient(fileverity.WithAPIKey(fvt.APIKey), fileverity.WithBaseURL("http://fileverity.invalid:8080/v1"))
	require.NoError(t, err)
	for _, key := range []string{secretKey, "fv_test_mine", fvt.APIKey + "2"} {
		requireRefused(t, errorOf(client.With(fileverity.WithAPIKey(key))), "use https")
	}
}

func TestHeadersOfAClientAndOfACall(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	client := srv.Client(fileverity.WithHeader("x-tenant", "công ty"), fileverity.WithHeader("User-Agent", "claims/2"))
	srv.Inject(fvt.Status(503))
	require.NoError(t, errorOf(client.SubmitFile(t.Context(), submission(), fileverity.WithHeader("X-Tenant", "other"))))
	require.NoError(t, errorOf(client.CreateAnalysis(t.Context(), photo)))
	var sent []string
	for _, r := range srv.Requests() {
		sent = append(sent, strings.Join(r.Header.Values("X-Tenant"), "+")+" "+r.Header.Get("User-Agent"))
	}
	assert.Equal(t, []string{"other claims/2", "other claims/2", "other claims/2", "công ty claims/2"}, sent)
}

func TestWithSharesConnectionsAndNothingElse(t *testing.T) {
	t.Parallel()
	var dials, attempts atomic.Int32
	base := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no such key: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}, countingDials(&dials, nil))
	for tenant := range 500 {
		client, err := base.With(fileverity.WithAPIKey(fmt.Sprint("fv_test_tenant", tenant)),
			fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { attempts.Add(1) }))
		require.NoError(t, err)
		assert.ErrorContains(t, errorOf(client.GetAnalysis(t.Context(), "a")), "Bearer [API key]")
		assert.NotContains(t, fmt.Sprintf("%+v", client), "fv_")
	}
	require.Error(t, errorOf(base.GetAnalysis(t.Context(), "a")))
	assert.EqualValues(t, 1, dials.Load())
	assert.EqualValues(t, 500, attempts.Load())
	assert.False(t, base.TestMode())
	requireRefused(t, errorOf(base.With(fileverity.WithTLSConfig(&tls.Config{}))), "NewClient")
	requireRefused(t, errorOf(base.With(fileverity.WithHTTPClient(&http.Client{}))), "NewClient")
}
