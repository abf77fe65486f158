package fileverity_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

func TestBoth409sAreTypedWhereverTheCodeSits(t *testing.T) {
	t.Parallel()
	for _, shape := range []string{
		`{"error":{"code":%q,"message":"m"}}`, `{"error":{"type":%q}}`, `{"error":%q}`, `{"code":%q}`,
		`{"error":{"code":409,"type":%q}}`, `{"error":"Conflict","code":%q}`, `{"error":{"code":"conflict","type":%q,"message":[]}}`,
	} {
		for code, attempts := range map[fileverity.Code]int{fileverity.ErrIdempotencyMismatch: 1, fileverity.ErrIdempotencyInProgress: 4} {
			body := fmt.Sprintf(shape, string(code))
			_, err := newMock(t, answers(answer(409, body)), quickRetries()).CreateAnalysis(t.Context(), photo)
			require.ErrorIs(t, fmt.Errorf("wrapped: %w", err), code, body)
			assert.Equal(t, attempts, failureOf(t, err).Attempts)
			assert.Equal(t, body, string(failureOf(t, err).Body))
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
		{fvt.Respond(402, `{"error":"Your credit is used up"}`), "402: Your credit is used up (request req_1); fix the cause before calling again"},
	} {
		srv := newServer(t)
		srv.Inject(tc.fault)
		_, err := srv.Client().CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey("k1"), fileverity.WithRetrySchedule())
		assert.EqualError(t, err, "fileverity: POST /analyses: "+tc.want)
	}
}

func TestUnlistedCodesMatchAndCannotPassForTheClients(t *testing.T) {
	t.Parallel()
	_, err := newMock(t, answers(answer(401, `{"error":{"code":"key_expired"}}`))).CreateAnalysis(t.Context(), photo)
	require.ErrorIs(t, err, fileverity.Code("key_expired"))
	assert.NotErrorIs(t, err, fileverity.ErrKeyExpired)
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
	for _, seed := range []string{"", "null", inProgress, `{"error":[1]}`, `{"code":"a\nb"}`, "<script>x", "\xff\x00", `{"error":"` + secretKey + `"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, err := newMock(t, answers(answer(400, body))).CreateAnalysis(t.Context(), photo)
		failure, message := failureOf(t, err), err.Error()
		require.Equal(t, 400, failure.StatusCode)
		require.Equal(t, strings.ReplaceAll(body, secretKey, "[API key]"), string(failure.Body))
		require.True(t, utf8.ValidString(message))
		require.False(t, strings.ContainsFunc(message, unicode.IsControl))
		require.Less(t, utf8.RuneCountInString(message), 1000)
		require.NotContains(t, message, secretKey)
	})
}
