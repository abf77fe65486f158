package fileverity

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

	// The promise rests on the first two, and the rest frame the request or its answer.
	ownHeaders = []string{
		"Authorization", idempotencyKeyHeader, "Accept", "Accept-Encoding", "Content-Type", "Content-Length", "Content-Encoding",
		"Host", "Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Expect",
	}
)

// checkHeader never quotes a value, or a name that is not one, since either may be a secret.
func checkHeader(name, value string) error {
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
