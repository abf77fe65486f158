package check

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go"
)

// longestWait keeps an analysis that never ends from holding the run. The next run waits for it again.
const longestWait = 30 * time.Minute

var errWaitedTooLong = errors.New("the analysis is still running, and the next run waits for it again")

// trace is what the client's attempts showed of one check.
type trace struct {
	attempts        int
	sentPaidRequest bool
	replayed        bool
	// foundNoEndpoint means that a request which names no id was answered with a 404 or a 405.
	foundNoEndpoint bool
	beginWait       func() // nil once the wait has begun
}

type traceKey struct{}

// follow returns the context for a check's calls, through which traceAttempt finds t.
//
// AnalyzeFile uploads, pays and polls under this one context, and only the polling may be cut short: a large upload can
// take hours, and a paid request must not be dropped. So longestWait and waiting apply from the first poll on.
func (t *trace) follow(ctx, waiting context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, traceKey{}, t))
	endWait := func() {}
	t.beginWait = func() {
		var wait context.Context
		wait, endWait = context.WithTimeoutCause(waiting, longestWait, errWaitedTooLong)
		context.AfterFunc(wait, func() { cancel(context.Cause(wait)) })
	}
	return ctx, func() {
		endWait()
		cancel(nil)
	}
}

// traceAttempt is the client's attempt hook.
func traceAttempt(ctx context.Context, attempt fileverity.Attempt) {
	t, ok := ctx.Value(traceKey{}).(*trace)
	if !ok {
		return
	}
	t.attempts++
	if attempt.Route == "/text/detections" || attempt.Route == "/analyses" {
		t.sentPaidRequest = true
		t.replayed = attempt.Replayed
	}
	if attempt.Route == "/text/detections" || attempt.Route == "/files" {
		t.foundNoEndpoint = attempt.StatusCode == http.StatusNotFound || attempt.StatusCode == http.StatusMethodNotAllowed
	}
	if attempt.Method == http.MethodGet && t.beginWait != nil {
		t.beginWait()
		t.beginWait = nil
	}
}
