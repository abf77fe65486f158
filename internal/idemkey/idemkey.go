// Package idemkey makes idempotency keys, and knows when one is too old to prevent a second charge.
//
// Users store keys, so every format here is fixed for good. docs/idempotency.md lists them.
package idemkey

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	maxLength = 255

	// The service keeps a key for 24 hours. We stop 10 minutes sooner, since its clock and ours may differ.
	lifetime        = 24 * time.Hour
	clockSkewMargin = 10 * time.Minute
)

// Key is an idempotency key with its age. Both times are zero if the age is unknown, and then the key never expires.
type Key struct {
	Value string
	// FirstUsed is when the key was first sent, and Expires is the moment from which it must not be sent.
	FirstUsed, Expires time.Time
}

// FirstUsedAt returns the key with that value and that first use, which may be zero.
func FirstUsedAt(value string, first time.Time) Key {
	if first.IsZero() {
		return Key{Value: value}
	}
	// Round drops the monotonic clock, which stands still while a machine sleeps.
	return Key{Value: value, FirstUsed: first, Expires: first.Round(0).Add(lifetime - clockSkewMargin)}
}

// ExpiredAt reports whether sending the key at t could be billed again.
func (k Key) ExpiredAt(t time.Time) bool {
	return !k.Expires.IsZero() && !t.Before(k.Expires)
}

// Given checks a key that the user gave. statedFirstUse is nil if the user did not say when it was first sent.
func Given(value string, statedFirstUse *time.Time) (Key, error) {
	if err := checkValue(value); err != nil {
		return Key{}, err
	}
	made := timeIn(value)
	if statedFirstUse == nil {
		return FirstUsedAt(value, made), nil
	}
	first := *statedFirstUse
	// The client sends its own key as soon as it has made it, so a later first use cannot be true.
	if !made.IsZero() && strings.HasPrefix(value, timedPrefix) && made.Before(first) {
		first = made
	}
	return FirstUsedAt(value, first), checkFirstUse(*statedFirstUse)
}

func checkValue(value string) error {
	unprintable := func(r rune) bool { return r < ' ' || r > '~' }
	switch {
	case value == "":
		return errors.New("WithIdempotencyKey: the idempotency key is empty: pass the intent's key, or derive it from parts that are not all empty")
	case strings.ContainsFunc(value, unprintable) || value != strings.TrimSpace(value):
		return errors.New("WithIdempotencyKey: the idempotency key must be printable ASCII with no space or line end around it: " +
			"trim it, or pass it through DeriveIdempotencyKey")
	case len(value) > maxLength:
		return fmt.Errorf("WithIdempotencyKey: the idempotency key has %d characters and the limit is %d: pass it through DeriveIdempotencyKey",
			len(value), maxLength)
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
