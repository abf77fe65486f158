package fileverity

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/fileverity/fileverity-go/internal/watchdog"
)

const (
	userAgent = "fileverity-go"

	// A body up to smallStep goes out at once. A larger one is watched, a step at a time: small steps at first,
	// so that a slow link shows progress, and larger ones, which cost less, once it has carried megabytes.
	smallStep      = 64 << 10
	largeStep      = 256 << 10
	largeStepAfter = 16 << 20

	// Above this size, a server that refuses the request early tends to break the pipe before its answer is read.
	expectContinueAbove = 256 << 10
)

var errConnectionLost = errors.New("the connection was lost before an answer came")

// request is the storage of one attempt's http.Request, kept together to save allocations.
type request struct {
	url          url.URL
	trace        httptrace.ClientTrace
	headerValues [6]string
	json         []byte
}

func (a *attempt) newRequest(ctx context.Context, c *call) *http.Request {
	a.url = c.target.below(c.client.baseURL)
	a.trace = httptrace.ClientTrace{
		GetConn:      func(string) { a.soughtConnection.Store(true) },
		GotConn:      func(httptrace.GotConnInfo) { a.connected.Store(true) },
		WroteHeaders: func() { a.sends.Add(1) },
	}
	req := http.Request{
		Method: c.target.method, URL: &a.url, Host: a.url.Host, Header: make(http.Header, len(a.headerValues)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Close: c.client.stalled.Load() && c.client.stalled.Swap(false),
	}
	set := func(name, value string) {
		i := len(req.Header)
		a.headerValues[i] = value
		req.Header[name] = a.headerValues[i : i+1 : i+1]
	}
	set("Authorization", c.client.apiKey())
	set("User-Agent", userAgent)
	set("Accept", "application/json")
	if c.key != "" {
		set(idempotencyKeyHeader, c.key)
	}

	switch {
	case c.form != nil:
		set("Content-Type", "multipart/form-data; boundary="+c.boundary)
		a.transfer, req.ContentLength = c.form.Start(c.progress), c.form.Size()
	case c.json != nil:
		set("Content-Type", "application/json")
		a.json, req.ContentLength = c.json, int64(len(c.json))
	}
	if req.ContentLength > 0 {
		req.Body, req.GetBody = a.newBody(), a.bodyUnlessSent
	}
	if req.ContentLength > expectContinueAbove {
		set("Expect", "100-continue")
	}
	return req.WithContext(httptrace.WithClientTrace(ctx, &a.trace))
}

// bodyUnlessSent lets net/http move to another connection only while nothing has gone out.
// Past that, its silent resend would hide an attempt that may have been billed.
func (a *attempt) bodyUnlessSent() (io.ReadCloser, error) {
	if a.sends.Load() > 0 {
		return nil, errConnectionLost
	}
	return a.newBody(), nil
}

func (a *attempt) newBody() io.ReadCloser {
	switch {
	case a.transfer != nil:
		return &watchedBody{reader: a.transfer.NewReader(), watchdog: &a.watchdog}
	case len(a.json) > smallStep:
		return &watchedBody{reader: bytes.NewReader(a.json), watchdog: &a.watchdog}
	default:
		// net/http knows these types, and writes them together with the headers.
		return io.NopCloser(bytes.NewReader(a.json))
	}
}

// watchedBody takes each read as proof that the bytes before it were sent.
type watchedBody struct {
	reader   io.Reader
	watchdog *watchdog.Watchdog
	sent     int64
}

func (b *watchedBody) Read(p []byte) (int, error) {
	step := smallStep
	if b.sent > largeStepAfter {
		step = largeStep
	}
	n, err := b.reader.Read(p[:min(len(p), step)])
	b.sent += int64(n)
	if err == io.EOF {
		b.watchdog.Sent(b.sent)
	} else {
		b.watchdog.Progress()
	}
	return n, err
}

func (*watchedBody) Close() error { return nil }
