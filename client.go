package fileverity

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync/atomic"

	"github.com/fileverity/fileverity-go/internal/throttle"
)

// Client calls the Fileverity API. It is safe for concurrent use. Make one and share it,
// so that all calls share its connections and its view of the rate limit.
type Client struct {
	config
	apiKey  apiKey
	baseURL *url.URL
	account string // stands for the base URL and the API key in the throttle
	send    func(*http.Request) (*http.Response, error)
	shared  *shared
}

// shared is what a client has in common with those that [Client.With] makes of it.
type shared struct {
	pool     http.RoundTripper // below the middleware
	throttle throttle.Throttle
	waits    atomic.Int64 // calls of WaitForAnalysis under way
}

// NewClient returns a client for the API key in FILEVERITY_API_KEY and, if it is set, the base URL in
// FILEVERITY_BASE_URL. Options override both. It sends nothing; a missing key or a bad option is [ErrInvalidArgument].
func NewClient(opts ...Option) (*Client, error) {
	base := config{rawBaseURL: cmp.Or(os.Getenv("FILEVERITY_BASE_URL"), defaultBaseURL), settings: defaultSettings()}
	return newClient(base, nil, append([]Option{WithAPIKey(os.Getenv("FILEVERITY_API_KEY"))}, opts...))
}

// With returns a client that has c's connections and settings, changed by opts, and leaves c as it is. It is cheap:
// use it to rotate an API key, or for one key per customer. Clients with the same key share a throttle, and others do not.
//
// Hooks and loggers are added to c's, and middleware goes around c's. [WithHTTPClient] and [WithTLSConfig] are refused,
// since they would need other connections.
func (c *Client) With(opts ...Option) (*Client, error) {
	base := c.config
	base.observers, base.loggers = slices.Clip(base.observers), slices.Clip(base.loggers)
	base.middleware, base.setsConnections = nil, false
	return newClient(base, c.shared, opts)
}

func newClient(cfg config, common *shared, opts []Option) (*Client, error) {
	c := &Client{config: cfg, shared: common}
	if err := c.configure(opts); err != nil {
		return nil, invalidArgument(err)
	}
	return c, nil
}

func (c *Client) configure(opts []Option) (err error) {
	for _, opt := range opts {
		if opt == nil {
			return errNilOption
		}
		if err := opt.applyToClient(&c.config); err != nil {
			return err
		}
	}
	if c.apiKey, err = parseAPIKey(c.rawKey()); err != nil {
		return err
	}
	if c.baseURL, err = parseBaseURL(c.rawBaseURL, c.apiKey); err != nil {
		return err
	}
	c.account = hashParts(c.BaseURL(), c.apiKey.secret())
	return c.connect()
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

// CloseIdleConnections closes the pooled connections that no call is using. Clients that
// [Client.With] made share them. Every client stays usable.
func (c *Client) CloseIdleConnections() {
	if pool, ok := c.shared.pool.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}
