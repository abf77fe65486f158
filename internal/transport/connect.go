package transport

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// Middleware wraps a transport.
type Middleware = func(http.RoundTripper) http.RoundTripper

// Settings is what the user has said about connections. The zero value gives the tuned transport.
type Settings struct {
	Client http.Client
	TLS    *tls.Config
	// Middleware has the outermost first.
	Middleware []Middleware
}

// Sender sends requests through the user's middleware and a pool of connections. It follows no redirect.
type Sender struct {
	pool   http.RoundTripper // below the middleware
	client http.Client       // its Transport is the outermost middleware
}

// Connect sets up a pool, and puts the middleware around it.
func Connect(s Settings) (*Sender, error) {
	var own *http.Transport
	switch given := s.Client.Transport; {
	case given == nil:
		own = New()
		own.TLSClientConfig = s.TLS.Clone()
		s.Client.Transport = own
	case s.TLS != nil:
		plain, ok := given.(*http.Transport)
		if !ok {
			return nil, errors.New("WithTLSConfig cannot reach into the transport of WithHTTPClient: set TLS on that transport")
		}
		plain = plain.Clone()
		plain.TLSClientConfig = s.TLS.Clone()
		s.Client.Transport = plain
	}
	bare := Sender{pool: s.Client.Transport, client: s.Client}
	sender, err := bare.Wrap(s.Middleware)
	if own != nil {
		Finish(own)
	}
	return sender, err
}

// Wrap returns a sender on the same pool, with more middleware around that of s.
func (s *Sender) Wrap(middleware []Middleware) (*Sender, error) {
	wrapped := *s
	for _, wrap := range slices.Backward(middleware) {
		wrapped.client.Transport = wrap(wrapped.client.Transport)
		if wrapped.client.Transport == nil {
			return nil, errors.New("WithMiddleware: the function returned nil: return a RoundTripper")
		}
	}
	return &wrapped, nil
}

// Send makes one round trip.
func (s *Sender) Send(req *http.Request) (*http.Response, error) {
	// With redirects off, an http.Client adds only cookies and a timeout to its transport.
	if s.client.Jar == nil && s.client.Timeout <= 0 {
		return s.client.Transport.RoundTrip(req)
	}
	client := s.client
	client.Transport = withoutRedirects{client.Transport}
	return client.Do(req)
}

// CloseIdleConnections closes the pooled connections that no request is using.
func (s *Sender) CloseIdleConnections() {
	if pool, ok := s.pool.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}

type withoutRedirects struct{ next http.RoundTripper }

func (t withoutRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	exchange.HideRedirect(resp)
	return resp, err
}
