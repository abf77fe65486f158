package exchange

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
)

// Less than this of a response is not progress, or one that trickles in for ever would never time out.
const progressStep = 32 << 10

// readBody reads and closes a body of at most limit bytes.
func readBody(resp *http.Response, limit int64, dog *watchdog) (body []byte, tooLarge bool, err error) {
	defer closeBody(resp)
	if resp.Body == nil || resp.Body == http.NoBody {
		return nil, false, nil
	}
	if resp.ContentLength > limit {
		return nil, true, nil
	}
	capacity := int64(bytes.MinRead)
	if resp.ContentLength > 0 {
		capacity = min(resp.ContentLength, 32<<20) + 1 // room to see the end without growing
	}
	body = make([]byte, 0, capacity)
	for {
		before := len(body)
		n, err := resp.Body.Read(body[before:cap(body)])
		body = body[:before+n]
		switch size := int64(len(body)); {
		case size > limit:
			return nil, true, nil
		case err == io.EOF && endsWithConnection(resp) && breaksOff(body):
			return body, false, io.ErrUnexpectedEOF
		case err == io.EOF:
			return body, false, nil
		case err != nil:
			return body, false, err
		case len(body) == cap(body):
			body = append(make([]byte, 0, min(2*size, limit)+1), body...)
		}
		if len(body)/progressStep > before/progressStep {
			dog.progress()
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
