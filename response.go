package fileverity

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

const (
	requestIDHeader = "X-Request-Id"
	replayedHeader  = "Idempotent-Replayed"
)

// Response is the HTTP answer behind a result. Marshalled as JSON it keeps Body alone,
// so a stored result holds all that the service said, and no header or key.
type Response struct {
	StatusCode int         `json:"-"`
	Header     http.Header `json:"-"`
	// Body is the service's JSON, with every field, known to this package or not.
	Body json.RawMessage `json:"body,omitempty"`
	// RequestID names the last attempt. A replay has its own, not that of the request that ran.
	RequestID string `json:"-"`
	// IdempotencyKey is the key that was sent. Only a POST has one.
	IdempotencyKey string `json:"-"`
	// Replayed is true when this is the recorded answer to an earlier request with this key, as it was then.
	// It does not mean that the call was free: that request may be this call's own first attempt.
	// A call is known to be free only if Replayed is set and Attempts is at most 1.
	Replayed bool `json:"-"`
	// Attempts counts the requests that were tried, the successful one included.
	Attempts int `json:"-"`
}

func responseOf(f exchange.Facts) Response {
	return Response{
		StatusCode: f.Status,
		Header:     f.Header,
		Body:       f.Body,
		RequestID:  f.Header.Get(requestIDHeader),
		Replayed:   strings.EqualFold(f.Header.Get(replayedHeader), "true"),
	}
}

func succeeded(status int) bool { return status/100 == 2 }
