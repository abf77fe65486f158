package exchange

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"
)

const (
	// MaxErrorBody is how much is read of an answer that is not a success.
	MaxErrorBody = 64 << 10

	// Less than this of a response is not progress, or one that trickles in for ever would never time out.
	progressStep = 32 << 10
)

// readBody reads and closes a body.
func readBody(resp *http.Response, limit int64, dog *watchdog) (body []byte, tooLarge bool, err error) {
	defer closeBody(resp)
	success := resp.StatusCode/100 == 2
	switch {
	// The body of a 101 is the bare connection, which no context ends.
	case resp.Body == nil, resp.Body == http.NoBody, resp.StatusCode == http.StatusSwitchingProtocols:
		return nil, false, nil
	case !success:
		limit = min(limit, MaxErrorBody)
	case resp.ContentLength > limit:
		return nil, true, nil
	}
	content, err := decompressed(resp)
	if err != nil {
		return nil, false, err
	}
	body, err = readUpTo(content, resp.ContentLength, limit, dog)
	switch {
	case int64(len(body)) <= limit:
	case success:
		return nil, true, nil
	default:
		return body[:limit], true, nil
	}
	return body, false, err
}

// decompressed does what net/http leaves undone when middleware has set Accept-Encoding.
func decompressed(resp *http.Response) (io.Reader, error) {
	switch strings.ToLower(resp.Header.Get("Content-Encoding")) {
	case "gzip", "x-gzip":
		return gzip.NewReader(resp.Body)
	case "deflate":
		return zlib.NewReader(resp.Body)
	}
	return resp.Body, nil
}

// readUpTo stops soon after limit. Its buffer follows the bytes that arrive, since a declared length can be a lie.
func readUpTo(r io.Reader, declared, limit int64, dog *watchdog) ([]byte, error) {
	capacity := int64(bytes.MinRead)
	if declared > 0 {
		capacity = min(declared, progressStep) + 1 // room to see the end without growing
	}
	body := make([]byte, 0, capacity)
	for {
		before := len(body)
		n, err := r.Read(body[before:cap(body)])
		body = body[:before+n]
		switch size := int64(len(body)); {
		case size > limit, err == io.EOF:
			return body, nil
		case err != nil:
			return body, err
		case len(body) == cap(body):
			if capacity = 2 * size; declared >= size {
				capacity = min(4*size, declared)
			}
			body = append(make([]byte, 0, min(capacity, limit)+1), body...)
		}
		if len(body)/progressStep > before/progressStep {
			dog.progress()
		}
	}
}
