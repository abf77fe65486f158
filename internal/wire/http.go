package wire

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"net/url"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fileverity/fileverity-go/internal/upload"
)

const userAgent = "fileverity-go"

// Envelope is all that goes with a request besides its target and its body.
type Envelope struct {
	BaseURL *url.URL
	APIKey  APIKey
	// IdempotencyKey is empty for a request that has none.
	IdempotencyKey string
	// Header has the user's own headers.
	Header http.Header
}

// httpParts holds the parts of a request in one allocation.
type httpParts struct {
	retryable retryablehttp.Request
	plain     http.Request
	url       url.URL
	values    [5]string // of the client's own headers
}

// noHeader is never written to.
var noHeader = http.Header{}

// HTTP builds the request that each attempt sends a copy of. Its header comes apart, for exchange.Exchange.
func (r *Request) HTTP(ctx context.Context, e Envelope) (*retryablehttp.Request, http.Header) {
	parts := &httpParts{url: r.below(e.BaseURL)}
	plain := http.Request{
		Method: r.Method, URL: &parts.url, Header: noHeader,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	parts.plain = *plain.WithContext(ctx)
	req := &parts.retryable
	req.Request = &parts.plain

	header, values := make(http.Header), parts.values[:0]
	set := func(name, value string) {
		values = append(values, value)
		header[name] = values[len(values)-1 : len(values) : len(values)]
	}
	set("Authorization", e.APIKey())
	set("User-Agent", userAgent)
	set("Accept", "application/json")
	if e.IdempotencyKey != "" {
		set(idempotencyKeyHeader, e.IdempotencyKey)
	}
	maps.Copy(header, e.Header)

	if contentType, size, open := r.body(e); open != nil {
		set("Content-Type", contentType)
		_ = req.SetBody(open) // it fails only if open does
		req.ContentLength = size
	}
	return req, header
}

// body gives a ReaderFunc, since go-retryablehttp would buffer or rewind anything else. It is nil if there is no body.
func (r *Request) body(e Envelope) (contentType string, size int64, open retryablehttp.ReaderFunc) {
	if file := r.File; file != nil {
		// The same intent gets the same boundary in every process, and whoever wrote the file cannot guess it.
		sum := sha256.Sum256([]byte(e.APIKey.secret() + " " + e.IdempotencyKey))
		boundary := hex.EncodeToString(sum[:16])
		form := upload.NewForm(file.layout, boundary, file.content)
		open = func() (io.Reader, error) { return form.NewReader(file.progress), nil }
		return "multipart/form-data; boundary=" + boundary, form.Size(), open
	}
	if json := r.json; json != nil {
		open = func() (io.Reader, error) { return bytes.NewReader(json), nil }
		return "application/json", int64(len(json)), open
	}
	return "", 0, nil
}
