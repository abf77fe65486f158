package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

// tunnelError is a proxy's answer to CONNECT. net/http would report only its reason phrase, such as "Unauthorized".
type tunnelError struct {
	proxy  string
	status int
}

func (e tunnelError) Error() string {
	text := fmt.Sprintf("the proxy at %s answered CONNECT with %d %s", e.proxy, e.status, http.StatusText(e.status))
	if e.status == http.StatusProxyAuthRequired {
		text += ": check the user and password in HTTPS_PROXY"
	}
	return text
}

func checkTunnel(_ context.Context, proxy *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	return tunnelError{proxy: proxy.Host, status: resp.StatusCode}
}

// IsRefusedByProxy reports whether a proxy refused the tunnel in a way that asking again will not change.
func IsRefusedByProxy(err error) bool {
	tunnel, ok := errors.AsType[tunnelError](err)
	return ok && tunnel.status/100 == 4 &&
		tunnel.status != http.StatusRequestTimeout && tunnel.status != http.StatusTooManyRequests
}
