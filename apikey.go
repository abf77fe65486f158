package fileverity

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

// apiKey returns the Authorization header. It is a function so that no printer, however deep it reflects, can show it.
type apiKey func() string

func parseAPIKey(key string) (apiKey, error) {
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

func (k apiKey) secret() string { return k()[len(bearer):] }

func (k apiKey) isTest() bool { return strings.HasPrefix(k.secret(), testPrefix) }

func (k apiKey) redact(s string) string { return strings.ReplaceAll(s, k.secret(), redacted) }

// redactAnswer removes the key from an answer that echoes it, as error pages and debugging proxies do.
func (k apiKey) redactAnswer(f exchange.Facts) exchange.Facts {
	for _, values := range f.Header {
		for i, value := range values {
			if clean := k.redact(value); clean != value {
				values[i] = clean
			}
		}
	}
	if secret := []byte(k.secret()); bytes.Contains(f.Body, secret) {
		f.Body = bytes.ReplaceAll(f.Body, secret, []byte(redacted))
	}
	if f.TooLarge { // the cut may fall inside the key
		f.Body = f.Body[:max(len(f.Body)-len(k.secret()), 0)]
	}
	return f
}

// redactError keeps what errors.Is finds in err, and drops the rest if its text holds the key.
func (k apiKey) redactError(err error) error {
	if err == nil || !strings.Contains(err.Error(), k.secret()) {
		return err
	}
	return &redactedError{text: k.redact(err.Error()), is: func(target error) bool { return errors.Is(err, target) }}
}

type redactedError struct {
	text string
	is   func(error) bool
}

func (e *redactedError) Error() string        { return e.text }
func (e *redactedError) Is(target error) bool { return e.is(target) }
