// Package transport builds a client's way to the server: a tuned HTTP transport, or the user's own, under the user's middleware.
package transport

import (
	"net/http"
	"slices"
	"time"
)

const (
	// maxConnections bounds a crowd of slow calls. Further calls wait for a free connection.
	maxConnections = 8192

	// Load balancers commonly drop idle connections at 60 s. Closing first keeps a request from racing with that.
	idleTimeout = 50 * time.Second

	// A handshake may have to share a slow link with uploads.
	connectTimeout = 30 * time.Second

	// Calls share an HTTP/2 connection, so a dead one may never be idle. A ping finds it before the default
	// attempt timeout ends. The wait for the answer is long, since on a slow link a ping queues behind uploads.
	pingAfter   = 15 * time.Second
	pingTimeout = time.Minute
)

// New returns a transport with a pool of its own. It speaks HTTP/1.1: docs/architecture.md says why.
func New() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            dial,
		MaxConnsPerHost:        connectionLimit(),
		MaxIdleConnsPerHost:    freeConnections,
		IdleConnTimeout:        idleTimeout,
		TLSHandshakeTimeout:    connectTimeout,
		ExpectContinueTimeout:  time.Second, // for middleware that adds Expect
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
	}
}

// speaksHTTP2 must not be called until the settings of t are final.
func speaksHTTP2(t *http.Transport) bool {
	t.Clone() // which makes net/http set up HTTP/2, if it was asked for
	return t.TLSNextProto["h2"] != nil
}

// offerOnlyWhatItSpeaks mends a TLS configuration that came from another transport. If it offered HTTP/2,
// a server would choose that, and would not understand the HTTP/1.1 that follows.
func offerOnlyWhatItSpeaks(t *http.Transport) {
	if !speaksHTTP2(t) && t.TLSClientConfig != nil && slices.Contains(t.TLSClientConfig.NextProtos, "h2") {
		t.TLSClientConfig = t.TLSClientConfig.Clone()
		t.TLSClientConfig.NextProtos = nil
	}
}
