package wire

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	idempotencyKeyHeader = "Idempotency-Key"
	requestIDHeader      = "X-Request-Id"
	replayedHeader       = "Idempotent-Replayed"
)

var (
	headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

	// The promise rests on the first two, and the rest frame the request or its answer.
	ownHeaders = []string{
		"Authorization", idempotencyKeyHeader, "Accept", "Accept-Encoding", "Content-Type", "Content-Length", "Content-Encoding",
		"Host", "Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Expect",
	}
)

// CheckHeader refuses a header that a user may not add. It quotes neither the value nor a malformed name,
// since either may be a secret.
func CheckHeader(name, value string) error {
	switch {
	case !headerName.MatchString(name):
		return errors.New(`WithHeader: the header's name is empty or has a character that HTTP does not allow: pass one such as "X-Tenant"`)
	case slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)):
		return fmt.Errorf("WithHeader: the client sets %s itself: for a key, use WithAPIKey or WithIdempotencyKey", name)
	case strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
		return fmt.Errorf("WithHeader: the value of %s has a line break or another control character: remove it", name)
	}
	return nil
}

// RequestID returns the id that the service gave to the request.
func RequestID(answer http.Header) string { return answer.Get(requestIDHeader) }

// IsReplay reports whether the service answered from its record of an earlier request with the same key.
func IsReplay(answer http.Header) bool { return strings.EqualFold(answer.Get(replayedHeader), "true") }

func printableASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
