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

// Response is the HTTP answer behind a result.
type Response struct {
	StatusCode int
	Header     http.Header
	// Body is the service's JSON, with every field, known to this package or not.
	Body json.RawMessage
	// RequestID names the last attempt. A replay has its own, not that of the request that ran.
	RequestID string
	// IdempotencyKey is the key that was sent. Only a POST has one.
	IdempotencyKey string
	// Replayed is true when the service answered from its record of an earlier request with this key,
	// and so ran and billed nothing. The body is as it was then.
	Replayed bool
	// Attempts counts the requests that were tried, the successful one included.
	Attempts int
}

// result is what a successful answer is decoded into.
type result interface {
	decode(Response) error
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
