// Package transport builds the HTTP transport that a client uses unless it is given one.
package transport

import (
	"net/http"
	"slices"
	"time"
)

const (
	// maxConnections keeps a crowd from using up descriptors, here or at a proxy. Further calls wait for a free one.
	maxConnections = 512

	// Load balancers commonly drop idle connections at 60 s. Closing first keeps a request from racing with that.
	idleTimeout = 50 * time.Second

	// A handshake may have to share a slow link with uploads.
	connectTimeout = 30 * time.Second
)

// New returns a transport with a pool of its own. It speaks HTTP/1.1: docs/architecture.md says why.
func New() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            dial,
		MaxConnsPerHost:        maxConnections,
		MaxIdleConnsPerHost:    maxConnections,
		IdleConnTimeout:        idleTimeout,
		TLSHandshakeTimeout:    connectTimeout,
		ExpectContinueTimeout:  time.Second, // for middleware that adds Expect
	}
}

// Finish readies t for use, once middleware has had its chance to change it.
func Finish(t *http.Transport) {
	t.Clone() // which sets up HTTP/2, if middleware asked for it
	// A TLS configuration that came from another transport may offer a protocol that this one does not speak.
	if config := t.TLSClientConfig; config != nil && t.TLSNextProto["h2"] == nil && slices.Contains(config.NextProtos, "h2") {
		t.TLSClientConfig = config.Clone()
		t.TLSClientConfig.NextProtos = nil
	}
	yieldToReplacedDefault(t)
}
