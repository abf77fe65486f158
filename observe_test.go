package fileverity_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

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
		m := newMock(t,
			answers(
				answer(503, `{"code":"service_unavailable"}`, "Retry-After", "7", "X-Request-Id", "r1").Delay(2*time.Second),
				httpmock.NewErrorResponder(io.EOF),
				answer(200, analysisJSON, "Idempotent-Replayed", "true"),
			),
			fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) { attempts = append(attempts, a) }),
			fileverity.WithLogger(slog.New(tenantHandler{slog.NewTextHandler(&logs, nil)})))
		require.NoError(t, errorOf(m.CancelAnalysis(context.WithValue(t.Context(), tenantKey{}, "acme"), "analysis_1", fileverity.WithIdempotencyKey("k"))))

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
		return answer(status, `{"id":"a","error":"`+private+` was sent with `+secretKey+`"}`, "X-Request-Id", secretKey)
	}
	var logs bytes.Buffer
	m := newMock(t,
		answers(echo(401), echo(200), httpmock.NewErrorResponder(fmt.Errorf("dump of Bearer %s: %w", secretKey, io.EOF)), echo(200)),
		fileverity.WithLogger(slog.New(slog.NewJSONHandler(&logs, nil))), fileverity.WithRetrySchedule())
	detect := func() error { return errorOf(m.DetectText(t.Context(), fileverity.DetectTextParams{Text: private})) }
	refused, unreadable, lost := detect(), detect(), detect()
	require.ErrorIs(t, lost, io.EOF)
	file, err := m.UploadFile(t.Context(), from(fileverity.FromBytes(private, []byte(private))))
	require.NoError(t, err)

	shown := logs.String() + string(failureOf(t, refused).Body) + string(file.Response.Body)
	for _, value := range []any{m.Client, struct{ c *fileverity.Client }{m.Client}, fileverity.WithAPIKey(secretKey), refused, unreadable, lost, file, *file} {
		shown += fmt.Sprintf("%v %+v %#v %s %q", value, value, value, value, value)
	}
	assert.NotContains(t, shown, secretKey)
	assert.NotContains(t, logs.String(), private)
	assert.Equal(t, 4, strings.Count(logs.String(), "\n"))
}

func TestMiddlewareWrapsTheTunedTransportInOrder(t *testing.T) {
	t.Parallel()
	var order []string
	named := func(name string) fileverity.Option {
		return intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			order = append(order, fmt.Sprintf("%s over %T", name, next))
			return next.RoundTrip(req)
		})
	}
	require.NoError(t, errorOf(newServer(t).Client(named("first"), named("second")).CreateAnalysis(t.Context(), photo)))
	assert.Equal(t, []string{"first over fileverity_test.roundTripFunc", "second over *http.Transport"}, order)
}

func TestMiddlewareThatDumpsRequestsAddsNoAttempt(t *testing.T) {
	t.Parallel()
	onBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		client := srv.Client(fileverity.WithRetrySchedule(), intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			require.NoError(t, errorOf(httputil.DumpRequestOut(req, true)))
			defer func() { _, _ = httputil.DumpRequestOut(req, false) }()
			return next.RoundTrip(req)
		}))
		for outcome, fault := range map[fileverity.Outcome]fvt.Fault{fileverity.OutcomeNotRun: fvt.Status(400), fileverity.OutcomeUnknown: fvt.DropAfter()} {
			srv.Inject(fault)
			failure := failureOf(t, errorOf(client.CreateAnalysis(t.Context(), photo)))
			assert.Equal(t, outcome, failure.Outcome)
			assert.Equal(t, 1, failure.Attempts)
		}
	})
}

func TestMiddlewareMayAskForGzip(t *testing.T) {
	t.Parallel()
	client := handlerClient(t, gzipped(200, analysisJSON), intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Header.Set("Accept-Encoding", "gzip")
		return next.RoundTrip(req)
	}))
	analysis, err := client.CreateAnalysis(t.Context(), photo)
	require.NoError(t, err)
	assert.JSONEq(t, analysisJSON, string(analysis.Response.Body))
}
