package fileverity

import (
	"context"
	"errors"
	"hash/maphash"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/throttle"
)

var requestSeed = maphash.MakeSeed()

// join makes the call known to the throttle of its API key and endpoint.
func (c *Client) join(call call) *throttle.Caller {
	turn := &throttle.Caller{
		Patience: call.maxRetryAfter, Yields: call.isPoll,
		Request: maphash.String(requestSeed, call.escapedPath) ^ maphash.Bytes(requestSeed, call.json),
	}
	if call.file != nil {
		turn.Request = maphash.String(requestSeed, call.file.layout.FileName) ^ uint64(call.file.content.Size())
	}
	for _, wait := range call.schedule {
		turn.Schedule += wait
	}
	c.shared.throttle.Join(throttle.Resource{Account: c.account, Name: call.gate}, turn)
	return turn
}

// admit waits for the call's turn. The trail that it returns has an ending if there is to be no attempt.
func admit(ctx context.Context, call call, turn *throttle.Caller, t trail) trail {
	waitsLeft := call.schedule[min(t.retries, len(call.schedule)):]
	if call.isPoll && len(call.schedule) > 0 {
		waitsLeft = []time.Duration{call.maxRetryAfter}
		if t.attempts > 0 {
			waitsLeft[0] = time.Until(t.overtimeEnds(call))
		}
	}
	var err error
	if call.lapse(ctx) == goesOn {
		t.wait, err = turn.Wait(ctx, waitsLeft)
	}
	if t.ending = call.lapse(ctx); t.ending == goesOn && err != nil {
		if t.ending = finished; t.attempts == 0 {
			t.last = verdict{retryable: true, message: "held back, because " + err.Error()}
		}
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
func (c *Client) tellThrottle(ctx context.Context, turn *throttle.Caller, call call, f exchange.Facts, v verdict, next step) time.Duration {
	pause := v.retryAfter
	if !v.asked && v.rateLimited() && next.wait > 0 {
		pause = min(next.wait, call.schedule[0]) // the others need not share this call's longer waits
	}
	if pause > min(call.maxRetryAfter, c.settings.maxRetryAfter) {
		pause = 0 // too long for this client to sit out, so it holds no other call
	}
	switch {
	case v.rateLimited():
		if turn.Refused(pause) && pause >= next.wait {
			return 0 // it waits in the queue, which keeps its place and spreads the retries
		}
	case f.Status != 0 && !v.broken && (f.Status < http.StatusInternalServerError && v.code != ErrServiceUnavailable || !v.retryable):
		turn.Served()
	case v.retryable && f.SourceErr == nil && !errors.Is(ctx.Err(), context.Canceled):
		turn.Failed(pause)
	}
	return next.wait
}
