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

	// A response makes progress only with each progressStep bytes. Otherwise one that trickles in would never time out.
	progressStep = 32 << 10
)

// readBody reads and closes a body. Past the limit, it keeps the start of an error and nothing of a success.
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
	if int64(len(body)) <= limit {
		return body, false, err
	}
	if success {
		return nil, true, nil
	}
	return body[:limit], true, nil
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
		if int64(len(body)) > limit || err == io.EOF {
			return body, nil
		}
		if err != nil {
			return body, err
		}
		if len(body) == cap(body) {
			body = grow(body, declared, limit)
		}
		if len(body)/progressStep > before/progressStep {
			dog.progress()
		}
	}
}

// grow doubles a full buffer. Towards a declared length it takes larger steps, and stops at that length.
func grow(body []byte, declared, limit int64) []byte {
	size := int64(len(body))
	capacity := 2 * size
	if declared >= size {
		capacity = min(4*size, declared)
	}
	return append(make([]byte, 0, min(capacity, limit)+1), body...)
}
