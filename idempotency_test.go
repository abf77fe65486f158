package fileverity_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

const usableFor = 23*time.Hour + 50*time.Minute

func TestEachCallGetsANewKey(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	client := srv.Client()
	for range 2 {
		analysis, err := client.CreateAnalysis(t.Context(), photo)
		require.NoError(t, err)
		text, ok := strings.CutPrefix(analysis.Response.IdempotencyKey, "fvgo-")
		require.True(t, ok)
		assert.Equal(t, uuid.Version(7), uuid.MustParse(text).Version())
		assert.Equal(t, uuid.RFC4122, uuid.MustParse(text).Variant())
	}
	assert.Len(t, srv.Charges(), 2)
	first := uuid.MustParse(fileverity.NewIdempotencyKey())
	assert.NotEqual(t, first.String(), fileverity.NewIdempotencyKey())
}

func TestBadKeysAreRefused(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	call := func(opts ...fileverity.CallOption) error {
		return errorOf(srv.Client().CreateAnalysis(t.Context(), photo, opts...))
	}
	for key, hint := range map[string]string{
		"": "is empty", "k\t": "printable ASCII", "k\n": "line end", "khóa": "DeriveIdempotencyKey",
		strings.Repeat("k", 256): "limit is 255", fvt.APIKey: "holds the API key",
	} {
		requireRefused(t, call(fileverity.WithIdempotencyKey(key)), hint)
	}
	requireRefused(t, call(fileverity.WithIdempotencyKey(" k")), "no space")
	key := fileverity.WithIdempotencyKey("k")
	requireRefused(t, call(fileverity.WithIdempotencyKey(fileverity.DeriveIdempotencyKey("", ""))), "is empty")
	requireRefused(t, call(fileverity.WithKeyFirstUsed(time.Now())), "pass WithIdempotencyKey too")
	requireRefused(t, call(key, fileverity.WithKeyFirstUsed(time.Time{})), "is zero")
	requireRefused(t, call(key, fileverity.WithKeyFirstUsed(time.Now().Add(time.Hour))), "in the future")
	assert.Empty(t, srv.Requests())
}

// Users have stored these keys. A change here bills them twice.
func TestDerivedKeysAreFixed(t *testing.T) {
	t.Parallel()
	for want, parts := range map[string][]string{
		"fvd1-601d5476e2ccfe2c87a2bba7a322659734a05749d5b5aa781f513e4912db0d5f": {"ab", "c"},
		"fvd1-3fafa1cf2f19a7c1129beb20cf0983f73a489a221fc0dd2f16d1be292d089205": {"a", "bc"},
		"fvd1-f5a934b5ab96157b46905e4dec48ff8175fe8926c36ec293b98c8fbd0886171b": {"abc", ""},
		"fvd1-ae3ea36abee5b88223ed93a041c8057ade2a26bb5c0ceae9db7f00a8f359c8e6": {"hồ sơ", "理赔", "مطالبة"},
		"fvd1-e74e1bf48cf2eca0e485a7e702228f8ce6721f6cc2856e32b8f3cf611901b77d": {strings.Repeat("x", 100_000)},
	} {
		assert.Equal(t, want, fileverity.DeriveIdempotencyKey(parts...))
	}
}

// A stored key works only with the bytes that it was first sent with. A change here turns replays into mismatches.
func TestRequestBytesAreFixed(t *testing.T) {
	t.Parallel()
	var sent string
	client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent = string(body)
		_, _ = io.WriteString(w, `{"id":"a","verdict":"v","ai_fraction":0}`)
	})
	check := func(want string, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, want, sent)
	}
	extra := map[string]any{"z": nil, "B": []any{1, 2.5, 1e21, true}, "a": map[string]any{"y": "<", "x": []byte("hi")}}
	const extraJSON = `"B":[1,2.5,1e+21,true],"a":{"x":"aGk=","y":"\u003c"},"z":null}`
	ctx := t.Context()

	check(`{"model":"fvimg-2","file":"file_1"}`, errorOf(client.CreateAnalysis(ctx, photo)))
	check(`{"model":"m","file":"f"}`, errorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: "f", Extra: map[string]any{}})))
	check(`{"model":"m","file":"f",`+extraJSON, errorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: "f", Extra: extra})))
	check(`{"text":"Việt 中文 عربي 😀 \"\\/\u003c\u003e\u0026\b\f\n\r\t\u0000\u2028`+"\x7f\ufffd"+`",`+extraJSON,
		errorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "Việt 中文 عربي 😀 \"\\/<>&\b\f\n\r\t\x00\u2028\x7f\ufffd", Extra: extra})))
	check("", errorOf(client.CancelAnalysis(ctx, "a")))

	const boundary = "--f7b92b9c0fc56c0eb848ee7394174528"
	check(boundary+"\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n"+
		boundary+"\r\nContent-Disposition: form-data; name=\"b\"\r\n\r\n2\r\n"+
		boundary+"\r\nContent-Disposition: form-data; name=\"file\"; filename=\"ả %22x%22%0A.txt\"\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\n\r\nhello\r\n"+boundary+"--\r\n",
		errorOf(client.UploadFile(ctx, fileverity.UploadFileParams{
			Source: fileverity.FromBytes("ả \"x\"\n.txt", []byte("hello")), Fields: map[string]string{"b": "2", "a": "1"},
		}, fileverity.WithIdempotencyKey("k1"))))
}

func TestAnOldKeyIsRefusedRatherThanBilledAgain(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	call := func(age time.Duration) error {
		return errorOf(srv.Client().CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().Add(-age))))
	}
	require.NoError(t, call(0))
	srv.Advance(23 * time.Hour)
	require.NoError(t, call(23*time.Hour))
	srv.Advance(2 * time.Hour)

	err := call(25 * time.Hour)
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
	assert.ErrorContains(t, err, "find out whether")
	failure := failureOf(t, err)
	assert.Equal(t, []any{fileverity.OutcomeUnknown, false, "k"}, []any{failure.Outcome, failure.Retryable(), failure.IdempotencyKey})
	assert.Len(t, srv.Requests(), 2)
	assert.Len(t, srv.Charges(), 1)
}

func TestTheClientsKeyKnowsItsOwnAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, err := newMock(t, answers(answer(501, ""))).CreateAnalysis(t.Context(), photo)
		key, other := fileverity.WithIdempotencyKey(failureOf(t, err).IdempotencyKey), newMock(t, answers(created()))

		time.Sleep(usableFor - time.Second)
		require.NoError(t, errorOf(other.CreateAnalysis(t.Context(), photo, key)))
		time.Sleep(time.Second)
		require.ErrorIs(t, errorOf(other.CreateAnalysis(t.Context(), photo, key)), fileverity.ErrKeyExpired)
		require.ErrorIs(t, errorOf(other.CreateAnalysis(t.Context(), photo, key, fileverity.WithKeyFirstUsed(time.Now()))), fileverity.ErrKeyExpired)
		require.NoError(t, errorOf(other.GetAnalysis(t.Context(), "a", key)), "reading needs no key")
		assert.Len(t, other.sent, 2)
	})
}

func TestANewIdempotencyKeyKnowsItsAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		made, m := fileverity.NewIdempotencyKey(), newMock(t, answers(created()))
		assert.Equal(t, made, uuid.MustParse(made).String())
		assert.Equal(t, uuid.RFC4122, uuid.MustParse(made).Variant())
		call := func(key string, opts ...fileverity.CallOption) error {
			return errorOf(m.CreateAnalysis(t.Context(), photo, append(opts, fileverity.WithIdempotencyKey(key))...))
		}
		time.Sleep(usableFor - time.Second)
		require.NoError(t, call(made))
		time.Sleep(time.Second)
		require.ErrorIs(t, call(made), fileverity.ErrKeyExpired)
		require.NoError(t, call(made, fileverity.WithKeyFirstUsed(time.Now())))
		require.NoError(t, call(made[:14]+"7"+made[15:]), "a UUIDv7 of the caller's")
		require.NoError(t, call("00000000-0001-8000-8000-000000000000"), "a UUIDv8 of the caller's")
	})
	// Users store these keys, so this one of 2000-01-01 must be recognised for good.
	_, err := newMock(t, answers(created())).CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey("00dc6acf-ac00-8123-8123-45678a8b50a8"))
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
}

func TestNoAttemptStartsOrGoesOnPastExpiry(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		took := func(m *mock) time.Duration {
			start := time.Now()
			_, err := m.CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(start.Add(3*time.Second-usableFor)))
			require.ErrorIs(t, err, fileverity.ErrKeyExpired)
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			return time.Since(start)
		}
		var codes []fileverity.Code
		hook := fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) { codes = append(codes, a.Code) })
		assert.Equal(t, time.Second, took(newMock(t, answers(answer(500, `{"code":"internal_error"}`)), hook)), "the wait of 4 s would pass it")
		assert.Equal(t, []fileverity.Code{fileverity.ErrInternal, fileverity.ErrInternal}, codes)
		assert.Equal(t, 3*time.Second, took(newMock(t, answers(hang))))
	})
}

func FuzzIdempotencyKey(f *testing.F) {
	for _, seed := range []string{"", "a b", " a", "k\r\nX: y", "fvgo-", "fvgo-00000000-0000-7000-8000-000000000000", "khóa"} {
		f.Add(seed, "c")
	}
	f.Fuzz(func(t *testing.T, key, more string) {
		m := newMock(t, answers(created()))
		if _, err := m.CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey(key)); err != nil {
			require.Contains(t, []fileverity.Code{fileverity.ErrInvalidArgument, fileverity.ErrKeyExpired}, failureOf(t, err).Code)
			require.Empty(t, m.keys)
		} else {
			require.Equal(t, []string{key}, m.keys)
			require.Regexp(t, `^[!-~]([ -~]{0,253}[!-~])?$`, key)
		}
		derived := fileverity.DeriveIdempotencyKey(key+"x", more)
		require.NotEqual(t, fileverity.DeriveIdempotencyKey(key, "x"+more), derived)
		require.NoError(t, errorOf(m.CreateAnalysis(t.Context(), photo, fileverity.WithIdempotencyKey(derived))))
	})
}
