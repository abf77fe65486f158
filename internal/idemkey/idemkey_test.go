package idemkey_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
	"github.com/fileverity/fileverity-go/internal/idemkey"
)

func TestMain(m *testing.M) { Main(m) }

func TestEachCallGetsANewKey(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client()
	for range 2 {
		analysis, err := client.CreateAnalysis(t.Context(), Photo)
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
	srv := NewServer(t)
	call := func(opts ...fileverity.CallOption) error {
		return ErrorOf(srv.Client().CreateAnalysis(t.Context(), Photo, opts...))
	}
	for key, hint := range map[string]string{
		"": "is empty", "k\t": "printable ASCII", "k\n": "line end", "khóa": "DeriveIdempotencyKey",
		strings.Repeat("k", 256): "limit is 255", fvt.APIKey: "holds the API key",
	} {
		RequireRefused(t, call(fileverity.WithIdempotencyKey(key)), hint)
	}
	RequireRefused(t, call(fileverity.WithIdempotencyKey(" k")), "no space")
	key := fileverity.WithIdempotencyKey("k")
	RequireRefused(t, call(fileverity.WithIdempotencyKey(fileverity.DeriveIdempotencyKey("", ""))), "is empty")
	RequireRefused(t, call(fileverity.WithKeyFirstUsed(time.Now())), "pass WithIdempotencyKey too")
	RequireRefused(t, call(key, fileverity.WithKeyFirstUsed(time.Time{})), "is zero")
	RequireRefused(t, call(key, fileverity.WithKeyFirstUsed(time.Now().Add(time.Hour))), "in the future")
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

func TestAnOldKeyIsRefusedRatherThanBilledAgain(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	call := func(age time.Duration) error {
		return ErrorOf(srv.Client().CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().Add(-age))))
	}
	require.NoError(t, call(0))
	srv.Advance(23 * time.Hour)
	require.NoError(t, call(23*time.Hour))
	srv.Advance(2 * time.Hour)

	err := call(25 * time.Hour)
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
	assert.ErrorContains(t, err, "find out whether")
	failure := FailureOf(t, err)
	assert.Equal(t, []any{fileverity.OutcomeUnknown, false, "k"}, []any{failure.Outcome, failure.Retryable(), failure.IdempotencyKey})
	assert.Len(t, srv.Requests(), 2)
	assert.Len(t, srv.Charges(), 1)
}

func TestTheClientsKeyKnowsItsOwnAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, err := NewMock(t, Answers(Answer(501, ""))).CreateAnalysis(t.Context(), Photo)
		key, other := fileverity.WithIdempotencyKey(FailureOf(t, err).IdempotencyKey), NewMock(t, Answers(Created()))

		time.Sleep(UsableFor - time.Second)
		require.NoError(t, ErrorOf(other.CreateAnalysis(t.Context(), Photo, key)))
		time.Sleep(time.Second)
		require.ErrorIs(t, ErrorOf(other.CreateAnalysis(t.Context(), Photo, key)), fileverity.ErrKeyExpired)
		require.ErrorIs(t, ErrorOf(other.CreateAnalysis(t.Context(), Photo, key, fileverity.WithKeyFirstUsed(time.Now()))), fileverity.ErrKeyExpired)
		require.NoError(t, ErrorOf(other.GetAnalysis(t.Context(), "a", key)), "reading needs no key")
		assert.Len(t, other.Sent, 2)
	})
}

func TestANewIdempotencyKeyKnowsItsAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		made, m := fileverity.NewIdempotencyKey(), NewMock(t, Answers(Created()))
		assert.Equal(t, made, uuid.MustParse(made).String())
		assert.Equal(t, uuid.RFC4122, uuid.MustParse(made).Variant())
		call := func(key string, opts ...fileverity.CallOption) error {
			return ErrorOf(m.CreateAnalysis(t.Context(), Photo, append(opts, fileverity.WithIdempotencyKey(key))...))
		}
		time.Sleep(UsableFor - time.Second)
		require.NoError(t, call(made))
		time.Sleep(time.Second)
		require.ErrorIs(t, call(made), fileverity.ErrKeyExpired)
		require.NoError(t, call(made, fileverity.WithKeyFirstUsed(time.Now())))
		require.NoError(t, call(made[:14]+"7"+made[15:]), "a UUIDv7 of the caller's")
		require.NoError(t, call("00000000-0001-8000-8000-000000000000"), "a UUIDv8 of the caller's")
	})
	// Users store these keys, so this one of 2000-01-01 must be recognised for good.
	_, err := NewMock(t, Answers(Created())).CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey("00dc6acf-ac00-8123-8123-45678a8b50a8"))
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
}

func TestNoAttemptStartsOrGoesOnPastExpiry(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		took := func(m *Mock) time.Duration {
			start := time.Now()
			_, err := m.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(start.Add(3*time.Second-UsableFor)))
			require.ErrorIs(t, err, fileverity.ErrKeyExpired)
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			return time.Since(start)
		}
		var codes []fileverity.Code
		hook := fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) { codes = append(codes, a.Code) })
		assert.Equal(t, time.Second, took(NewMock(t, Answers(Answer(500, `{"code":"internal_error"}`)), hook)), "the wait of 4 s would pass it")
		assert.Equal(t, []fileverity.Code{fileverity.ErrInternal, fileverity.ErrInternal}, codes)
		assert.Equal(t, 3*time.Second, took(NewMock(t, Answers(Hang))))
	})
}

func FuzzIdempotencyKey(f *testing.F) {
	for _, seed := range []string{"", "a b", " a", "k\r\nX: y", "fvgo-", "fvgo-00000000-0000-7000-8000-000000000000", "khóa"} {
		f.Add(seed, "c")
	}
	f.Fuzz(func(t *testing.T, key, more string) {
		m := NewMock(t, Answers(Created()))
		if _, err := m.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey(key)); err != nil {
			require.Contains(t, []fileverity.Code{fileverity.ErrInvalidArgument, fileverity.ErrKeyExpired}, FailureOf(t, err).Code)
			require.Empty(t, m.Keys)
		} else {
			require.Equal(t, []string{key}, m.Keys)
			require.Regexp(t, `^[!-~]([ -~]{0,253}[!-~])?$`, key)
		}
		derived := fileverity.DeriveIdempotencyKey(key+"x", more)
		require.NotEqual(t, fileverity.DeriveIdempotencyKey(key, "x"+more), derived)
		require.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey(derived))))
	})
}

func TestAnEarlierFirstUseIsBelieved(t *testing.T) {
	t.Parallel()
	stated := time.Now().Add(-2 * Day)
	key, err := idemkey.Given(idemkey.NewTimed(time.Now()).Value, &stated)
	require.NoError(t, err)
	assert.True(t, key.ExpiredAt(time.Now()))
}

// The monotonic clock stands still while a machine sleeps, and the service's does not.
func TestExpiryGoesByTheWallClock(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, idemkey.NewTimed(time.Now()).Expires.String(), "m=")
}
