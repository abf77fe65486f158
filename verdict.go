package fileverity

import (
	"errors"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// verdict is what one attempt proves.
type verdict struct {
	response Response
	ok       bool
	broken   bool // no whole answer came
	outcome  Outcome
	// doubt means that the key may stand for work whose answer is not here.
	doubt     bool
	retryable bool

	retryAfter time.Duration
	asked      bool // the answer has a retry-after, which may be 0

	code    Code
	message string
	cause   error
}

func (v verdict) rateLimited() bool { return v.response.StatusCode == http.StatusTooManyRequests }

func (v verdict) keyInUse() bool {
	return v.response.StatusCode == http.StatusConflict || v.code == ErrIdempotencyInProgress || v.code == ErrIdempotencyMismatch
}

func invalid(problem error) verdict {
	return verdict{outcome: OutcomeNotRun, code: ErrInvalidArgument, message: problem.Error(), cause: problem}
}

// ending is why a call makes no more attempts.
type ending int

const (
	goesOn      ending = iota
	finished           // its last verdict stands
	interrupted        // its context ended
	expired            // its key ran out
)

// trail is what a call's attempts have shown so far.
type trail struct {
	last              verdict
	attempts, retries int
	// A call is as uncertain as its most uncertain attempt.
	mayHaveRun, doubt bool
	// lostSend is set by a send that may have started work, and awaitsOwnWork once the service says that work is running.
	lostSend, awaitsOwnWork bool
	// The times at which the first attempt and the schedule's last one ended.
	firstEnded, scheduleEnded time.Time
	step
}

// unsent is the trail of a call that ends with v before any attempt.
func unsent(v verdict) trail {
	return trail{last: v, mayHaveRun: v.outcome != OutcomeNotRun, step: step{ending: finished}}
}

func (t trail) with(v verdict, f exchange.Facts, scheduled int) trail {
	if t.attempts == 0 {
		t.firstEnded = f.Ended
	}
	if t.retries == scheduled {
		t.scheduleEnded = f.Ended
	}
	t.attempts += 1 + f.Resends
	t.mayHaveRun = t.mayHaveRun || v.outcome != OutcomeNotRun || f.Resends > 0
	t.doubt = t.doubt || v.doubt || f.Resends > 0
	t.lostSend = t.lostSend || v.doubt && !v.keyInUse() || f.Resends > 0
	t.awaitsOwnWork = t.awaitsOwnWork || t.lostSend && v.code == ErrIdempotencyInProgress
	// An attempt that the client cut off says less than the answer before it.
	switch {
	case errors.Is(f.Err, exchange.ErrCutoff):
		t.ending = expired
	case f.Interrupted && f.Status == 0:
		t.ending = interrupted
	default:
		t.last = v
	}
	return t
}

// overtimeEnds is how long the call may go on past its schedule, or zero if it may not.
func (t trail) overtimeEnds(call call) time.Time {
	switch {
	case call.isPoll:
		return t.firstEnded.Add(call.maxRetryAfter)
	case t.awaitsOwnWork:
		return t.scheduleEnded.Add(call.attemptTimeout)
	}
	return time.Time{}
}

func (t trail) then(next step) trail {
	if t.step = next; next.ending == goesOn && !next.free {
		t.retries++
	}
	return t
}

// decode fills into from the attempt that follows t, if that is a whole success.
func (t trail) decode(f exchange.Facts, key idempotencyKey, into result) error {
	if whole := f.Err == nil && !f.TooLarge; !whole || !succeeded(f.Status) {
		return nil
	}
	response := responseOf(f)
	response.IdempotencyKey, response.Attempts = key.value, t.attempts+1+f.Resends
	return into.decode(response)
}
