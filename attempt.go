package fileverity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/transport"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// attemptResult is what one attempt proves. It also describes a failure that came before any attempt.
type attemptResult struct {
	response Response
	ok       bool // the expected result came
	broken   bool // no whole answer came
	garbled  bool // a success came, but its body is not JSON or is a temporary error, so a proxy may have replaced it
	outcome  Outcome
	// doubt means that the key may stand for billed work whose result is not here.
	doubt bool

	retryAfter    time.Duration
	hasRetryAfter bool // retryAfter may still be 0

	code    Code
	message string
	cause   error
}

func invalid(problem error) attemptResult {
	return attemptResult{outcome: OutcomeNotRun, code: ErrInvalidArgument, message: problem.Error(), cause: problem}
}

func (r *attemptResult) rateLimited() bool {
	return r.response.StatusCode == http.StatusTooManyRequests
}

// keyInUse reports whether the service says that it holds the key for a request, which it may have billed.
func (r *attemptResult) keyInUse() bool {
	return r.code == ErrIdempotencyInProgress || r.code == ErrIdempotencyMismatch
}

// retryable is the one place that decides whether the same request may succeed later.
func (r *attemptResult) retryable() bool {
	switch {
	case r.ok:
		return false
	case r.code == ErrJournal:
		return true
	case slices.Contains(clientCodes, r.code):
		return r.garbled // the same key brings the real answer back
	case r.cause != nil:
		return !exchange.IsCertificateError(r.cause) && !transport.IsRefusedByProxy(r.cause)
	case r.response.StatusCode == 0 && r.code == "":
		return true
	}
	return transient(r.response.StatusCode, r.code, r.hasRetryAfter)
}

// transient reports whether an error answer is a temporary one. The status decides where the code does not, since proxies send none.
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

// readAttempt decodes a whole success, and classifies the attempt. earlier counts the call's requests before it.
func (c *call) readAttempt(f *exchange.Facts, earlier int, into result) attemptResult {
	c.client.apiKey.RedactAnswer(f)
	response := Response{
		StatusCode: f.Status, Header: f.Header, Body: f.Body,
		RequestID: wire.RequestID(f.Header), Replayed: wire.IsReplay(f.Header),
		IdempotencyKey: c.key.Value, Attempts: earlier + 1 + f.Resends,
	}
	var decodeErr error
	if f.Err == nil && !f.TooLarge && wire.Succeeded(f.Status) {
		decodeErr = into.decode(response)
	}
	r := classify(f, decodeErr, &c.settings)
	r.response = response
	return r
}

// classify says what one attempt proves. decodeErr is why the body of a 2xx is not the expected result.
// Unless there is proof to the contrary, an attempt may have run and leaves a doubt.
func classify(f *exchange.Facts, decodeErr error, s *settings) attemptResult {
	var r attemptResult
	switch {
	case f.SourceErr != nil && !f.Interrupted: // the end of the context also closes a spool
		r = sourceFailed(f.SourceErr, s)
		r.outcome, r.doubt = OutcomeUnknown, true
	case f.Err != nil:
		r = classifyBroken(f, s)
	case !wire.Succeeded(f.Status):
		r = classifyError(f)
	case f.TooLarge || decodeErr != nil:
		r = classifyUnexpected(f, decodeErr, s)
	default:
		return attemptResult{ok: true, outcome: OutcomeRan}
	}
	r.response.StatusCode = f.Status

	// No work is done on part of a request, whoever answered it.
	if f.Unsent && r.doubt && !wire.Succeeded(f.Status) && !r.keyInUse() {
		r.outcome, r.doubt = OutcomeNotRun, false
	}
	r.retryAfter, r.hasRetryAfter = wire.RetryAfter(f.Header, f.Ended)
	if !r.retryable() {
		r.retryAfter, r.hasRetryAfter = 0, false
	}
	return r
}

// classifyBroken is for an attempt that got no whole answer.
func classifyBroken(f *exchange.Facts, s *settings) attemptResult {
	r := attemptResult{broken: true, doubt: true, cause: f.Err}
	if errors.Is(f.Err, exchange.ErrStalled) {
		r.cause = fmt.Errorf("no progress for %s: %w", s.attemptTimeout, os.ErrDeadlineExceeded)
	}
	if f.Status != 0 {
		r.message = "the response was cut short"
	}
	return r
}

// classifyUnexpected is for a 2xx whose body is not the expected result.
func classifyUnexpected(f *exchange.Facts, decodeErr error, s *settings) attemptResult {
	r := attemptResult{outcome: OutcomeRan, doubt: true, code: ErrUnexpectedResponse}
	switch {
	case f.TooLarge:
		r.message = fmt.Sprintf("the response is over the limit of %d bytes, which WithMaxResponseBytes sets", s.maxResponseBytes)
	case f.Status == http.StatusNoContent:
		r.message = "the response is a 204, which has no result in it"
	case !json.Valid(f.Body):
		r.outcome, r.garbled = OutcomeUnknown, true
		r.message = fmt.Sprintf("the response is not JSON: %q", wire.Excerpt(f.Body))
	default:
		r.garbled = transient(f.Status, Code(wire.ParseErrorBody(f.Body).Code), false)
		r.message = "the response is not the expected result: " + decodeErr.Error()
		r.cause = decodeErr
	}
	return r
}

// classifyError is for a whole answer that is not a 2xx.
func classifyError(f *exchange.Facts) attemptResult {
	body := wire.ParseErrorBody(f.Body)
	r := attemptResult{response: Response{StatusCode: f.Status}, code: Code(body.Code), message: body.Message}
	if slices.Contains(clientCodes, r.code) {
		r.code = "server_" + r.code
	}
	if f.Status/100 == 3 {
		r.message = "redirects are not followed: check the base URL"
	}
	r.doubt = !provesUnbilled(f.Status, body) || r.keyInUse()
	if !r.doubt && f.Status < 500 && f.Status != http.StatusRequestTimeout {
		r.outcome = OutcomeNotRun
	}
	return r
}

// provesUnbilled reports whether an error is surely the service's own, which frees the key.
// A false doubt costs a person a minute and a false proof costs a second charge, so the list is short.
func provesUnbilled(status int, body wire.ErrorBody) bool {
	switch {
	case status < 400, status == http.StatusBadGateway, status == http.StatusGatewayTimeout:
		return false // a gateway says these after the work too, and with any body
	case body.Code == wire.CodeUnavailable, body.Code == wire.CodeInternal:
		return true
	}
	return status < 500 && status != http.StatusRequestTimeout && body.HasOwnCode(status)
}

// observe reports the call's latest attempt to its hooks, after any sends that net/http made and lost within it.
func (c *call) observe(ctx context.Context, f *exchange.Facts, r *attemptResult, state *callState) {
	if len(c.client.observers) == 0 {
		return
	}
	report := func(a Attempt) {
		a.Method, a.Route, a.IdempotencyKey = c.Method, c.Route, c.key.Value
		for _, observer := range c.client.observers {
			observer(ctx, a)
		}
	}
	for number := state.attempts - f.Resends; number < state.attempts; number++ {
		report(Attempt{Number: number, Err: exchange.ErrConnectionLost, WillRetry: true})
	}

	a := Attempt{
		Number: state.attempts, StatusCode: f.Status, Code: r.code, Duration: f.Ended.Sub(f.Started),
		RequestID: r.response.RequestID, Replayed: r.response.Replayed,
	}
	if state.stop == notStopped {
		a.WillRetry, a.NextWait = true, state.wait
	}
	// Any other cause could quote a response or name a file, and those stay out of logs.
	switch {
	case r.broken && f.Interrupted:
		a.Err = contextError(ctx)
	case r.broken:
		a.Err = c.client.apiKey.RedactError(r.cause)
	}
	report(a)
}
