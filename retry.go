package fileverity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/transport"
)

// judge says what one attempt proves. unfit is why the body of a 2xx is not the expected result.
// An attempt that proves nothing may have run, and leaves a doubt.
func judge(f exchange.Facts, unfit error, s settings) verdict {
	v := verdict{response: responseOf(f), outcome: OutcomeUnknown, doubt: true}
	switch {
	case f.SourceErr != nil && !f.Interrupted: // the end of the context also closes a spool
		failed := sourceFailed(f.SourceErr, s)
		v.code, v.message, v.cause, v.retryable = failed.code, failed.message, failed.cause, failed.retryable

	case f.Err != nil:
		v.broken, v.cause, v.retryable = true, f.Err, !exchange.IsCertificateError(f.Err) && !transport.IsRefusedByProxy(f.Err)
		if errors.Is(f.Err, exchange.ErrStalled) {
			v.cause = fmt.Errorf("no progress for %s: %w", s.attemptTimeout, os.ErrDeadlineExceeded)
		}
		if f.Status != 0 {
			v.message = "the response was cut short"
		}

	case succeeded(f.Status) && f.TooLarge:
		v.outcome, v.code = OutcomeRan, ErrUnexpectedResponse
		v.message = fmt.Sprintf("the response is over the limit of %d bytes, which WithMaxResponseBytes sets", s.maxResponseBytes)

	case succeeded(f.Status) && unfit == nil:
		v.outcome, v.ok, v.doubt = OutcomeRan, true, false

	case succeeded(f.Status) && !json.Valid(f.Body): // a proxy emptied or replaced it, and the same key brings it back
		v.code, v.retryable = ErrUnexpectedResponse, true
		v.message = fmt.Sprintf("the response is not JSON: %q", excerpt(f.Body))

	case succeeded(f.Status):
		v.outcome, v.code, v.cause = OutcomeRan, ErrUnexpectedResponse, unfit
		v.message = "the response is not the expected result: " + unfit.Error()
		v.retryable = transient(f.Status, parseErrorBody(f.Body).code, false)

	case f.Status/100 == 3:
		v.message, v.retryable = "redirects are not followed: check the base URL", transient(f.Status, parseErrorBody(f.Body).code, false)

	default:
		body := parseErrorBody(f.Body)
		_, asked := parseRetryAfter(f.Header, f.Ended)
		v.code, v.message, v.retryable = body.code, body.message, transient(f.Status, body.code, asked)
		// The service's own error frees the key. A gateway's page says nothing of what the service did.
		v.doubt = !body.isServicesOwn(f.Status) || f.Status < 400 || v.keyInUse()
		if !v.doubt && f.Status < 500 && f.Status != http.StatusRequestTimeout {
			v.outcome = OutcomeNotRun
		}
	}
	// No work is done on part of a request, whoever answered it.
	if f.Unsent && v.doubt && !succeeded(f.Status) && !v.keyInUse() {
		v.outcome, v.doubt = OutcomeNotRun, false
	}
	if v.retryable {
		v.retryAfter, v.asked = parseRetryAfter(f.Header, f.Ended)
	}
	return v
}

// transient reports whether an error answer may pass. The status decides where the code does not, since proxies send none.
func transient(status int, code Code, hasRetryAfter bool) bool {
	switch code {
	case ErrServiceUnavailable, ErrInternal, ErrIdempotencyInProgress:
		return true
	}
	switch status {
	case http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	case http.StatusRequestEntityTooLarge:
		return hasRetryAfter
	default:
		return status >= 500 && status != http.StatusNotImplemented
	}
}

// moment is what nextWait needs to know of the world.
type moment struct {
	now      time.Time
	deadline time.Time // zero if the context has none
	canceled bool
	misfired bool    // the attempt was refused at a moment that the throttle chose
	chance   float64 // from 0 to 1, for jitter
}

// step is what follows an attempt: another after wait, or the end of the call.
type step struct {
	ending ending
	// wait is set at the end of a call too, where it tells the caller when to come back.
	wait time.Duration
	// free means that the next attempt uses up none of the schedule.
	free bool
}

// shortestOvertimeWait stands in for a last wait of 0, which would send as fast as answers come.
const shortestOvertimeWait = 100 * time.Millisecond

// nextWait decides whether the latest attempt on the trail is followed by another, and when.
func nextWait(t trail, call call, at moment) step {
	v := t.last
	wait, hasRetry := v.retryAfter, len(call.schedule) > 0 && (call.method == http.MethodGet || call.method == http.MethodPost)
	switch {
	case !hasRetry:
	case at.misfired:
		if !v.asked {
			wait = call.schedule[0]
		}
	case t.retries >= len(call.schedule):
		// Past its schedule, a call that has paid for work goes on at the last wait for a while.
		again := max(wait, cmp.Or(call.schedule[len(call.schedule)-1], shortestOvertimeWait))
		if hasRetry = !at.now.Add(again).After(t.overtimeEnds(call)); hasRetry {
			wait = again
		}
	case !v.asked:
		wait = call.schedule[t.retries]
	}
	fits := func(wait time.Duration) bool {
		return (!v.asked || wait <= call.maxRetryAfter) && (at.deadline.IsZero() || wait < at.deadline.Sub(at.now))
	}
	switch {
	case t.ending != goesOn:
		return step{ending: t.ending, wait: v.retryAfter}
	case !v.retryable:
		return step{ending: finished}
	case at.canceled:
		return step{ending: interrupted, wait: v.retryAfter}
	case !hasRetry || !fits(wait):
		return step{ending: finished, wait: wait}
	case call.key.expiredAt(at.now.Add(wait)):
		return step{ending: expired}
	}
	if longer := wait + time.Duration(at.chance*call.jitter*float64(wait)); fits(longer) && !v.rateLimited() {
		wait = max(wait, longer)
	}
	return step{wait: wait, free: at.misfired}
}

// retry runs go-retryablehttp's loop over the call, and adds its attempts to the trail. A success is decoded into into.
func (c *Client) retry(ctx context.Context, call call, t trail, into result) trail {
	var sleep time.Duration
	turn := c.join(call)
	defer turn.Leave()
	if t = admit(ctx, call, turn, t); t.ending != goesOn {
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
			t = t.with(v, facts, len(call.schedule))
			at := moment{now: facts.Ended, canceled: ctx.Err() != nil, misfired: v.rateLimited() && turn.Misfired(), chance: rand.Float64()}
			at.deadline, _ = ctx.Deadline()
			next := nextWait(t, call, at)
			t, sleep = t.then(next), c.tellThrottle(ctx, turn, call, facts, v, next)
			if facts.PoolSuspect {
				c.CloseIdleConnections() // or each retry would meet the next dead one
			}
			c.observe(ctx, call, facts, v, t)
			return next.ending == goesOn, nil
		},
		Backoff: func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return sleep },
		PrepareRetry: func(*http.Request) error {
			if t = admit(ctx, call, turn, t); t.ending != goesOn {
				return errNotAdmitted
			}
			return nil
		},
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	_, _ = loop.Do(c.httpRequest(ctx, call)) //nolint:bodyclose // the trail has it all, and the body is in memory
	if t.ending == goesOn {
		t = t.then(step{ending: interrupted, wait: t.last.retryAfter}) // nothing else ends the loop during a wait
	}
	return t
}

var errNotAdmitted = errors.New("the call ends before its next attempt")
