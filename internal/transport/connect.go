package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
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
	given := s.Client.Transport
	switch {
	case given == nil:
		return connectOwn(s)
	case s.TLS != nil && (isForeign(given) || dialsTLSItself(given.(*http.Transport))):
		return nil, errors.New("WithTLSConfig cannot reach into the transport of WithHTTPClient: set TLS on that transport")
	case isForeign(given):
		s.Client.Transport = foreign{given}
	case s.TLS != nil:
		changed := given.(*http.Transport).Clone()
		changed.TLSClientConfig = s.TLS.Clone()
		offerOnlyWhatItSpeaks(changed)
		given = changed
		s.Client.Transport = changed
	}
	bare := Sender{pool: given, client: s.Client}
	return bare.wrap(s.Middleware)
}

func connectOwn(s Settings) (*Sender, error) {
	own := New()
	own.TLSClientConfig = s.TLS.Clone()
	bare := Sender{client: s.Client}
	bare.client.Transport = own
	sender, err := bare.wrap(s.Middleware)
	if err != nil {
		return nil, err
	}
	// The middleware has now had its chance to change the transport.
	followsDefault := s.TLS == nil && !hasTLSSettings(own)
	if own.DialContext != nil {
		own.DialContext = limitGrowth(own.DialContext)
	}
	offerOnlyWhatItSpeaks(own)
	sender.pool = addRoute(own, followsDefault)
	return sender, nil
}

// Wrap returns a sender on the same pool, with more middleware around that of s.
// It refuses middleware that changes the TLS settings of the pool: open connections would escape them.
func (s *Sender) Wrap(middleware []Middleware) (*Sender, error) {
	shared, exposed := s.client.Transport.(*http.Transport)
	if !exposed || len(middleware) == 0 {
		return s.wrap(middleware)
	}
	before := shared.Clone()
	wrapped, err := s.wrap(middleware)
	if describeTLS(shared) != describeTLS(before) {
		shared.TLSClientConfig = before.TLSClientConfig
		shared.DialTLSContext = before.DialTLSContext
		shared.DialTLS = before.DialTLS //nolint:staticcheck // deprecated, but net/http still honours it
		return nil, errors.New("the middleware of With cannot change the TLS of connections that clients share: set TLS in NewClient")
	}
	return wrapped, err
}

// describeTLS gives the TLS settings of t as text, since the functions among them cannot be compared otherwise.
func describeTLS(t *http.Transport) string {
	return fmt.Sprintf("%#v %p %p", t.TLSClientConfig.Clone(), t.DialTLSContext, t.DialTLS) //nolint:staticcheck // as above
}

func (s *Sender) wrap(middleware []Middleware) (*Sender, error) {
	wrapped := *s
	for _, wrap := range slices.Backward(middleware) {
		wrapped.client.Transport = wrap(wrapped.client.Transport)
		if wrapped.client.Transport == nil {
			return nil, errors.New("WithMiddleware: the function returned nil: return a RoundTripper")
		}
	}
	return &wrapped, nil
}

// HasMiddleware reports whether the user's code sees a request before the transport does.
// Middleware that only tunes the transport, and returns it, does not count.
func (s *Sender) HasMiddleware() bool {
	switch s.client.Transport.(type) {
	case *http.Transport, foreign:
		return false
	}
	return true
}

// Send makes one round trip, and leaves req as it is.
func (s *Sender) Send(req *http.Request) (*http.Response, error) {
	if s.HasMiddleware() || s.client.Jar != nil {
		req = req.Clone(req.Context()) // both may change it
	}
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

// withoutRedirects hides the target of a redirect from an http.Client. CheckRedirect comes too late: by then the client
// may have turned the answer into an error, over a target that it cannot parse or a body that it cannot get again.
type withoutRedirects struct{ next http.RoundTripper }

func (t withoutRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if resp != nil && resp.StatusCode/100 == 3 {
		resp.Header = resp.Header.Clone()
		resp.Header.Del("Location")
	}
	return resp, err
}
