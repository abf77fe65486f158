package fileverity

import (
	"errors"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// WithIdempotencyKey sends a POST under key in place of a new one. Use the same key for every call that serves
// one intent, and for no other. A key is 1 to 255 printable ASCII characters with no space at either end;
// [DeriveIdempotencyKey] makes one from any text. Unless the client or [NewIdempotencyKey] made the key,
// pass [WithKeyFirstUsed] too. A call that is not a POST ignores both.
func WithIdempotencyKey(key string) CallOption {
	return callOption(func(s *callSettings) error {
		s.givenKey = &key
		return nil
	})
}

// WithKeyFirstUsed tells when the key given to [WithIdempotencyKey] was first sent. The service forgets a key
// after 24 hours and would bill it again, so from 23 h 50 min after first the call returns [ErrKeyExpired].
// Store the time with the key, before the first call.
func WithKeyFirstUsed(first time.Time) CallOption {
	return callOption(func(s *callSettings) error {
		s.keyFirstUsed = &first
		return nil
	})
}

// NewIdempotencyKey returns a UUID that holds the time at which it was made. Make it once for an intent, and store it
// before the first call. The client refuses it with [ErrKeyExpired] once it is too old to prevent a second charge;
// if it is first used later than it is made, say so with [WithKeyFirstUsed].
func NewIdempotencyKey() string { return idemkey.NewMarked(time.Now()) }

// DeriveIdempotencyKey returns the key for an intent that parts identify, such as a kind of work and the id of
// your own record. The same parts give the same key in every release, and ("ab", "c") differs from ("a", "bc").
// Parts may be of any length and in any language; they are compared byte for byte. None may come from the clock.
//
// The key is "fvd1-" and the SHA-256, in lower-case hex, of each part's length (8 bytes, big-endian) and bytes in turn.
// With no parts, or only empty ones, nothing identifies an intent: the result is "", which every call refuses.
func DeriveIdempotencyKey(parts ...string) string { return idemkey.Derive(parts...) }

// usersKey returns the key that the call's options give, or the zero key if they give none.
func (s *callSettings) usersKey(apiKey wire.APIKey) (idemkey.Key, error) {
	switch {
	case s.givenKey == nil:
		return idemkey.Key{}, errUnless(s.keyFirstUsed == nil, "WithKeyFirstUsed has no key to apply to: pass WithIdempotencyKey too")
	case apiKey.IsIn(*s.givenKey):
		return idemkey.Key{}, errors.New("WithIdempotencyKey: the idempotency key holds the API key, and would show it in logs: use NewIdempotencyKey")
	}
	return idemkey.Given(*s.givenKey, s.keyFirstUsed)
}
