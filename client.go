package fileverity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/fileverity/fileverity-go/internal/throttle"
	"github.com/fileverity/fileverity-go/internal/transport"
)

// Client calls the Fileverity API. It is safe for concurrent use. Make one and share it,
// so that all calls share its connections and its view of the rate limit.
type Client struct {
	apiKey    apiKey
	baseURL   *url.URL
	defaults  settings
	observers []func(context.Context, Attempt)
	throttle  throttle.Throttle

	send func(*http.Request) (*http.Response, error)
	pool http.RoundTripper // below the middleware

	// A stall during which no call got an answer may mean that an HTTP/2 connection died silently.
	// It sets stalled, and the next request retires the connection.
	answers atomic.Uint64
	stalled atomic.Bool
}

// NewClient returns a client for the API key in FILEVERITY_API_KEY and, if it is set, the base URL in
// FILEVERITY_BASE_URL. Options override both. It sends nothing; a missing key or a bad option is [ErrInvalidArgument].
func NewClient(opts ...Option) (*Client, error) {
	cfg := config{
		apiKey:   os.Getenv("FILEVERITY_API_KEY"),
		baseURL:  cmp.Or(os.Getenv("FILEVERITY_BASE_URL"), defaultBaseURL),
		settings: defaultSettings(),
	}
	client, err := cfg.build(opts)
	if err != nil {
		return nil, invalidArgument(err)
	}
	return client, nil
}

func (cfg *config) build(opts []Option) (client *Client, err error) {
	for _, opt := range opts {
		if opt == nil {
			return nil, errNilOption
		}
		if err := opt.applyToClient(cfg); err != nil {
			return nil, err
		}
	}
	client = &Client{defaults: cfg.settings, observers: cfg.observers}
	if client.apiKey, err = parseAPIKey(cfg.apiKey); err != nil {
		return nil, err
	}
	if client.baseURL, err = parseBaseURL(cfg.baseURL); err != nil {
		return nil, err
	}
	return client, client.connect(cfg.httpClient, cfg.middleware)
}

func (c *Client) connect(httpClient http.Client, middleware []func(http.RoundTripper) http.RoundTripper) error {
	if httpClient.Transport == nil {
		httpClient.Transport = transport.New()
	}
	c.pool = httpClient.Transport
	for _, wrap := range slices.Backward(middleware) {
		if httpClient.Transport = wrap(httpClient.Transport); httpClient.Transport == nil {
			return errors.New("WithMiddleware: the function returned nil: return a RoundTripper")
		}
	}
	// With redirects off, an http.Client adds only cookies and a timeout to its transport.
	c.send = httpClient.Transport.RoundTrip
	if httpClient.Jar != nil || httpClient.Timeout > 0 {
		httpClient.Transport = withoutRedirects{httpClient.Transport}
		c.send = httpClient.Do
	}
	return nil
}

// withoutRedirects hides a redirect's target. CheckRedirect comes too late: by then http.Client may have
// turned the answer into an error, over a target that it cannot parse or a body that it cannot get again.
type withoutRedirects struct{ next http.RoundTripper }

func (t withoutRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if resp != nil && resp.StatusCode/100 == 3 {
		resp.Header.Del("Location")
	}
	return resp, err
}

// TestMode reports whether the API key is a test key (fv_test_…). Its results are fixed samples, and are not billed.
func (c *Client) TestMode() bool { return c.apiKey.isTest() }

// BaseURL returns the URL that the client calls, without a trailing slash.
func (c *Client) BaseURL() string { return c.baseURL.String() }

// CloseIdleConnections closes the pooled connections that no call is using. The client stays usable.
func (c *Client) CloseIdleConnections() {
	if pool, ok := c.pool.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}

// Do calls a JSON endpoint that has no method here. path is relative to the base URL, is already escaped,
// and may have a query. in is sent as JSON unless it is nil; the answer is decoded into out unless that is nil.
//
// A POST gets an idempotency key and is safe to repeat with it, like every other. A GET is retried too.
// Any other method is sent once and without a key, since the service documents no protection for it.
func (c *Client) Do(ctx context.Context, method, path string, in, out any, opts ...CallOption) (*Response, error) {
	target, pathErr := parseTarget(strings.ToUpper(method), path)
	call, err := c.newCall(ctx, target, opts, pathErr)
	if err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(out); out != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return nil, call.reject(errors.New("out cannot be decoded into: pass a non-nil pointer, or nil"))
	}
	if in != nil {
		if call.json, err = encodeValue("in", in); err != nil {
			return nil, call.reject(err)
		}
	}
	result, err := perform(call, &customResult{out: out})
	if err != nil {
		return nil, err
	}
	return &result.response, nil
}

// customResult decodes for Do.
type customResult struct {
	out      any
	response Response
}

func (r *customResult) decode(response Response) error {
	r.response = response
	switch {
	case r.out != nil:
		return json.Unmarshal(response.Body, r.out)
	case len(response.Body) > 0 && !json.Valid(response.Body):
		return errors.New("it is not JSON")
	}
	return nil
}
