package fileverity

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	idempotencyKeyHeader = "Idempotency-Key"
	maxKeyLength         = 255
	keyLifetime          = 24 * time.Hour
	clockSkewMargin      = 10 * time.Minute

	// Users store keys, so their formats are fixed for good.
	timedKeyPrefix   = "fvgo-"
	derivedKeyPrefix = "fvd1-"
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
func NewIdempotencyKey() string {
	id := stampedUUID(time.Now(), 8)
	copy(id[markAt:], markOf(id))
	return id.String()
}

// markAt is where the mark begins that tells a key of NewIdempotencyKey from any other UUID of version 8.
const markAt = 13

func markOf(id uuid.UUID) []byte {
	sum := sha256.Sum256(append([]byte("fileverity-go"), id[:markAt]...))
	return sum[:len(id)-markAt]
}

// DeriveIdempotencyKey returns the key for an intent that parts identify, such as a kind of work and the id of
// your own record. The same parts give the same key in every release, and ("ab", "c") differs from ("a", "bc").
// Parts may be of any length and in any language; they are compared byte for byte. None may come from the clock.
//
// The key is "fvd1-" and the SHA-256, in lower-case hex, of each part's length (8 bytes, big-endian) and bytes in turn.
// With no parts, or only empty ones, nothing identifies an intent: the result is "", which every call refuses.
func DeriveIdempotencyKey(parts ...string) string {
	if !slices.ContainsFunc(parts, func(part string) bool { return part != "" }) {
		return ""
	}
	return derivedKeyPrefix + hashParts(parts...)
}

func hashParts(parts ...string) string {
	framed := make([]byte, 0, 256)
	for _, part := range parts {
		framed = append(binary.BigEndian.AppendUint64(framed, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(framed)
	return hex.EncodeToString(sum[:])
}

// stampedUUID starts with now in milliseconds. uuid.NewV7 will not do: it never goes back in time,
// so after a clock that ran fast is corrected, its keys would look younger than they are.
func stampedUUID(now time.Time, version uint64) uuid.UUID {
	id := uuid.New()
	binary.BigEndian.PutUint64(id[:8], uint64(now.UnixMilli())<<16|version<<12|uint64(binary.BigEndian.Uint16(id[6:8])&0x0fff))
	return id
}

// timeInKey reads the time from a key of the client's or of NewIdempotencyKey. It is zero for any other.
func timeInKey(key string) time.Time {
	text, isClients := strings.CutPrefix(key, timedKeyPrefix)
	id, err := uuid.Parse(text)
	if err == nil && (isClients && id.Version() == 7 || id.Version() == 8 && bytes.Equal(id[markAt:], markOf(id))) {
		return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:8]) >> 16))
	}
	return time.Time{}
}

// idempotencyKey is a key, its first use, and the last moment to send it. Both times are zero if its age is unknown.
type idempotencyKey struct {
	value              string
	firstUsed, expires time.Time
}

func keyFirstUsedAt(value string, first time.Time) idempotencyKey {
	if first.IsZero() {
		return idempotencyKey{value: value}
	}
	// Round drops the monotonic clock, which stands still while a machine sleeps.
	return idempotencyKey{value, first, first.Round(0).Add(keyLifetime - clockSkewMargin)}
}

func (k idempotencyKey) expiredAt(t time.Time) bool {
	return !k.expires.IsZero() && !t.Before(k.expires)
}

func newTimedKey(now time.Time) idempotencyKey {
	return keyFirstUsedAt(timedKeyPrefix+stampedUUID(now, 7).String(), now)
}

// chosenKey returns the key that the call's options give, if they give one.
func (s callSettings) chosenKey(secret apiKey) (idempotencyKey, error) {
	if s.givenKey == nil {
		return idempotencyKey{}, must(s.keyFirstUsed == nil, "WithKeyFirstUsed has no key to apply to: pass WithIdempotencyKey too")
	}
	key := *s.givenKey
	if err := checkIdempotencyKey(key, secret); err != nil {
		return idempotencyKey{}, err
	}
	first := timeInKey(key)
	if s.keyFirstUsed == nil {
		return keyFirstUsedAt(key, first), nil
	}
	// The client's own key was sent as it was made, so no later time can be true of it.
	if first.IsZero() || !strings.HasPrefix(key, timedKeyPrefix) || s.keyFirstUsed.Before(first) {
		first = *s.keyFirstUsed
	}
	return keyFirstUsedAt(key, first), checkFirstUse(*s.keyFirstUsed)
}

func checkIdempotencyKey(key string, secret apiKey) error {
	switch {
	case key == "":
		return errors.New("WithIdempotencyKey: the idempotency key is empty: pass the intent's key, or derive it from parts that are not all empty")
	case !printableASCII(key) || key != strings.TrimSpace(key):
		return errors.New("WithIdempotencyKey: the idempotency key must be printable ASCII with no space or line end around it: " +
			"trim it, or pass it through DeriveIdempotencyKey")
	case len(key) > maxKeyLength:
		return fmt.Errorf("WithIdempotencyKey: the idempotency key has %d characters and the limit is %d: pass it through DeriveIdempotencyKey",
			len(key), maxKeyLength)
	case strings.Contains(key, secret.secret()):
		return errors.New("WithIdempotencyKey: the idempotency key holds the API key, and would show it in logs: use NewIdempotencyKey")
	}
	return nil
}

func checkFirstUse(first time.Time) error {
	switch {
	case first.IsZero():
		return errors.New("WithKeyFirstUsed: the time is zero: store time.Now() with the key before its first call, and pass that")
	case time.Until(first) > clockSkewMargin:
		return fmt.Errorf("WithKeyFirstUsed: %s is in the future: check the stored time's zone and unit, and this machine's clock",
			first.Format(time.RFC3339))
	}
	return nil
}

func printableASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
