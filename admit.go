package fileverity

import (
	"context"
	"time"

	"github.com/fileverity/fileverity-go/internal/throttle"
)

// admit waits for the call's turn. The trail that it returns has an ending if there is to be no attempt.
func (c *Client) admit(ctx context.Context, call call, turn *throttle.Caller, t trail) trail {
	var err error
	if call.lapse(ctx) == goesOn {
		t.wait, err = c.throttle.Wait(ctx, turn)
	}
	if t.ending = call.lapse(ctx); t.ending == goesOn && err != nil {
		t.ending = heldBack
	}
	return t
}

// lapse tells whether the key or the context has run out.
func (c call) lapse(ctx context.Context) ending {
	switch {
	case c.key.expiredAt(time.Now()):
		return expired
	case ctx.Err() != nil:
		return interrupted
	}
	return goesOn
}

// tellThrottle reports an attempt, and returns how much of the next wait the call must sleep by itself.
func (c *Client) tellThrottle(turn *throttle.Caller, v verdict, next step) time.Duration {
	switch {
	case !v.rateLimited() && v.response.StatusCode != 0:
		c.throttle.Accepted(turn)
	// A pause too long for this client to sit out fails the one call, and holds no other.
	case v.rateLimited() && next.wait > 0 && next.wait <= min(turn.Patience, c.defaults.maxRetryAfter):
		c.throttle.Refused(turn, next.wait)
		return 0 // it waits in the queue, which keeps its place and spreads the retries
	}
	return next.wait
}
