// Package transport builds the HTTP transport that a client uses unless it is given one.
package transport

import (
	"net/http"
	"time"
)

const (
	idleConnections = 1024

	// Load balancers commonly drop idle connections at 60 s. Closing first keeps a request from racing with that.
	idleTimeout = 50 * time.Second

	// Without pings, every retry reuses an HTTP/2 connection that died silently.
	pingTimeout = 15 * time.Second
)

// New returns a transport with a pool of its own.
func New() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		OnProxyConnectResponse: checkTunnel,
		DialContext:            dial,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    idleConnections,
		IdleConnTimeout:        idleTimeout,
		TLSHandshakeTimeout:    10 * time.Second,
		ExpectContinueTimeout:  time.Second,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingTimeout, PingTimeout: pingTimeout},
	}
}
