package fileverity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// Code names a kind of failure. It is an error, so errors.Is(err, Code("some_code")) matches codes not listed here too.
type Code string

func (c Code) Error() string { return string(c) }

// The service's codes.
const (
	// ErrIdempotencyMismatch is the 409 for a key that was used for another request.
	ErrIdempotencyMismatch Code = "idempotency_mismatch"
	// ErrIdempotencyInProgress is the 409 for a key whose first request is still running. It is retried.
	ErrIdempotencyInProgress Code = "idempotency_in_progress"
	// ErrServiceUnavailable means that the service is down for now. It is retried.
	ErrServiceUnavailable Code = "service_unavailable"
	// ErrInternal means that the service failed. It is retried.
	ErrInternal Code = "internal_error"
)

// The client's own codes. If a server sends one of them, it is reported with "server_" before it.
const (
	// ErrInvalidArgument means that an argument or option is wrong, or that the file could not be read whole and unchanged.
	ErrInvalidArgument Code = "client_invalid_argument"
	// ErrUnexpectedResponse means that a success came with a body that is not the expected result.
	// One that is not JSON is retried.
	ErrUnexpectedResponse Code = "client_unexpected_response"
	// ErrKeyExpired means that the idempotency key is too old to prevent a second charge.
	ErrKeyExpired Code = "client_idempotency_key_expired"
	// ErrJournal means that the journal could not be read or written, so the request was not sent. It is retryable.
	ErrJournal Code = "client_journal"
	// ErrIntentNotFound means that the journal has no intent of that name in the client's mode.
	ErrIntentNotFound Code = "client_intent_not_found"
	// ErrIntentErased means that [Client.EraseIntent] has closed that name for good.
	ErrIntentErased Code = "client_intent_erased"
	// ErrAnalysisFailed means that the analysis that was waited for failed.
	ErrAnalysisFailed Code = "client_analysis_failed"
	// ErrAnalysisCanceled means that the analysis that was waited for was cancelled.
	ErrAnalysisCanceled Code = "client_analysis_canceled"
	// ErrUnknownStatus means that the analysis has a status that the client does not know. See [WithExtraStatuses].
	ErrUnknownStatus Code = "client_unknown_status"
)

var clientCodes = []Code{
	ErrInvalidArgument, ErrUnexpectedResponse, ErrKeyExpired, ErrJournal, ErrIntentNotFound, ErrIntentErased,
	ErrAnalysisFailed, ErrAnalysisCanceled, ErrUnknownStatus,
}

// Outcome says whether a failed call ran, over all of its attempts. It says nothing of earlier calls
// with the same key, so an intent keeps its key whatever the outcome.
type Outcome int

const (
	// OutcomeUnknown means that the call may have run and been billed.
	OutcomeUnknown Outcome = iota
	// OutcomeNotRun means that no attempt of this call ran.
	OutcomeNotRun
	// OutcomeRan means that the call ran, but gave no usable result.
	OutcomeRan
)

func (o Outcome) String() string {
	switch o {
	case OutcomeNotRun:
		return "not run"
	case OutcomeRan:
		return "ran"
	default:
		return "unknown"
	}
}

// Error is the error of every method. errors.Is reaches its Code and its cause, such as context.Canceled.
type Error struct {
	// StatusCode is the HTTP status of the last answer, or 0 if there was none.
	StatusCode int
	// Code is empty when the failure has none, as with a lost connection or a proxy's error page.
	Code Code
	// Message is the service's message, the start of a body that has none, or the client's account.
	Message   string
	RequestID string
	// IdempotencyKey is the key to repeat the call with. Under [WithIntent], repeat it with the intent instead.
	// Only a POST has a key.
	IdempotencyKey string
	// Attempts counts the requests that were tried.
	Attempts int
	// RetryAfter is how long to wait before calling again, or 0 if nothing is known.
	RetryAfter time.Duration
	Outcome    Outcome
	// Header and Body are those of the last answer. Of an error's body, the first 64 KiB are kept.
	Header http.Header
	Body   []byte
	// FileID is set by [Client.SubmitFile] and [Client.AnalyzeFile] once the upload is through.
	FileID string

	method, path string
	cause        error
	// journal is what the journal knew when the call ended. It is nil for a call with no intent.
	journal *intent.Status
	// analysisID is set when AnalyzeFile has paid for an analysis, and then failed to wait for it.
	analysisID string
	// isJournalOnly marks the error of a method that only reads or writes the journal.
	isJournalOnly bool
	// retryable is nil in an Error that a user built, which then goes by its status and code.
	retryable *bool
}

// Retryable reports whether the same call with the same key, later, may succeed.
func (e *Error) Retryable() bool {
	if e.retryable != nil {
		return *e.retryable
	}
	literal := attemptResult{response: Response{StatusCode: e.StatusCode}, code: e.Code, hasRetryAfter: e.RetryAfter > 0}
	return literal.retryable()
}

// Is reports whether target is e's Code.
func (e *Error) Is(target error) bool {
	code, ok := target.(Code)
	return ok && code != "" && code == e.Code
}

// Unwrap returns the cause, if there is one.
func (e *Error) Unwrap() error { return e.cause }

// Error is one line: what failed, why, the request id, and what to do next.
func (e *Error) Error() string {
	const longestPart = 400
	line := "fileverity"
	add := func(part string) {
		if part = wire.OneLine(part, longestPart); part != "" {
			line += ": " + part
		}
	}
	add(e.method + " " + e.path)
	if e.StatusCode != 0 {
		add(strconv.Itoa(e.StatusCode) + " " + string(e.Code))
	} else {
		add(string(e.Code))
	}
	add(e.Message)
	if e.cause != nil && !strings.Contains(e.Message, e.cause.Error()) {
		add(e.cause.Error())
	}

	var details []string
	if e.RequestID != "" {
		details = append(details, "request "+wire.OneLine(e.RequestID, longestPart))
	}
	if e.Attempts > 1 {
		details = append(details, strconv.Itoa(e.Attempts)+" attempts")
	}
	if e.FileID != "" {
		details = append(details, "uploaded as "+wire.OneLine(e.FileID, longestPart))
	}
	if len(details) > 0 {
		line += " (" + strings.Join(details, ", ") + ")"
	}
	return line + "; " + e.advice()
}

// advice says what to do next.
func (e *Error) advice() string {
	switch e.Code {
	case ErrJournal:
		return "fix the journal if this lasts, and " + e.callAgain()
	case ErrIntentErased:
		return "nothing more is sent or returned under this name; another name is a new intent, and is billed"
	case ErrUnknownStatus:
		return "if that status means unfinished or completed, name it in WithExtraStatuses and wait again"
	case ErrAnalysisFailed, ErrAnalysisCanceled:
		return "it ran: read Body; running it anew is a new intent"
	}
	switch {
	case e.isJournalOnly && errors.Is(e, ErrIntentNotFound):
		return "check the name, and whether the API key is live or test"
	case e.isJournalOnly && !e.Retryable():
		return "nothing was changed"
	case e.analysisID != "":
		return e.adviceAfterCreate()
	case e.journal != nil:
		return e.adviceUnderIntent()
	case e.isJournalOnly || e.method != "" && e.method != http.MethodPost:
		return e.adviceWithNoKey()
	}
	return e.adviceWithKey()
}

const fixTheCause = "fix the cause before calling again"

func (e *Error) callAgain() string {
	switch {
	case !e.Retryable():
		return "fix the cause, and call again"
	case e.RetryAfter > 0:
		return "call again after " + e.RetryAfter.Round(time.Millisecond).String()
	}
	return "call again"
}

// identity names what makes a later call the same intent.
func (e *Error) identity() string {
	switch {
	case e.journal != nil:
		return fmt.Sprintf("the same intent (idempotency key %q)", e.IdempotencyKey)
	case e.IdempotencyKey != "":
		return fmt.Sprintf("idempotency key %q", e.IdempotencyKey)
	}
	return "the same idempotency key"
}

const withinADay = ", within 24 hours of its first use"

func (e *Error) adviceWithKey() string {
	key := e.identity()
	switch {
	case e.Code == ErrKeyExpired:
		return "find out whether the request with " + key + " ran before using a new key"
	case e.Code == ErrIdempotencyMismatch:
		return key + " was used for another request: send that one, or use a new key only if this is a new intent"
	case e.Outcome == OutcomeRan:
		return "it ran: read Body, or fetch its answer again with " + key + withinADay
	case e.Outcome == OutcomeNotRun && !e.Retryable():
		return fixTheCause
	case e.Outcome == OutcomeNotRun:
		return "it did not run: " + e.callAgain() + " with " + key
	case !e.Retryable():
		return "it may have run: fix the cause, and keep " + key
	}
	return "it may have run: " + e.callAgain() + " with " + key + withinADay
}

func (e *Error) adviceWithNoKey() string {
	switch safeToRepeat := e.Outcome == OutcomeNotRun || e.method == http.MethodGet; {
	case e.Outcome == OutcomeRan:
		return "it was answered: read Body"
	case !safeToRepeat:
		return "it may have run, and has no idempotency key: find out before calling again"
	case !e.Retryable():
		return fixTheCause
	}
	return e.callAgain()
}

// adviceUnderIntent goes by the journal, which knows of earlier calls too, and not by this call's Outcome.
func (e *Error) adviceUnderIntent() string {
	const decide = "give its answer to ResolveIntent, or accept one more charge at most with ReleaseIntent"
	known, again := e.journal, e.callAgain()+" with "+e.identity()
	deadline := known.Key.Expires.UTC().Format(time.RFC3339)
	switch {
	case e.Code == ErrIdempotencyMismatch:
		return "send the request that this intent was first used for, or use another name only if this is a new intent"
	case e.Code == ErrKeyExpired:
		return fmt.Sprintf("find out whether the request with idempotency key %q ran: %s", e.IdempotencyKey, decide)
	case known.State == intent.Answered && e.Outcome == OutcomeRan:
		return "it ran: read Body"
	case known.State == intent.Answered:
		return "the journal has the intent's answer, which LookupIntent gives"
	case known.State == intent.Open:
		return "nothing is in doubt: " + again
	case known.State != intent.InDoubt: // the call never reached the journal
		return again
	case known.Key.ExpiredAt(time.Now()) && e.Outcome == OutcomeRan:
		return "it ran: read Body; if that is not what was paid for, " + decide
	case e.Outcome == OutcomeRan:
		return "it ran: read Body, or fetch its answer again with " + e.identity() + " before " + deadline
	}
	return "the intent is in doubt, and may have run: " + again + " before " + deadline
}

func (e *Error) adviceAfterCreate() string {
	advice := fmt.Sprintf("analysis %q is paid for: pass that ID to WaitForAnalysis, or %s with %s", e.analysisID, e.callAgain(), e.identity())
	switch {
	case e.journal == nil:
		return advice + withinADay
	case e.journal.State == intent.InDoubt:
		return advice + " before " + e.journal.Key.Expires.UTC().Format(time.RFC3339)
	}
	return advice
}

func invalidArgument(problem error) *Error {
	return &Error{Code: ErrInvalidArgument, Message: problem.Error(), Outcome: OutcomeNotRun, cause: problem}
}

// refusal is the error of a call that ends before any attempt.
func (c *call) refusal(ctx context.Context, why attemptResult) error {
	return c.errorOf(ctx, &callState{last: why})
}

// errorOf builds the error of a call that has stopped. It is nil if the last attempt succeeded.
func (c *call) errorOf(ctx context.Context, state *callState) error {
	if state.last.ok {
		return nil
	}
	return c.newError(ctx, state)
}

func (c *call) newError(ctx context.Context, state *callState) *Error {
	last, wait, mayHaveRun := state.last, state.wait, state.mayHaveRun
	switch state.stop {
	case interrupted:
		last.cause = contextError(ctx)
	case expired:
		last = attemptResult{response: last.response, code: ErrKeyExpired}
		last.message = "the service keeps a key for 24 hours, so sending this one after " +
			c.key.Expires.UTC().Format(time.RFC3339) + " could be billed again"
		wait, mayHaveRun = 0, true
	}

	apiKey, answer, retryable := c.client.apiKey, last.response, last.retryable()
	e := &Error{
		StatusCode: answer.StatusCode, RequestID: answer.RequestID, Header: answer.Header, Body: answer.Body,
		Code: last.code, Message: apiKey.Redact(last.message), cause: apiKey.RedactError(last.cause),
		Outcome: OutcomeNotRun, retryable: &retryable, RetryAfter: wait, Attempts: state.attempts,
		method: c.Method, path: apiKey.Redact(c.EscapedPath),
	}
	switch {
	case last.outcome == OutcomeRan:
		e.Outcome = OutcomeRan
	case mayHaveRun:
		e.Outcome = OutcomeUnknown
	}
	if e.Message == "" && e.cause != nil {
		e.Message = e.cause.Error() // so that an error that is logged as JSON has its reason
	}
	c.identify(e)
	return e
}

// identify gives e what its reader needs in order to repeat the call.
func (c *call) identify(e *Error) {
	if c.intent == nil {
		e.IdempotencyKey, e.FileID = c.key.Value, c.fileID
		return
	}
	known := c.intent.Status()
	e.IdempotencyKey, e.FileID, e.journal = c.intent.Key().Value, c.intent.FileID(), &known
}

// contextError matches both ctx.Err and the cause that the caller gave, if any.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
