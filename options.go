package fileverity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/transport"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// Option configures a [Client].
type Option interface{ applyToClient(*config) error }

// CallOption configures one call.
type CallOption interface{ applyToCall(*callSettings) error }

// SharedOption sets a default when passed to [NewClient], and overrides that default when passed to a call.
type SharedOption interface {
	Option
	CallOption
}

var errNilOption = errors.New("an option is nil: leave it out")

// config is what a client's options come to.
type config struct {
	rawKey     func() string // a function, so that no printer can show it
	rawBaseURL string
	settings   settings
	journal    *intent.Journal
	observers  []func(context.Context, Attempt)
	loggers    []*slog.Logger

	connections transport.Settings
	// needsOwnPool is set by the options that cannot share another client's connections.
	needsOwnPool bool
}

// settings is what a client and a call can both set.
type settings struct {
	schedule               []time.Duration
	jitter                 float64
	maxRetryAfter          time.Duration
	attemptTimeout         time.Duration
	firstPoll, longestPoll time.Duration
	maxResponseBytes       int64
	maxSpoolBytes          int64
	extraStatuses          wire.ExtraStatuses
	header                 http.Header // replaced, never changed, since clients and calls share it
}

// callSettings is what the options of one call come to.
type callSettings struct {
	settings
	givenKey     *string
	keyFirstUsed *time.Time
	intentName   []string // nil without WithIntent
}

func (s *callSettings) apply(opts []CallOption) error {
	for _, opt := range opts {
		if opt == nil {
			return errNilOption
		}
		if err := opt.applyToCall(s); err != nil {
			return err
		}
	}
	return nil
}

func defaultSettings() settings {
	return settings{
		schedule:         []time.Duration{1 * time.Second, 4 * time.Second, 9 * time.Second},
		maxRetryAfter:    2 * time.Minute,
		attemptTimeout:   90 * time.Second,
		firstPoll:        250 * time.Millisecond,
		longestPoll:      5 * time.Second,
		maxResponseBytes: 32 << 20,
		maxSpoolBytes:    4 << 30,
	}
}

type (
	clientOption func(*config) error
	callOption   func(*callSettings) error
	sharedOption func(*settings) error
)

func (o clientOption) applyToClient(c *config) error     { return o(c) }
func (o callOption) applyToCall(c *callSettings) error   { return o(c) }
func (o sharedOption) applyToClient(c *config) error     { return o(&c.settings) }
func (o sharedOption) applyToCall(c *callSettings) error { return o(&c.settings) }

func isNil(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

func errUnless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// WithAPIKey sets the API key, in place of FILEVERITY_API_KEY. White space around it is dropped.
func WithAPIKey(key string) Option {
	return clientOption(func(c *config) error {
		c.rawKey = func() string { return key }
		return nil
	})
}

// WithBaseURL sets the base URL, in place of FILEVERITY_BASE_URL or https://api.fileverity.com/v1.
// Plain http is accepted for loopback, and with fileveritytest.APIKey for any host.
func WithBaseURL(baseURL string) Option {
	return clientOption(func(c *config) error {
		c.rawBaseURL = baseURL
		return nil
	})
}

// WithHTTPClient sends requests through a copy of client that follows no redirect. Its Transport, if it has one,
// takes the place of the tuned one and is used as it is. Its Timeout bounds each attempt, even a healthy upload:
// prefer [WithAttemptTimeout]. For a private CA use [WithTLSConfig], and for tracing [WithMiddleware].
func WithHTTPClient(client *http.Client) Option {
	return clientOption(func(c *config) error {
		if client == nil {
			return errors.New("WithHTTPClient: the client is nil: pass one, or leave the option out")
		}
		c.connections.Client = *client
		c.needsOwnPool = true
		return nil
	})
}

// WithTLSConfig makes connections with a copy of tlsConfig, for a private CA or a client certificate.
func WithTLSConfig(tlsConfig *tls.Config) Option {
	return clientOption(func(c *config) error {
		c.connections.TLS = tlsConfig
		c.needsOwnPool = true
		return errUnless(tlsConfig != nil, "WithTLSConfig: the configuration is nil: pass one, or leave the option out")
	})
}

// WithHeader sends a header with every attempt, in place of any earlier one of that name. It may replace User-Agent.
// The client's other headers are refused, such as Authorization and Idempotency-Key, and so is a line break.
func WithHeader(name, value string) SharedOption {
	return sharedOption(func(s *settings) error {
		header := http.Header{}
		maps.Copy(header, s.header)
		header.Set(name, value)
		s.header = header
		return wire.CheckHeader(name, value)
	})
}

// WithMiddleware wraps the transport, so it sees every attempt, API key included. The first one given is outermost.
// It must pass on the request's context or one derived from it, and must not retry.
func WithMiddleware(wrap func(http.RoundTripper) http.RoundTripper) Option {
	return clientOption(func(c *config) error {
		c.connections.Middleware = append(c.connections.Middleware, wrap)
		return errUnless(wrap != nil, "WithMiddleware: the function is nil: pass one, or leave the option out")
	})
}

// WithLogger writes one record for each attempt, with the caller's context: Info for a success, Warn for a failure.
// It writes an Error when the journal fails and the call goes on without it.
// No record holds the API key, a text, a file or the service's message. Without a logger the client is silent.
func WithLogger(logger *slog.Logger) Option {
	return clientOption(func(c *config) error {
		c.observers = append(c.observers, func(ctx context.Context, a Attempt) { a.log(ctx, logger) })
		c.loggers = append(c.loggers, logger)
		return errUnless(logger != nil, "WithLogger: the logger is nil: pass one, or leave the option out")
	})
}

// WithAttemptHook calls hook after each attempt and before any wait, on the caller's goroutine and with its context.
// Several hooks run in the order given.
func WithAttemptHook(hook func(context.Context, Attempt)) Option {
	return clientOption(func(c *config) error {
		c.observers = append(c.observers, hook)
		return errUnless(hook != nil, "WithAttemptHook: the function is nil: pass one, or leave the option out")
	})
}

// WithRetrySchedule sets the wait before each retry, and so their number. The default is 1 s, 4 s, 9 s.
// With no waits, nothing is retried.
func WithRetrySchedule(waits ...time.Duration) SharedOption {
	waits = slices.Clone(waits)
	return sharedOption(func(s *settings) error {
		s.schedule = waits
		return errUnless(len(waits) == 0 || slices.Min(waits) >= 0, "WithRetrySchedule: a wait is negative: use 0 or more")
	})
}

// WithJitter lengthens each retry's wait by a random share of it, up to fraction (0 to 1). The default is 0.
func WithJitter(fraction float64) SharedOption {
	return sharedOption(func(s *settings) error {
		s.jitter = fraction
		return errUnless(fraction >= 0 && fraction <= 1, "WithJitter: the fraction is out of range: use 0 to 1")
	})
}

// WithMaxRetryAfter sets the longest retry-after that a call sits out. Faced with a longer one, it returns at once with
// [Error.RetryAfter] set. It is also how long [Client.WaitForAnalysis] outlasts failures. The default is 2 minutes.
func WithMaxRetryAfter(longest time.Duration) SharedOption {
	return sharedOption(func(s *settings) error {
		s.maxRetryAfter = longest
		return errUnless(longest >= 0, "WithMaxRetryAfter: the duration is negative: use 0 or more")
	})
}

// WithAttemptTimeout sets how long an attempt may go without progress before it is given up and retried.
// Progress is more of the request sent, the response's headers, or another 32 KiB of its body. The default is 90 s.
// To bound a whole call, give its context a deadline.
func WithAttemptTimeout(timeout time.Duration) SharedOption {
	return sharedOption(func(s *settings) error {
		s.attemptTimeout = timeout
		return errUnless(timeout > 0, "WithAttemptTimeout: the duration is not positive: use more than 0")
	})
}

// WithPollInterval sets the first wait between the polls of [Client.WaitForAnalysis], and the longest.
// Each wait is half as long again as the last. The defaults are 250 ms and 5 s.
func WithPollInterval(first, longest time.Duration) SharedOption {
	return sharedOption(func(s *settings) error {
		s.firstPoll, s.longestPoll = first, longest
		return errUnless(first > 0 && longest >= first, "WithPollInterval: the intervals are out of range: use 0 < first <= longest")
	})
}

// WithMaxResponseBytes sets the size of the largest response body that is read. The default is 32 MiB.
func WithMaxResponseBytes(limit int64) SharedOption {
	return sharedOption(func(s *settings) error {
		s.maxResponseBytes = limit
		return errUnless(limit > 0, "WithMaxResponseBytes: the limit is not positive: use more than 0")
	})
}

// WithMaxSpoolBytes sets the size of the longest stream that an upload copies aside so that it can be retried.
// The default is 4 GiB. It does not apply to files, bytes and other sources that can be read twice.
func WithMaxSpoolBytes(limit int64) SharedOption {
	return sharedOption(func(s *settings) error {
		s.maxSpoolBytes = limit
		return errUnless(limit > 0, "WithMaxSpoolBytes: the limit is not positive: use more than 0")
	})
}

// WithExtraStatuses teaches [Client.WaitForAnalysis] more status names: those that mean it should go on polling,
// and those that mean the analysis ran to its end. The names that it knows already keep their meaning.
func WithExtraStatuses(unfinished, completed []string) SharedOption {
	unfinished, completed = slices.Clone(unfinished), slices.Clone(completed)
	return sharedOption(func(s *settings) error {
		s.extraStatuses.Unfinished = slices.Concat(s.extraStatuses.Unfinished, unfinished)
		s.extraStatuses.Completed = slices.Concat(s.extraStatuses.Completed, completed)
		for _, status := range s.extraStatuses.Completed {
			if status == "" || slices.Contains(s.extraStatuses.Unfinished, status) {
				return fmt.Errorf("WithExtraStatuses: completed status %q is empty or is also listed as unfinished: remove it", status)
			}
		}
		return nil
	})
}

// Attempt describes one request that the client tried, for [WithAttemptHook].
type Attempt struct {
	Method string
	// Route is the path's template, such as "/analyses/{id}", or "other" for a path that only [Client.Do] reaches.
	// It holds no id, so it is safe as a metric label.
	Route string
	// Number counts from 1 within a call.
	Number int
	// StatusCode is 0 if no answer came.
	StatusCode int
	// Code is the failure's code, if it has one.
	Code Code
	// Err is why no whole answer came: a connection error, a stall or the end of the context. Otherwise it is nil.
	Err            error
	RequestID      string
	IdempotencyKey string
	Replayed       bool
	Duration       time.Duration
	// WillRetry is true if another attempt is planned, after NextWait. The throttle may delay or skip it.
	WillRetry bool
	NextWait  time.Duration
}

func (a Attempt) log(ctx context.Context, logger *slog.Logger) {
	level := slog.LevelInfo
	if !wire.Succeeded(a.StatusCode) || a.Code != "" || a.Err != nil {
		level = slog.LevelWarn
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := append(make([]slog.Attr, 0, 11),
		slog.String("method", a.Method), slog.String("route", a.Route), slog.Int("attempt", a.Number),
		slog.Int("status", a.StatusCode), slog.Duration("duration", a.Duration), slog.Bool("replayed", a.Replayed))
	addText := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	addText("code", string(a.Code))
	addText("request_id", a.RequestID)
	addText("idempotency_key", a.IdempotencyKey)
	if a.Err != nil {
		addText("error", a.Err.Error())
	}
	if a.WillRetry {
		attrs = append(attrs, slog.Duration("next_wait", a.NextWait))
	}
	logger.LogAttrs(ctx, level, "fileverity attempt", attrs...)
}

// logJournalFailure is for a failure that the caller is not told of, since the call has its result all the same.
func (c *Client) logJournalFailure(ctx context.Context, what string, of *intent.Call, err error) {
	for _, logger := range c.loggers {
		logger.LogAttrs(ctx, slog.LevelError, "fileverity journal "+what,
			slog.String("idempotency_key", of.Key().Value), slog.String("error", c.apiKey.Redact(err.Error())))
	}
}
