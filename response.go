package fileverity

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/fileverity/fileverity-go/internal/watchdog"
)

const (
	requestIDHeader = "X-Request-Id"
	replayedHeader  = "Idempotent-Replayed"

	defaultMaxResponseBytes = 32 << 20

	// Less than this of a response is not progress, or one that trickles in for ever would never time out.
	progressStep = 32 << 10
)

var errTooLarge = errors.New("the response is too large")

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

func newResponse(resp *http.Response, body []byte) Response {
	return Response{
		StatusCode: resp.StatusCode,
		Header:     resp.Header,
		Body:       body,
		RequestID:  resp.Header.Get(requestIDHeader),
		Replayed:   strings.EqualFold(resp.Header.Get(replayedHeader), "true"),
	}
}

func (r *Response) succeeded() bool { return r.StatusCode/100 == 2 }

func (r *Response) asError(cause error) *Error {
	return &Error{StatusCode: r.StatusCode, RequestID: r.RequestID, Body: r.Body, cause: cause}
}

// readBody reads a whole body of at most limit bytes.
func readBody(resp *http.Response, limit int64, dog *watchdog.Watchdog) ([]byte, error) {
	if resp.Body == http.NoBody {
		return nil, nil
	}
	if resp.ContentLength > limit {
		return nil, errTooLarge
	}
	capacity := int64(bytes.MinRead)
	if resp.ContentLength > 0 {
		capacity = min(resp.ContentLength, defaultMaxResponseBytes) + 1 // room to see the end without growing
	}
	body := make([]byte, 0, capacity)
	for {
		before := len(body)
		n, err := resp.Body.Read(body[before:cap(body)])
		body = body[:before+n]
		switch size := int64(len(body)); {
		case size > limit:
			return nil, errTooLarge
		case err == io.EOF && endsWithConnection(resp) && breaksOff(body):
			return body, io.ErrUnexpectedEOF
		case err == io.EOF:
			return body, nil
		case err != nil:
			return body, err
		case len(body) == cap(body):
			body = append(make([]byte, 0, min(2*size, limit)+1), body...)
		}
		if len(body)/progressStep > before/progressStep {
			dog.Progress()
		}
	}
}

// endsWithConnection reports whether a success has no framing, so that only its JSON can show that it was cut.
func endsWithConnection(resp *http.Response) bool {
	return resp.StatusCode/100 == 2 && resp.Close && resp.ContentLength < 0 && len(resp.TransferEncoding) == 0
}

func breaksOff(body []byte) bool {
	err := json.NewDecoder(bytes.NewReader(body)).Decode(new(json.RawMessage))
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}
