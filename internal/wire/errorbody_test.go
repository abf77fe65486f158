package wire_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestBoth409sAreTypedWhereverTheCodeSits(t *testing.T) {
	t.Parallel()
	for _, shape := range []string{
		`{"error":{"code":%q,"message":"m"}}`, `{"error":{"type":%q}}`, `{"error":%q}`, `{"code":%q}`,
		`{"error":{"code":409,"type":%q}}`, `{"error":"Conflict","code":%q}`, `{"error":{"code":"conflict","type":%q,"message":[]}}`,
		`{"detail":%q}`, `{"detail":{"code":%q}}`, `{"errors":[{"code":"conflict"},{"code":%q}]}`, `{"errors":[%q]}`,
		`{"type":"about:blank","title":"Conflict","code":%q}`, `{"type":"https://example.com/errors/%s","status":409}`,
	} {
		for code, attempts := range map[fileverity.Code]int{fileverity.ErrIdempotencyMismatch: 1, fileverity.ErrIdempotencyInProgress: 4} {
			body := fmt.Sprintf(shape, string(code))
			_, err := NewMock(t, Answers(Answer(409, body)), QuickRetries()).CreateAnalysis(t.Context(), Photo)
			require.ErrorIs(t, fmt.Errorf("wrapped: %w", err), code, body)
			assert.Equal(t, attempts, FailureOf(t, err).Attempts)
			assert.Equal(t, body, string(FailureOf(t, err).Body))
		}
	}
}

func TestErrorMessages(t *testing.T) {
	t.Parallel()
	const retry = `; it may have run: call again with idempotency key "k1", within 24 hours of its first use`
	for _, tc := range []struct {
		fault fvt.Fault
		want  string
	}{
		{fvt.Respond(503, `{"error":{"code":"service_unavailable","message":"Back\nsoon\u001b[0m"}}`), "503 service_unavailable: Back soon [0m (request req_1)" + retry},
		{fvt.BadGatewayAfter(), "502: 502 Bad Gateway The upstream server did not answer (request req_1)" + retry},
		{fvt.Respond(502, "<style>p{}</style><p>"+strings.Repeat("é", 500)), "502: " + strings.Repeat("é", 160) + "… (request req_1)" + retry},
		{fvt.Respond(402, `{"error":"Your credit is used up"}`), "402: Your credit is used up (request req_1); it may have run: fix the cause, and keep idempotency key \"k1\""},
		{fvt.Respond(402, `{"error":{"code":"no_credit"}}`), "402 no_credit (request req_1); fix the cause before calling again"},
		{fvt.Respond(422, `{"detail":[{"type":"missing","msg":"Field required"}]}`), "422 missing: Field required (request req_1); fix the cause before calling again"},
		{fvt.Respond(400, `{"errors":[{"code":"bad_model","detail":"No such model"}]}`), "400 bad_model: No such model (request req_1); fix the cause before calling again"},
		{
			fvt.Respond(403, `{"type":"https://example.com/problems/out-of-credit","title":"Out of credit","detail":"You have 0 left"}`),
			"403 out_of_credit: You have 0 left (request req_1); fix the cause before calling again",
		},
		{fvt.Respond(502, `{"type":"about:blank","title":"Bad Gateway"}`), "502: Bad Gateway (request req_1)" + retry},
		{fvt.Respond(200, "<p>Log in</p>"), `200 client_unexpected_response: the response is not JSON: "Log in" (request req_1)` + retry},
		{
			fvt.Respond(200, "{}"), `200 client_unexpected_response: the response is not the expected result: it has no text in "id" (request req_1); ` +
				`it ran: read Body, or fetch its answer again with idempotency key "k1", within 24 hours of its first use`,
		},
	} {
		srv := NewServer(t)
		srv.Inject(tc.fault)
		_, err := srv.Client().CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey("k1"), fileverity.WithRetrySchedule())
		assert.EqualError(t, err, "fileverity: POST /analyses: "+tc.want)
	}
}

func TestUnlistedCodesMatchAndCannotPassForTheClients(t *testing.T) {
	t.Parallel()
	_, err := NewMock(t, Answers(Answer(401, `{"error":{"code":"key_expired"}}`))).CreateAnalysis(t.Context(), Photo)
	require.ErrorIs(t, err, fileverity.Code("key_expired"))
	assert.NotErrorIs(t, err, fileverity.ErrKeyExpired)

	_, err = NewMock(t, Answers(Answer(400, `{"code":"client_analysis_failed"}`, "X-Quota", "7"))).CreateAnalysis(t.Context(), Photo)
	assert.NotErrorIs(t, err, fileverity.ErrAnalysisFailed)
	assert.ErrorIs(t, err, fileverity.Code("server_client_analysis_failed"))
	assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)
	assert.Equal(t, "7", FailureOf(t, err).Header.Get("X-Quota"))
}

func TestAGatewaysPageProvesNothing(t *testing.T) {
	t.Parallel()
	for _, status := range []int{400, 403, 404, 405, 413, 429} {
		for _, page := range []string{"<h1>No</h1>", "", `{"message":"No"}`, fmt.Sprintf(`{"error":%q}`, http.StatusText(status)), fmt.Sprintf(`{"code":"%d"}`, status)} {
			srv := NewServer(t)
			_, err := srv.Client(ReplacingAnswers(status, page, 4)).CreateAnalysis(t.Context(), Photo)
			assert.Equal(t, fileverity.OutcomeUnknown, FailureOf(t, err).Outcome, "%d %s", status, page)
			assert.ErrorContains(t, err, FailureOf(t, err).IdempotencyKey)
			assert.Len(t, srv.Charges(), 1)
		}
	}
}

func TestASuccessThatAProxyReplacedIsRecovered(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"", "<html>Scanned</html>", `{"id":"analysis_0`} {
		srv := NewServer(t)
		analysis, err := srv.Client(ReplacingAnswers(200, page, 1)).CreateAnalysis(t.Context(), Photo)
		require.NoError(t, err)
		require.Len(t, srv.Charges(), 1)
		assert.Equal(t, srv.Charges()[0].ID, analysis.ID)
	}
}

func TestTheDocumentedRepeatWorksForAGet(t *testing.T) {
	t.Parallel()
	m := NewMock(t, Answers(Answer(503, ""), Created()), fileverity.WithRetrySchedule())
	failure := FailureOf(t, ErrorOf(m.GetAnalysis(t.Context(), "a")))
	require.NoError(t, ErrorOf(m.GetAnalysis(t.Context(), "a", fileverity.WithIdempotencyKey(failure.IdempotencyKey))))
}

func TestALiteralErrorBehavesLikeARealOne(t *testing.T) {
	t.Parallel()
	for code, retryable := range map[fileverity.Code]bool{
		fileverity.ErrIdempotencyInProgress: true, fileverity.ErrServiceUnavailable: true, fileverity.ErrInternal: true,
		fileverity.ErrIdempotencyMismatch: false, fileverity.ErrInvalidArgument: false, fileverity.ErrKeyExpired: false,
		fileverity.ErrUnexpectedResponse: false, fileverity.ErrAnalysisFailed: false, fileverity.ErrAnalysisCanceled: false,
		fileverity.ErrUnknownStatus: false,
	} {
		stub := &fileverity.Error{Code: code}
		assert.ErrorIs(t, stub, code)
		assert.ErrorContains(t, stub, string(code))
		assert.Equal(t, retryable, stub.Retryable(), code)
	}
	assert.True(t, (&fileverity.Error{StatusCode: 429, Code: "slow_down"}).Retryable())
	assert.False(t, (&fileverity.Error{StatusCode: 404}).Retryable())
	assert.NotErrorIs(t, &fileverity.Error{}, fileverity.Code(""))
}

func FuzzErrorBody(f *testing.F) {
	for _, seed := range []string{"", "null", InProgress, `{"error":[1]}`, `{"code":"a\nb"}`, "<script>x", "\xff\x00", `{"error":"` + SecretKey + `"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, err := NewMock(t, Answers(Answer(400, body)), QuickRetries()).CreateAnalysis(t.Context(), Photo)
		failure, message := FailureOf(t, err), err.Error()
		require.Equal(t, 400, failure.StatusCode)
		require.Equal(t, strings.ReplaceAll(body, SecretKey, "[API key]"), string(failure.Body))
		require.True(t, utf8.ValidString(message))
		require.False(t, strings.ContainsFunc(message, unicode.IsControl))
		require.Less(t, utf8.RuneCountInString(message), 1000)
		require.NotContains(t, message, SecretKey)
	})
}

func TestAKeyThatIsCutInHalfIsNotShown(t *testing.T) {
	t.Parallel()
	page := strings.Repeat(" ", 64<<10-len(SecretKey)+1) + SecretKey + " and more"
	_, err := NewMock(t, Answers(Answer(400, page))).CreateAnalysis(t.Context(), Photo)
	assert.NotContains(t, string(FailureOf(t, err).Body), "fv_live")
}
