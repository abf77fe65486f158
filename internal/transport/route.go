package transport

import (
	"crypto/tls"
	"net/http"
	"reflect"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// route sees each request that reaches the client's own transport. The last middleware holds that transport itself,
// so nothing can be put around it. Instead route is registered with it, as the handler of http and https.
type route struct {
	// pool makes the connections. It is the transport that route is registered with, unless that was to speak HTTP/2.
	pool     *http.Transport
	separate bool // pool is another transport
	// followsDefault sends requests to a mock or a tracer that has replaced http.DefaultTransport.
	// A test that has put a mock there must not reach the network.
	followsDefault bool
}

// addRoute returns the transport that makes the connections of t from now on.
func addRoute(t *http.Transport, followsDefault bool) *http.Transport {
	r := &route{pool: t, followsDefault: followsDefault}
	if speaksHTTP2(t) {
		// HTTP/2 has taken the place for https that route needs. So t gives it up, and a copy makes the connections.
		r.pool = t.Clone()
		r.separate = true
		unregisterHTTP2(t)
	}
	for _, scheme := range []string{"http", "https"} {
		func() {
			defer func() { _ = recover() }() // the user's middleware has registered its own handler, which stays
			t.RegisterProtocol(scheme, r)
		}()
	}
	return r.pool
}

// unregisterHTTP2 frees the place for https in t, and leaves its settings as they are for middleware that copies it.
// net/http sets up HTTP/2 once, when a transport is first used or copied. So a fresh copy does that with HTTP/2 off.
func unregisterHTTP2(t *http.Transport) {
	protocols, offered := t.Protocols, t.TLSClientConfig
	*t = *t.Clone()
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	t.Clone()
	t.Protocols, t.TLSClientConfig = protocols, offered
}

func (r *route) RoundTrip(req *http.Request) (*http.Response, error) {
	if current := http.DefaultTransport; r.followsDefault && isForeign(current) {
		return foreign{current}.RoundTrip(req)
	}
	plain, err := exchange.Unguard(req)
	switch {
	case err != nil:
		return nil, err
	case plain != nil:
		return r.pool.RoundTrip(plain)
	case r.separate:
		return r.pool.RoundTrip(req)
	}
	return nil, http.ErrSkipAltProtocol // the transport sends it as usual
}

// hasTLSSettings reports whether middleware has said anything about TLS. Another transport would ignore that.
func hasTLSSettings(t *http.Transport) bool {
	if dialsTLSItself(t) {
		return true
	}
	config := t.TLSClientConfig
	// Setting up HTTP/2 makes a configuration with nothing but the protocols.
	return config != nil && !reflect.DeepEqual(config, &tls.Config{NextProtos: config.NextProtos})
}

// dialsTLSItself reports whether t has a dialer that makes it ignore its TLSClientConfig.
func dialsTLSItself(t *http.Transport) bool {
	return t.DialTLSContext != nil || t.DialTLS != nil //nolint:staticcheck // deprecated, but net/http still honours it
}

// foreign is a transport that is not net/http's, such as a mock or a tracer.
type foreign struct{ next http.RoundTripper }

func isForeign(t http.RoundTripper) bool {
	_, plain := t.(*http.Transport)
	return t != nil && !plain
}

func (f foreign) RoundTrip(req *http.Request) (*http.Response, error) {
	exchange.NoteHandedOver(req)
	return f.next.RoundTrip(req.Clone(req.Context())) // it may change the request
}
