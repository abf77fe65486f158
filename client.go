package fileverity

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"

	"github.com/fileverity/fileverity-go/internal/exchange"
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
	loggers   []*slog.Logger
	journal   Journal
	throttle  throttle.Throttle

	send func(*http.Request) (*http.Response, error)
	pool http.RoundTripper // below the middleware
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
	client = &Client{defaults: cfg.settings, observers: cfg.observers, loggers: cfg.loggers, journal: cfg.journal}
	if client.apiKey, err = parseAPIKey(cfg.apiKey); err != nil {
		return nil, err
	}
	if client.baseURL, err = parseBaseURL(cfg.baseURL); err != nil {
		return nil, err
	}
	return client, client.connect(cfg.httpClient, cfg.middleware)
}

func (c *Client) connect(httpClient http.Client, middleware []func(http.RoundTripper) http.RoundTripper) error {
	var tuned *http.Transport
	if httpClient.Transport == nil {
		tuned = transport.New()
		httpClient.Transport = tuned
	}
	c.pool = httpClient.Transport
	for _, wrap := range slices.Backward(middleware) {
		if httpClient.Transport = wrap(httpClient.Transport); httpClient.Transport == nil {
			return errors.New("WithMiddleware: the function returned nil: return a RoundTripper")
		}
	}
	if tuned != nil {
		transport.Finish(tuned)
	}
	// With redirects off, an http.Client adds only cookies and a timeout to its transport.
	c.send = httpClient.Transport.RoundTrip
	if httpClient.Jar != nil || httpClient.Timeout > 0 {
		httpClient.Transport = withoutRedirects{httpClient.Transport}
		c.send = httpClient.Do
	}
	return nil
}

type withoutRedirects struct{ next http.RoundTripper }

func (t withoutRedirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	exchange.HideRedirect(resp)
	return resp, err
}

// invoke is the path of every call: from a method's request to its result, decoded into into, or to an *Error.
func invoke[R result](ctx context.Context, c *Client, req request, opts []CallOption, into R) (none R, _ error) {
	call, err := c.newCall(ctx, req, opts)
	if err != nil {
		return none, c.newError(ctx, call, unsent(invalid(err)))
	}
	return perform(ctx, c, call, into)
}

// perform is the rest of the path, once the call's settings are fixed. SubmitFile takes it twice.
func perform[R result](ctx context.Context, c *Client, call call, into R) (R, error) {
	call, t := call.openFile(ctx)
	if t.ending != goesOn {
		return conclude(ctx, c, call, t, into)
	}
	defer call.file.close()

	call, claim, t := c.claim(ctx, call, into)
	if t.ending == goesOn {
		t = c.retry(ctx, call, t, into)
		t = c.settle(ctx, claim, t)
	}
	return conclude(ctx, c, call, t, into)
}

func conclude[R result](ctx context.Context, c *Client, call call, t trail, into R) (none R, _ error) {
	if !t.last.ok {
		return none, c.newError(ctx, call, t)
	}
	return into, nil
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
