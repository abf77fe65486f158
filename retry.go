package fileverity

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// retryState is what the callbacks of the retry loop share.
type retryState struct {
	used    int
	planned bool
	sleep   time.Duration
}

// retryableStatus goes by the status, since proxies send no code. Which status goes with which code is assumed.
func retryableStatus(status int, code Code) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusConflict:
		return code == ErrIdempotencyInProgress
	default:
		return status >= 500 && status != http.StatusNotImplemented
	}
}

// provesNotRun reports whether a whole answer with this status shows that the attempt did no work.
func provesNotRun(status int) bool {
	return status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusConflict
}

// loopRequest is all that go-retryablehttp sees. The real request is built anew for each attempt, in RoundTrip.
var loopRequest = &http.Request{URL: &url.URL{}, Header: http.Header{}}

// retryLoop runs go-retryablehttp's loop with the call as its transport. That keeps the library's habits away
// from the real request: it cannot buffer or rewind the body, drop the last answer, or empty the connection pool.
func (c *call) retryLoop() {
	loop := retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: c},
		RetryMax:     len(c.settings.schedule),
		CheckRetry:   func(context.Context, *http.Response, error) (bool, error) { return c.retry.planned, nil },
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return c.retry.sleep },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	_, err := loop.Do(&retryablehttp.Request{Request: loopRequest.WithContext(c.ctx)}) //nolint:bodyclose // it has no body
	if err != nil && c.retry.planned {
		c.interrupt() // nothing else ends the loop during a wait
	}
}

// RoundTrip is one turn of the loop: wait to be admitted, make an attempt, and plan the next.
func (c *call) RoundTrip(*http.Request) (*http.Response, error) {
	c.retry.planned = false
	if !c.admit() {
		return nil, c.failure
	}
	a := c.attempt()
	if a.response.StatusCode != 0 && a.response.StatusCode != http.StatusTooManyRequests {
		c.client.throttle.Accepted(&c.caller)
	}
	if c.failure == nil {
		c.observe(a, 0)
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	c.observe(a, c.planRetry(a.response))
	return nil, c.failure
}

// planRetry decides whether the failed attempt is followed by another, and returns the wait before it.
func (c *call) planRetry(last Response) time.Duration {
	if !c.failure.Retryable() {
		return 0
	}
	method, schedule := c.target.method, c.settings.schedule
	hasRetry := c.retry.used < len(schedule) && (method == http.MethodGet || method == http.MethodPost)

	wait, asked := parseRetryAfter(last.Header, time.Now())
	if asked {
		c.failure.RetryAfter = wait
	} else if hasRetry {
		wait = schedule[c.retry.used]
	}
	// A pause too long for this client to sit out fails the one call, and holds no other.
	shared := last.StatusCode == http.StatusTooManyRequests && wait > 0 &&
		wait <= min(c.settings.maxRetryAfter, c.client.defaults.maxRetryAfter)
	if shared {
		c.client.throttle.Refused(&c.caller, wait)
	}

	longest := c.settings.maxRetryAfter
	if deadline, ok := c.ctx.Deadline(); ok {
		longest = min(longest, time.Until(deadline)-1)
	}
	switch {
	case c.ctx.Err() != nil:
		c.interrupt()
		return 0
	case !hasRetry:
		return 0
	case wait > longest:
		c.failure.RetryAfter = wait
		return 0
	case c.expiresWithin(wait):
		c.expire()
		return 0
	}

	c.retry = retryState{used: c.retry.used + 1, planned: true}
	if shared {
		return wait // spent in the throttle's queue, which keeps the call's place and spreads the retries
	}
	if longer := wait + time.Duration(rand.Float64()*c.settings.jitter*float64(wait)); longer <= longest {
		wait = max(wait, longer)
	}
	c.retry.sleep = wait
	return wait
}

var secondsPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

// parseRetryAfter reads seconds or an HTTP date.
func parseRetryAfter(header http.Header, now time.Time) (time.Duration, bool) {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if secondsPattern.MatchString(value) {
		seconds, _ := strconv.ParseFloat(value, 64) // too many digits give +Inf
		if nanoseconds := math.Ceil(seconds * float64(time.Second)); nanoseconds < math.MaxInt64 {
			return time.Duration(nanoseconds), true
		}
		return math.MaxInt64, true
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	// Counting from the server's own time keeps a wrong local clock from shortening the wait.
	if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
		now = serverNow
	}
	return max(date.Sub(now), 0), true
}
