package fileverity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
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
	// ErrAnalysisFailed means that the analysis that was waited for failed.
	ErrAnalysisFailed Code = "client_analysis_failed"
	// ErrAnalysisCanceled means that the analysis that was waited for was cancelled.
	ErrAnalysisCanceled Code = "client_analysis_canceled"
	// ErrUnknownStatus means that the analysis has a status that the client does not know. See [WithExtraStatuses].
	ErrUnknownStatus Code = "client_unknown_status"
)

var clientCodes = []Code{
	ErrInvalidArgument, ErrUnexpectedResponse, ErrKeyExpired, ErrJournal, ErrAnalysisFailed, ErrAnalysisCanceled, ErrUnknownStatus,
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
	// IdempotencyKey is the key to repeat the call with. It is empty unless the call is a POST, and then needs none.
	IdempotencyKey string
	// Attempts counts the requests that were tried.
	Attempts int
	// RetryAfter is how long to wait before calling again, or 0 if nothing is known.
	RetryAfter time.Duration
	Outcome    Outcome
	// Header and Body are those of the last answer. Of an error's body, the first 64 KiB are kept.
	Header http.Header
	Body   []byte
	// FileID is set by [Client.SubmitFile] once its upload is through.
	FileID string

	method, path string
	hasIntent    bool
	cause        error
	// retryable is nil in an Error that a user built, which then goes by its status and code.
	retryable *bool
}

// Retryable reports whether the same call with the same key, later, may succeed.
func (e *Error) Retryable() bool {
	switch {
	case e.retryable != nil:
		return *e.retryable
	case slices.Contains(clientCodes, e.Code):
		return e.Code == ErrJournal
	}
	return e.StatusCode == 0 && e.Code == "" || transient(e.StatusCode, e.Code, e.RetryAfter > 0)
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
		if part = oneLine(part, longestPart); part != "" {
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
		details = append(details, "request "+oneLine(e.RequestID, longestPart))
	}
	if e.Attempts > 1 {
		details = append(details, strconv.Itoa(e.Attempts)+" attempts")
	}
	if e.FileID != "" {
		details = append(details, "uploaded as "+oneLine(e.FileID, longestPart))
	}
	if len(details) > 0 {
		line += " (" + strings.Join(details, ", ") + ")"
	}
	return line + "; " + e.advice()
}

func (e *Error) advice() string {
	key := "the same idempotency key"
	if e.IdempotencyKey != "" {
		key = fmt.Sprintf("idempotency key %q", e.IdempotencyKey)
	}
	if e.hasIntent {
		key = "the same intent (" + key + ")"
	}
	keyless := e.method != "" && e.method != http.MethodPost
	again := "call again"
	if e.RetryAfter > 0 {
		again += " after " + e.RetryAfter.Round(time.Millisecond).String()
	}

	switch {
	case e.Code == ErrJournal:
		return "fix the journal if this lasts, and " + again
	case e.Code == ErrKeyExpired && e.hasIntent:
		return fmt.Sprintf("find out whether the request with idempotency key %q ran: ReleaseIntent accepts one more charge at most", e.IdempotencyKey)
	case e.Code == ErrIdempotencyMismatch && e.hasIntent:
		return "send the request that this intent was first used for, or use another name only if this is a new intent"
	case e.Code == ErrKeyExpired:
		return "find out whether the request with " + key + " ran before using a new key"
	case e.Code == ErrIdempotencyMismatch:
		return key + " was used for another request: send that one, or use a new key only if this is a new intent"
	case e.Code == ErrUnknownStatus:
		return "if that status means unfinished or completed, name it in WithExtraStatuses and wait again"
	case e.Code == ErrAnalysisFailed || e.Code == ErrAnalysisCanceled:
		return "it ran: read Body; running it anew is a new intent"
	case e.Outcome == OutcomeRan && keyless:
		return "it was answered: read Body"
	case e.Outcome == OutcomeRan:
		return "it ran: read Body, or fetch its answer again with " + key + ", within 24 hours of its first use"
	case !e.Retryable() && (e.Outcome == OutcomeNotRun || e.method == http.MethodGet):
		return "fix the cause before calling again"
	case !e.Retryable() && !keyless:
		return "it may have run: fix the cause, and keep " + key
	case keyless && (e.method == http.MethodGet || e.Outcome == OutcomeNotRun):
		return again
	case keyless:
		return "it may have run, and has no idempotency key: find out before calling again"
	case e.Outcome == OutcomeNotRun:
		return "it did not run: " + again + " with " + key
	default:
		return "it may have run: " + again + " with " + key + ", within 24 hours of its first use"
	}
}

// oneLine makes text from outside safe for a log line or a terminal, and cuts it to limit characters.
func oneLine(text string, limit int) string {
	var line []rune
	gap := false
	for _, r := range text {
		if unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			gap = len(line) > 0
			continue
		}
		if len(line) >= limit {
			return string(line) + "…"
		}
		if gap {
			line, gap = append(line, ' '), false
		}
		line = append(line, r)
	}
	return string(line)
}

func invalidArgument(problem error) *Error {
	return &Error{Code: ErrInvalidArgument, Message: problem.Error(), Outcome: OutcomeNotRun, cause: problem}
}

// newError builds the error of a call from the trail of its attempts.
func (c *Client) newError(ctx context.Context, call call, t trail) error {
	v := t.last
	switch t.ending {
	case interrupted:
		v.cause, v.retryable = contextError(ctx), true
	case expired:
		t.mayHaveRun, t.wait = true, 0
		v = verdict{response: v.response, code: ErrKeyExpired, message: "the service keeps a key for 24 hours, so sending this one after " +
			call.key.expires.UTC().Format(time.RFC3339) + " could be billed again"}
	}
	if v.outcome != OutcomeRan {
		if v.outcome = OutcomeNotRun; t.mayHaveRun {
			v.outcome = OutcomeUnknown
		}
	}
	return &Error{
		StatusCode: v.response.StatusCode, RequestID: v.response.RequestID, Header: v.response.Header, Body: v.response.Body,
		Code: v.code, Message: c.apiKey.redact(v.message), cause: c.apiKey.redactError(v.cause),
		Outcome: v.outcome, retryable: &v.retryable, RetryAfter: t.wait, Attempts: t.attempts,
		IdempotencyKey: call.key.value, FileID: call.fileID, hasIntent: call.intent != nil,
		method: call.method, path: c.apiKey.redact(call.escapedPath),
	}
}

// contextError matches both ctx.Err and the cause that the caller gave, if any.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
