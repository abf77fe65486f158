package fileverity

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/throttle"
)

// judge says what one attempt proves. unfit is why the body of a 2xx is not the expected result.
func judge(f exchange.Facts, unfit error, s settings) verdict {
	v := verdict{response: responseOf(f), outcome: OutcomeUnknown}
	switch {
	case f.SourceErr != nil && !f.Interrupted: // the end of the context also closes a spool
		v = invalid(sourceProblem(f.SourceErr, s))
		if succeeded(f.Status) {
			v.outcome = OutcomeUnknown
		}
		return v

	case f.Err != nil:
		v.broken, v.cause, v.retryable = true, f.Err, !exchange.IsCertificateError(f.Err)
		if errors.Is(f.Err, exchange.ErrStalled) {
			v.cause = fmt.Errorf("no progress for %s: %w", s.attemptTimeout, os.ErrDeadlineExceeded)
		}
		if f.Status != 0 {
			v.message = "the response was cut short"
		}
		if f.Unsent {
			v.outcome = OutcomeNotRun
		}

	case succeeded(f.Status) && f.TooLarge:
		v.outcome, v.code = OutcomeRan, ErrUnexpectedResponse
		v.message = fmt.Sprintf("the response is over the limit of %d bytes, which WithMaxResponseBytes sets", s.maxResponseBytes)

	case succeeded(f.Status) && unfit != nil:
		v.outcome, v.code, v.cause = OutcomeRan, ErrUnexpectedResponse, unfit
		v.message = "the response is not the expected result: " + unfit.Error()

	case succeeded(f.Status):
		v.outcome, v.ok = OutcomeRan, true

	case f.Status/100 == 3:
		v.message = "redirects are not followed: check the base URL"

	default:
		v.code, v.message = parseErrorBody(f.Body)
		v.retryable = transient(f.Status, v.code)
		if f.Status/100 == 4 && f.Status != http.StatusRequestTimeout && f.Status != http.StatusConflict {
			v.outcome = OutcomeNotRun
		}
	}
	if v.retryable {
		v.retryAfter, v.asked = parseRetryAfter(f.Header, f.Ended)
	}
	return v
}

// transient goes by the status, since proxies send no code. Which status goes with which code is assumed.
func transient(status int, code Code) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusConflict:
		return code == ErrIdempotencyInProgress
	default:
		return status >= 500 && status != http.StatusNotImplemented
	}
}

// moment is what nextWait needs to know of the world.
type moment struct {
	now      time.Time
	deadline time.Time // zero if the context has none
	canceled bool
	chance   float64 // from 0 to 1, for jitter
}

// step is what follows an attempt: another after wait, or the end of the call.
type step struct {
	ending ending
	// wait is set at the end of a call too, where it tells the caller when to come back.
	wait time.Duration
}

// nextWait decides whether the latest attempt on the trail is followed by another, and when.
func nextWait(t trail, call call, at moment) step {
	v, wait := t.last, t.last.retryAfter
	hasRetry := t.retries < len(call.schedule) && (call.method == http.MethodGet || call.method == http.MethodPost)
	if hasRetry && !v.asked {
		wait = call.schedule[t.retries]
	}
	fits := func(wait time.Duration) bool {
		return wait <= call.maxRetryAfter && (at.deadline.IsZero() || wait < at.deadline.Sub(at.now))
	}
	switch {
	case t.ending != goesOn:
		return step{t.ending, v.retryAfter}
	case !v.retryable:
		return step{ending: finished}
	case at.canceled:
		return step{interrupted, v.retryAfter}
	case !hasRetry || !fits(wait):
		return step{finished, wait}
	case call.key.expiredAt(at.now.Add(wait)):
		return step{ending: expired}
	}
	if longer := wait + time.Duration(at.chance*call.jitter*float64(wait)); fits(longer) && !v.rateLimited() {
		wait = max(wait, longer)
	}
	return step{goesOn, wait}
}

// retry runs go-retryablehttp's loop over the call, and returns the trail of its attempts. A success is decoded into into.
func (c *Client) retry(ctx context.Context, call call, into result) trail {
	var t trail
	var sleep time.Duration
	turn := throttle.Caller{Resource: call.gate, Born: time.Now(), Patience: call.maxRetryAfter}
	admit := func(*http.Request) error {
		if t = c.admit(ctx, call, &turn, t); t.ending != goesOn {
			return errNotAdmitted
		}
		return nil
	}
	if admit(nil) != nil {
		return t
	}

	loop := retryablehttp.Client{
		HTTPClient: &http.Client{Transport: &exchange.Exchange{ // which also hides the pool, or the library would empty it
			Send: c.send, Patience: call.attemptTimeout, Cutoff: call.key.expires, MaxBody: call.maxResponseBytes, Streamed: call.file != nil,
		}},
		RetryMax: math.MaxInt, // nextWait counts
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			facts := c.apiKey.redactAnswer(exchange.FactsOf(resp, err))
			v := judge(facts, t.decode(facts, call.key, into), call.settings)
			t = t.with(v, facts)
			deadline, _ := ctx.Deadline()
			next := nextWait(t, call, moment{now: facts.Ended, deadline: deadline, canceled: ctx.Err() != nil, chance: rand.Float64()})
			t, sleep = t.then(next), c.tellThrottle(&turn, v, next)
			c.noteStall(facts)
			c.observe(ctx, call, facts, v, t)
			return next.ending == goesOn, nil
		},
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return sleep },
		PrepareRetry: admit,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	_, _ = loop.Do(c.httpRequest(ctx, call)) //nolint:bodyclose // the trail has it all, and the body is in memory
	if t.ending == goesOn {
		t = t.then(step{interrupted, t.last.retryAfter}) // nothing else ends the loop during a wait
	}
	return t
}

var errNotAdmitted = errors.New("the call ends before its next attempt")
