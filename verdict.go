package fileverity

import (
	"errors"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// verdict is what one attempt proves.
type verdict struct {
	response  Response
	ok        bool
	broken    bool // no whole answer came
	outcome   Outcome
	retryable bool

	retryAfter time.Duration
	asked      bool // the answer has a retry-after, which may be 0

	code    Code
	message string
	cause   error
}

func (v verdict) rateLimited() bool { return v.response.StatusCode == http.StatusTooManyRequests }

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
	heldBack           // the throttle could not let it through in time
)

// trail is what a call's attempts have shown so far.
type trail struct {
	last              verdict
	attempts, retries int
	// mayHaveRun keeps a call as uncertain as its most uncertain attempt.
	mayHaveRun bool
	step
}

// unsent is the trail of a call that ends with v before any attempt.
func unsent(v verdict) trail {
	return trail{last: v, mayHaveRun: v.outcome != OutcomeNotRun, step: step{ending: finished}}
}

func (t trail) with(v verdict, f exchange.Facts) trail {
	t.attempts += 1 + f.Resends
	t.mayHaveRun = t.mayHaveRun || v.outcome != OutcomeNotRun || f.Resends > 0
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

func (t trail) then(next step) trail {
	if t.step = next; next.ending == goesOn {
		t.retries++
	}
	return t
}

// decode fills into from the attempt that follows t, if that is a whole success.
func (t trail) decode(f exchange.Facts, key idempotencyKey, into result) error {
	if f.Err != nil || f.TooLarge || !succeeded(f.Status) {
		return nil
	}
	response := responseOf(f)
	response.IdempotencyKey, response.Attempts = key.value, t.attempts+1+f.Resends
	return into.decode(response)
}
