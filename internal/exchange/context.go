package exchange

import (
	"bytes"
	"context"
	"io"
	"net/http"
)

// attemptContext lets the transport below the user's middleware find the attempt that a request belongs to.
type attemptContext struct {
	context.Context
	attempt *attempt
}

type attemptKey struct{}

func (c *attemptContext) Value(key any) any {
	if key == (attemptKey{}) {
		return c.attempt
	}
	return c.Context.Value(key)
}

// NoteHandedOver records that req goes to a transport that is not net/http's. Such a transport may tell the trace
// nothing and leave the body unread, which would otherwise look as if middleware had refused the request.
func NoteHandedOver(req *http.Request) {
	if a, ok := req.Context().Value(attemptKey{}).(*attempt); ok {
		a.handedOver.Store(true)
	}
}

// NeedsConnection reports whether the request with this context is still waiting for a connection.
func NeedsConnection(ctx context.Context) bool {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	return !ok || a.trace.isConnecting()
}

// Unguard returns a copy of req with a plain body in memory, if its body is a small one that was guarded on its way
// through middleware. net/http writes only a plain body together with the headers. For any other request it returns nil.
func Unguard(req *http.Request) (*http.Request, error) {
	a, ok := req.Context().Value(attemptKey{}).(*attempt)
	small := req.Body != nil && req.ContentLength > 0 && req.ContentLength <= smallStep
	if !ok || !small || !a.outgoing.guarded.Swap(false) {
		return nil, nil
	}
	defer req.Body.Close()
	content, err := io.ReadAll(req.Body) // middleware may have put another body in its place
	if err != nil {
		return nil, err
	}
	unguarded := *req
	unguarded.Body = io.NopCloser(bytes.NewReader(content))
	return &unguarded, nil
}
