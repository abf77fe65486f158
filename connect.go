package fileverity

import (
	"errors"
	"net/http"
	"slices"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/transport"
)

// connect sets up the pool, unless the client shares another's, and puts the middleware around it.
func (c *Client) connect() error {
	var own *http.Transport
	switch given := c.httpClient.Transport; {
	case c.shared != nil && c.setsConnections:
		return errors.New("With keeps the client's connections: pass WithHTTPClient and WithTLSConfig to NewClient")
	case c.shared != nil:
	case given == nil:
		own = transport.New()
		own.TLSClientConfig = c.tlsConfig.Clone()
		c.httpClient.Transport = own
	case c.tlsConfig != nil:
		plain, ok := given.(*http.Transport)
		if !ok {
			return errors.New("WithTLSConfig cannot reach into the transport of WithHTTPClient: set TLS on that transport")
		}
		plain = plain.Clone()
		plain.TLSClientConfig, c.httpClient.Transport = c.tlsConfig.Clone(), plain
	}
	if c.shared == nil {
		c.shared = &shared{pool: c.httpClient.Transport}
	}

	for _, wrap := range slices.Backward(c.middleware) {
		if c.httpClient.Transport = wrap(c.httpClient.Transport); c.httpClient.Transport == nil {
			return errors.New("WithMiddleware: the function returned nil: return a RoundTripper")
		}
	}
	if own != nil {
		transport.Finish(own)
	}

	// With redirects off, an http.Client adds only cookies and a timeout to its transport.
	c.send = c.httpClient.Transport.RoundTrip
	if client := c.httpClient; client.Jar != nil || client.Timeout > 0 {
		client.Transport = withoutRedirects{client.Transport}
		c.send = client.Do
	}
	return nil
}

type withoutRedirects struct{ next http.RoundTripper }

func (t withoutRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	exchange.HideRedirect(resp)
	return resp, err
}
