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
		// HTTP/2 has registered itself for https, and net/http cannot undo that. So a copy makes the connections.
		// t becomes another copy, since a copy has nothing registered, and the "h2" entry keeps HTTP/2 out of it.
		r.pool = t.Clone()
		r.separate = true
		*t = *t.Clone()
		t.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{"h2": nil}
	}
	for _, scheme := range []string{"http", "https"} {
		func() {
			defer func() { _ = recover() }() // the user's middleware has registered its own handler, which stays
			t.RegisterProtocol(scheme, r)
		}()
	}
	return r.pool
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
	if t.DialTLSContext != nil || t.DialTLS != nil { //nolint:staticcheck // deprecated, but net/http still honours it
		return true
	}
	config := t.TLSClientConfig
	// Setting up HTTP/2 makes a configuration with nothing but the protocols.
	return config != nil && !reflect.DeepEqual(config, &tls.Config{NextProtos: config.NextProtos})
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
