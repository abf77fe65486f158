package wire

import (
	"bytes"
	"errors"
	"strings"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

const (
	livePrefix = "fv_live_"
	testPrefix = "fv_test_"
	bearer     = "Bearer "
	redacted   = "[API key]"

	// testServerKey is fileveritytest.APIKey, which is no secret.
	testServerKey = "fv_test_fileveritytest"
)

// APIKey gives the value of the Authorization header. It is a function, so that no printer can show the key,
// however deep it reflects.
type APIKey func() string

// ParseAPIKey drops white space around the key, and checks its form. No error quotes the key.
func ParseAPIKey(key string) (APIKey, error) {
	key = strings.TrimSpace(key)
	switch {
	case key == "":
		return nil, errors.New("the API key is missing: set FILEVERITY_API_KEY or pass WithAPIKey")
	case !strings.HasPrefix(key, livePrefix) && !strings.HasPrefix(key, testPrefix), len(key) == len(livePrefix):
		return nil, errors.New("the API key is malformed: FILEVERITY_API_KEY or WithAPIKey must give the whole key, " +
			"which starts with fv_live_ or fv_test_, without quotes or \"Bearer\"")
	case !printableASCII(key) || strings.Contains(key, " "):
		return nil, errors.New("the API key has a space, a line break or a character outside ASCII in it: " +
			"copy it into FILEVERITY_API_KEY or WithAPIKey again")
	}
	header := bearer + key
	return func() string { return header }, nil
}

func (k APIKey) secret() string { return k()[len(bearer):] }

// IsTest reports whether it is a test key.
func (k APIKey) IsTest() bool { return strings.HasPrefix(k.secret(), testPrefix) }

// IsIn reports whether text holds the key.
func (k APIKey) IsIn(text string) bool { return strings.Contains(text, k.secret()) }

// Redact blanks the key in s.
func (k APIKey) Redact(s string) string { return strings.ReplaceAll(s, k.secret(), redacted) }

// RedactAnswer removes the key from an answer that echoes it, as error pages and debugging proxies do.
func (k APIKey) RedactAnswer(f *exchange.Facts) {
	for _, values := range f.Header {
		for i, value := range values {
			if clean := k.Redact(value); clean != value {
				values[i] = clean
			}
		}
	}
	if secret := []byte(k.secret()); bytes.Contains(f.Body, secret) {
		f.Body = bytes.ReplaceAll(f.Body, secret, []byte(redacted))
	}
	if f.TooLarge { // the body was cut, perhaps in the middle of the key
		f.Body = f.Body[:max(len(f.Body)-len(k.secret()), 0)]
	}
}

// RedactError returns err, unless its text holds the key. Then it returns a stand-in that errors.Is still sees through.
func (k APIKey) RedactError(err error) error {
	if err == nil || !k.IsIn(err.Error()) {
		return err
	}
	return &redactedError{text: k.Redact(err.Error()), is: func(target error) bool { return errors.Is(err, target) }}
}

type redactedError struct {
	text string
	is   func(error) bool
}

func (e *redactedError) Error() string        { return e.text }
func (e *redactedError) Is(target error) bool { return e.is(target) }
