package fileverity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go/internal/throttle"
	"github.com/fileverity/fileverity-go/internal/upload"
)

// call is one request to the service through all of its attempts. Only the caller's goroutine uses it.
type call struct {
	client   *Client
	ctx      context.Context
	target   target
	settings settings
	caller   throttle.Caller

	key          string
	keyFirstUsed time.Time
	keyExpires   time.Time // zero if unknown

	// The body is JSON, a form, or neither.
	json     []byte
	form     *upload.Form
	boundary string
	progress func(sent, total int64)

	fileID     string // of the upload that this call follows
	result     result
	attempts   int
	mayHaveRun bool
	failure    *Error // of the latest attempt
	retry      retryState
}

// result is what a successful answer is decoded into.
type result interface {
	decode(Response) error
}

// newCall applies the options and fixes the key. A targetErr is passed through, so that it is reported like the rest.
func (c *Client) newCall(ctx context.Context, t target, opts []CallOption, targetErr error) (*call, error) {
	call := &call{client: c, ctx: ctx, target: t, settings: c.defaults, caller: throttle.Caller{Born: time.Now()}}
	if err := errors.Join(call.configure(opts), targetErr); err != nil {
		return nil, call.reject(err)
	}
	return call, nil
}

func (c *call) configure(opts []CallOption) error {
	if c.ctx == nil {
		return errors.New("ctx is nil: pass a context")
	}
	for _, opt := range opts {
		if opt == nil {
			return errNilOption
		}
		if err := opt.applyToCall(c); err != nil {
			return err
		}
	}
	switch {
	case c.target.method != http.MethodPost:
		c.key = "" // so that one list of options can serve a create and the wait for it
		return nil
	case c.key == "" && !c.keyFirstUsed.IsZero():
		return errors.New("WithKeyFirstUsed has no key to apply to: pass WithIdempotencyKey too")
	case c.key == "":
		c.key = newTimedKey(c.caller.Born)
	}
	c.keyExpires = keyExpiry(c.key, c.keyFirstUsed)
	return nil
}

// perform sends the call until it succeeds or must stop, and returns into with the answer decoded.
func perform[R result](c *call, into R) (R, error) {
	c.result = into
	if c.retryLoop(); c.failure != nil {
		var none R
		return none, c.report(c.failure)
	}
	return into, nil
}

// admit waits for the call's turn. If the call must end without another attempt, it sets the failure.
func (c *call) admit() bool {
	if c.stopped() {
		return false
	}
	c.caller.Resource, c.caller.Patience = c.target.gate, c.settings.maxRetryAfter
	pauseLeft, err := c.client.throttle.Wait(c.ctx, &c.caller)
	if err != nil {
		if c.failure == nil {
			c.failure = &Error{Message: "held back, because the service is rate limiting this endpoint"}
		}
		c.failure.RetryAfter = pauseLeft
	}
	return !c.stopped() && err == nil
}

// stopped reports whether the key or the context has run out, and if so makes that the failure.
func (c *call) stopped() bool {
	switch {
	case c.expiresWithin(0):
		c.expire()
	case c.ctx.Err() != nil:
		c.interrupt()
	default:
		return false
	}
	return true
}

func (c *call) expiresWithin(d time.Duration) bool {
	return !c.keyExpires.IsZero() && time.Until(c.keyExpires) <= d
}

func (c *call) expire() {
	expired := &Error{
		Code: ErrKeyExpired,
		Message: "the service keeps a key for 24 hours, so sending this one after " +
			c.keyExpires.UTC().Format(time.RFC3339) + " could be billed again",
	}
	if last := c.failure; last != nil {
		expired.StatusCode, expired.RequestID, expired.Body = last.StatusCode, last.RequestID, last.Body
	}
	c.failure, c.mayHaveRun = expired, true
}

// interrupt adds the context's error to what the last answer said.
func (c *call) interrupt() {
	if c.failure == nil {
		c.failure = &Error{}
	}
	c.failure.cause = contextError(c.ctx)
}

// contextError matches both ctx.Err and the cause that the caller gave, if any.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// reject reports a bad argument.
func (c *call) reject(problem error) error {
	return c.report(invalidArgument(problem))
}

// report completes e with what is known of the call as a whole. Every error leaves through here.
func (c *call) report(e *Error) error {
	switch {
	case e.ran():
		e.Outcome = OutcomeRan
	case c.mayHaveRun:
		e.Outcome = OutcomeUnknown
	default:
		e.Outcome = OutcomeNotRun
	}
	secret := c.client.apiKey
	e.method, e.path = c.target.method, secret.redact(c.target.escapedPath)
	e.IdempotencyKey, e.Attempts, e.FileID = c.key, c.attempts, c.fileID
	e.Message, e.cause = secret.redact(e.Message), secret.redactError(e.cause)
	return e
}
