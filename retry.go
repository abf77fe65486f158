package fileverity

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/throttle"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// stopReason is why a call makes no more attempts.
type stopReason int

const (
	notStopped  stopReason = iota
	finished               // the result of its last attempt stands
	interrupted            // its context ended
	expired                // its key ran out
)

// checkStop tells whether the key or the context has run out.
func (c *call) checkStop(ctx context.Context) stopReason {
	switch {
	case c.key.ExpiredAt(time.Now()):
		return expired
	case ctx.Err() != nil:
		return interrupted
	}
	return notStopped
}

// callState is what a call's attempts have shown so far.
type callState struct {
	last attemptResult
	// attempts counts requests, and retries counts the waits of the schedule that are used up.
	attempts, retries int
	// A call is as uncertain as its most uncertain attempt.
	mayHaveRun, doubt bool
	// lostSend is set by a send that may have started work. awaitsOwnWork is set once the service says that work is running.
	lostSend, awaitsOwnWork bool
	// The times at which the first attempt and the schedule's last one ended.
	firstEnded, scheduleEnded time.Time

	stop stopReason
	// wait is the time until the next attempt. Once the call has stopped, it tells the caller when to come back.
	wait time.Duration
}

// add takes in an attempt. scheduled is the number of waits in the call's schedule.
func (s *callState) add(r *attemptResult, f *exchange.Facts, scheduled int) {
	if s.attempts == 0 {
		s.firstEnded = f.Ended
	}
	if s.retries == scheduled {
		s.scheduleEnded = f.Ended
	}
	resent := f.Resends > 0 // net/http lost a request, and sent it again by itself
	s.attempts += 1 + f.Resends
	s.mayHaveRun = s.mayHaveRun || resent || r.outcome != OutcomeNotRun
	s.doubt = s.doubt || resent || r.doubt
	s.lostSend = s.lostSend || resent || r.doubt && !r.keyInUse()
	s.awaitsOwnWork = s.awaitsOwnWork || s.lostSend && r.code == ErrIdempotencyInProgress

	// An attempt that the client cut off says less than the answer before it, so that one stays the last.
	switch {
	case errors.Is(f.Err, exchange.ErrCutoff):
		s.stop = expired
	case f.Interrupted && f.Status == 0:
		s.stop = interrupted
	default:
		s.last = *r
	}
}

func (s *callState) follow(d retryDecision) {
	s.stop, s.wait = d.stop, d.wait
	if d.stop == notStopped && !d.free {
		s.retries++
	}
}

// overtimeEnds is how long the call may go on past its schedule, or zero if it may not.
// Only a call whose work is already paid for gets overtime.
func (c *call) overtimeEnds(s *callState) time.Time {
	switch {
	case c.isPoll:
		return s.firstEnded.Add(c.maxRetryAfter)
	case s.awaitsOwnWork:
		return s.scheduleEnded.Add(c.attemptTimeout)
	}
	return time.Time{}
}

// retryInputs is what decideRetry needs to know of the world.
type retryInputs struct {
	now      time.Time
	deadline time.Time // zero if the context has none
	canceled bool
	misfired bool    // the attempt was refused at a moment that the throttle chose
	chance   float64 // from 0 to 1, for jitter
}

// retryDecision is what follows an attempt: another after wait, or the end of the call.
type retryDecision struct {
	stop stopReason
	wait time.Duration
	// free means that the next attempt uses up none of the schedule.
	free bool
}

// decideRetry decides whether the latest attempt is followed by another, and when.
func (c *call) decideRetry(s *callState, in retryInputs) retryDecision {
	last := &s.last
	switch {
	case s.stop != notStopped:
		return retryDecision{stop: s.stop, wait: last.retryAfter}
	case !last.retryable():
		return retryDecision{stop: finished}
	case in.canceled:
		return retryDecision{stop: interrupted, wait: last.retryAfter}
	}

	fits := func(wait time.Duration) bool {
		askedTooMuch := last.hasRetryAfter && wait > c.maxRetryAfter
		return !askedTooMuch && (in.deadline.IsZero() || wait < in.deadline.Sub(in.now))
	}
	wait, hasRetry := c.nextWait(s, in)
	switch {
	case !hasRetry || !fits(wait):
		return retryDecision{stop: finished, wait: wait}
	case c.key.ExpiredAt(in.now.Add(wait)):
		return retryDecision{stop: expired}
	}
	if longer := wait + time.Duration(in.chance*c.jitter*float64(wait)); fits(longer) && !last.rateLimited() {
		wait = max(wait, longer)
	}
	return retryDecision{wait: wait, free: in.misfired}
}

// shortestOvertimeWait stands in for a last wait of 0, which would send as fast as answers come.
const shortestOvertimeWait = 100 * time.Millisecond

// nextWait returns the wait before the call's next retry, or the service's retry-after and false if it has none left.
func (c *call) nextWait(s *callState, in retryInputs) (wait time.Duration, hasRetry bool) {
	last := &s.last
	switch safeToRepeat := c.Method == http.MethodGet || c.Method == http.MethodPost; {
	case !safeToRepeat || len(c.schedule) == 0:
		return last.retryAfter, false
	case !in.misfired && s.retries >= len(c.schedule):
		wait = max(last.retryAfter, cmp.Or(c.schedule[len(c.schedule)-1], shortestOvertimeWait))
		if in.now.Add(wait).After(c.overtimeEnds(s)) {
			return last.retryAfter, false
		}
		return wait, true
	case last.hasRetryAfter:
		return last.retryAfter, true
	case in.misfired:
		return c.schedule[0], true
	}
	return c.schedule[s.retries], true
}

var errStopped = errors.New("the call ends before its next attempt")

// retry runs go-retryablehttp's loop over the call, and adds its attempts to state. A success is decoded into into.
func (c *call) retry(ctx context.Context, state *callState, into result) {
	caller := c.joinThrottle()
	defer caller.Leave()
	c.waitForThrottle(ctx, caller, state)
	if state.stop != notStopped {
		return
	}

	var sleep time.Duration
	loop := retryablehttp.Client{
		// The exchange also hides the pool from the library, which would empty it after each failure.
		HTTPClient: &http.Client{Transport: &exchange.Exchange{
			Sender: c.client.sender, StallTimeout: c.attemptTimeout, Cutoff: c.key.Expires,
			MaxBody: c.maxResponseBytes, Streamed: c.File != nil,
		}},
		RetryMax: math.MaxInt, // decideRetry counts
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			facts := exchange.FactsOf(resp, err)
			result := c.readAttempt(&facts, state.attempts, into)
			state.add(&result, &facts, len(c.schedule))

			in := retryInputs{now: facts.Ended, canceled: ctx.Err() != nil, chance: rand.Float64()}
			in.deadline, _ = ctx.Deadline()
			in.misfired = result.rateLimited() && caller.Misfired()
			decision := c.decideRetry(state, in)
			state.follow(decision)

			sleep = c.tellThrottle(ctx, caller, &facts, &result, decision)
			c.observe(ctx, &facts, &result, state)
			return state.stop == notStopped, nil
		},
		Backoff: func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return sleep },
		PrepareRetry: func(*http.Request) error {
			c.waitForThrottle(ctx, caller, state)
			if state.stop != notStopped {
				return errStopped
			}
			return nil
		},
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	envelope := wire.Envelope{BaseURL: c.client.baseURL, APIKey: c.client.apiKey, IdempotencyKey: c.key.Value, Header: c.header}
	_, _ = loop.Do(c.HTTP(ctx, envelope)) //nolint:bodyclose // state has it all, and the body is in memory

	if state.stop == notStopped { // only the context ends the loop during a wait
		state.follow(retryDecision{stop: interrupted, wait: state.last.retryAfter})
	}
}

var requestSeed = maphash.MakeSeed()

// joinThrottle makes the call known to the throttle of its API key and endpoint.
func (c *call) joinThrottle() *throttle.Caller {
	caller := &throttle.Caller{MaxPause: c.maxRetryAfter, Yields: c.isPoll, Request: maphash.String(requestSeed, c.Hash())}
	for _, wait := range c.schedule {
		caller.Schedule += wait
	}
	c.client.shared.throttle.Join(throttle.Resource{Account: c.client.account, Name: c.Name}, caller)
	return caller
}

// waitForThrottle waits until the call may make an attempt, or else stops it.
func (c *call) waitForThrottle(ctx context.Context, caller *throttle.Caller, state *callState) {
	waitsLeft := c.schedule[min(state.retries, len(c.schedule)):]
	if c.isPoll && len(c.schedule) > 0 {
		waitsLeft = []time.Duration{c.maxRetryAfter}
		if state.attempts > 0 {
			waitsLeft[0] = time.Until(c.overtimeEnds(state))
		}
	}
	var err error
	if c.checkStop(ctx) == notStopped {
		state.wait, err = caller.Wait(ctx, waitsLeft)
	}
	state.stop = c.checkStop(ctx)
	if state.stop == notStopped && err != nil {
		state.stop = finished
		if state.attempts == 0 {
			state.last = attemptResult{message: "held back, because " + err.Error()}
		}
	}
}

// tellThrottle reports an attempt, and returns how much of the next wait the call must sleep by itself.
func (c *call) tellThrottle(ctx context.Context, caller *throttle.Caller, f *exchange.Facts, r *attemptResult, next retryDecision) time.Duration {
	pause := r.retryAfter
	if !r.hasRetryAfter && r.rateLimited() && next.wait > 0 {
		pause = min(next.wait, c.schedule[0]) // the others need not share this call's longer waits
	}
	if pause > min(c.maxRetryAfter, c.client.settings.maxRetryAfter) {
		pause = 0 // too long for this client to sit out, so it holds no other call
	}
	switch {
	case r.rateLimited():
		if caller.Refused(pause) && pause >= next.wait {
			return 0 // it waits in the queue, which keeps its place and spreads the retries
		}
	case f.Status != 0 && !r.broken && (f.Status < http.StatusInternalServerError && r.code != ErrServiceUnavailable || !r.retryable()):
		caller.Served()
	case r.retryable() && f.SourceErr == nil && !errors.Is(ctx.Err(), context.Canceled):
		caller.Failed(pause)
	}
	return next.wait
}

// pollPace chooses the waits between the polls of one WaitForAnalysis.
type pollPace struct {
	call     *call
	interval time.Duration
}

func (c *call) startPolling() *pollPace {
	c.client.shared.waits.Add(1)
	return &pollPace{call: c, interval: c.firstPoll}
}

func (p *pollPace) stop() { p.call.client.shared.waits.Add(-1) }

// next returns the wait after a poll whose attempts are in state.
//
// Waits that began together should not poll together. So the interval is lengthened by a random share
// that grows with their number: none for one wait, up to 5% for 11, and up to 50% from 101 on.
func (p *pollPace) next(*callState) time.Duration {
	interval := p.interval
	p.interval += min(interval/2, p.call.longestPoll-interval)
	share := min(float64(p.call.client.shared.waits.Load()-1)/200, 0.5)
	return max(interval, interval+time.Duration(rand.Float64()*share*float64(interval)))
}
