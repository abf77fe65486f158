package fileverity

import (
	"cmp"
	"context"
	"errors"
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
	// attempts counts requests, refusals counts the 429s, and retries counts the waits of the schedule that are used up.
	attempts, refusals, retries int
	// mayHaveRun is set once any attempt may have done the work, and doubt once any leaves the charge unknown. Neither is ever cleared.
	mayHaveRun, doubt bool
	// lostSend is set by a send that may have started work. awaitsOwnWork is set once the service says that work is running.
	lostSend, awaitsOwnWork bool
	// firstEnded is when the attempt before the first counted retry ended, and scheduleEnded when the latest one of the schedule did.
	firstEnded, scheduleEnded time.Time

	throttle throttle.Caller

	stop stopReason
	// wait is the time until the next attempt. Once the call has stopped, it tells the caller when to come back.
	wait time.Duration
	// free means that the wait uses up none of the schedule.
	free bool
}

// add takes in an attempt. scheduled is the number of waits in the call's schedule.
func (s *callState) add(r *attemptResult, f *exchange.Facts, scheduled int) {
	s.noteEnd(f.Ended, scheduled)
	if r.rateLimited() {
		s.refusals++
	}
	resent := f.Resends > 0 // net/http lost a request, and sent it again by itself
	s.attempts += 1 + f.Resends
	s.mayHaveRun = s.mayHaveRun || resent || r.outcome != OutcomeNotRun
	s.doubt = s.doubt || resent || r.doubt
	s.lostSend = s.lostSend || resent || r.doubt && !r.keyInUse()
	s.awaitsOwnWork = s.awaitsOwnWork || s.lostSend && r.code == ErrIdempotencyInProgress

	// An attempt that the client cut off has no answer, so the caller is told of the answer before it.
	switch {
	case errors.Is(f.Err, exchange.ErrCutoff):
		s.stop = expired
	case f.Interrupted && f.Status == 0:
		s.stop = interrupted
	default:
		s.last = *r
	}
}

// addSkip takes in an attempt that an outage made pointless. Nothing was sent, so the call is no less certain than before.
func (s *callState) addSkip(now time.Time, retryAfter time.Duration, scheduled int) {
	s.noteEnd(now, scheduled)
	if s.attempts == 0 {
		s.last = attemptResult{message: "not sent, because the service is failing all other calls"}
	}
	s.last.retryAfter, s.last.hasRetryAfter = retryAfter, retryAfter > 0
}

// noteEnd records the times from which overtimeEnds counts.
func (s *callState) noteEnd(now time.Time, scheduled int) {
	if s.retries == 0 {
		s.firstEnded = now
	}
	if s.retries <= scheduled {
		s.scheduleEnded = now
	}
}

// follow applies a decision. A retry that is not free uses up one wait of the schedule.
func (s *callState) follow(d retryDecision) {
	s.stop, s.wait, s.free = d.stop, d.wait, d.free
	if d.stop == notStopped && !d.free {
		s.retries++
	}
}

// overtimeEnds is the time until which the call may retry once its schedule is used up, or zero if it may not.
// Only a call whose work is already paid for gets such overtime: a poll, or a call that waits for its own lost request.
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
	chance   float64 // from 0 to 1, for jitter

	// mayBeFree marks a 429 that the throttle would not count. fastest and slowest are then the times of recent successes.
	mayBeFree        bool
	fastest, slowest time.Duration
}

func inputsAt(ctx context.Context, now time.Time) retryInputs {
	deadline, _ := ctx.Deadline()
	return retryInputs{now: now, deadline: deadline, canceled: ctx.Err() != nil, chance: rand.Float64()}
}

// retryDecision is what follows an attempt: another after wait, or the end of the call.
type retryDecision struct {
	stop stopReason
	wait time.Duration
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

	fits := func(wait, work time.Duration) bool {
		askedTooMuch := last.hasRetryAfter && wait > c.maxRetryAfter
		return !askedTooMuch && (in.deadline.IsZero() || wait < in.deadline.Sub(in.now)-work)
	}
	// Under a rate limit, an attempt that its deadline cuts off wastes a place that another call could have used.
	// So a free retry needs time for the slowest recent success, and any other for the fastest.
	wait, hasRetry := c.nextWait(last, 0)
	free := in.mayBeFree && hasRetry && fits(wait, in.slowest)
	if !free {
		wait, hasRetry = c.countedWait(s, in.now)
	}
	switch {
	case !hasRetry || !fits(wait, in.fastest):
		return retryDecision{stop: finished, wait: wait}
	case c.key.ExpiredAt(in.now.Add(wait)):
		return retryDecision{stop: expired}
	}
	// Jitter only lengthens a wait. After a 429 the throttle adds its own.
	if longer := wait + time.Duration(in.chance*c.jitter*float64(wait)); fits(longer, 0) && !last.rateLimited() {
		wait = max(wait, longer)
	}
	return retryDecision{wait: wait, free: free}
}

// mayRetry reports whether the call has a schedule, and is safe to repeat.
func (c *call) mayRetry() bool {
	return len(c.schedule) > 0 && (c.Method == http.MethodGet || c.Method == http.MethodPost)
}

// nextWait returns the wait of a call that has used up that many retries, or the retry-after and false if it has none left.
func (c *call) nextWait(last *attemptResult, used int) (wait time.Duration, hasRetry bool) {
	hasRetry = c.mayRetry() && used < len(c.schedule)
	if last.hasRetryAfter || !hasRetry {
		return last.retryAfter, hasRetry
	}
	return c.schedule[used], true
}

// shortestOvertimeWait stands in for a last wait of 0, which would send as fast as answers come.
const shortestOvertimeWait = 100 * time.Millisecond

// countedWait is like nextWait, for a retry that is not free. It goes on into the call's overtime.
func (c *call) countedWait(s *callState, now time.Time) (wait time.Duration, hasRetry bool) {
	used := s.retries
	if s.last.rateLimited() {
		used = max(used, s.refusals-1) // once 429s stop being free, the earlier ones count too
	}
	wait, hasRetry = c.nextWait(&s.last, used)
	if hasRetry || !c.mayRetry() {
		return wait, hasRetry
	}
	overtime := max(wait, cmp.Or(c.schedule[len(c.schedule)-1], shortestOvertimeWait))
	if now.Add(overtime).After(c.overtimeEnds(s)) {
		return wait, false
	}
	return overtime, true
}

var errStopped = errors.New("the call ends before its next attempt")

// retry runs go-retryablehttp's loop over the call, and adds its attempts to state. It decodes a success too.
func (c *call) retry(ctx context.Context, state *callState, into result) {
	c.joinThrottle(ctx, &state.throttle)
	defer state.throttle.Leave()
	c.skipOutage(ctx, state)
	if state.stop != notStopped {
		return
	}

	envelope := wire.Envelope{BaseURL: c.client.baseURL, APIKey: c.client.apiKey, IdempotencyKey: c.key.Value, Header: c.header}
	req, header := c.HTTP(ctx, envelope)
	loop := retryablehttp.Client{
		// The exchange also hides the pool from the library, which would empty it after each failure.
		HTTPClient: &http.Client{Transport: &countedExchange{caller: &state.throttle, Exchange: exchange.Exchange{
			Sender: c.client.sender, Header: header, StallTimeout: c.attemptTimeout, Cutoff: c.key.Expires,
			MaxBody: c.maxResponseBytes, Streamed: c.File != nil,
		}}},
		RetryMax: math.MaxInt, // decideRetry counts
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			facts := exchange.FactsOf(resp, err)
			result := c.readAttempt(&facts, state.attempts, into)
			state.add(&result, &facts, len(c.schedule))

			in := inputsAt(ctx, facts.Ended)
			c.tellThrottle(&state.throttle, &facts, &result, &in)
			state.follow(c.decideRetry(state, in))
			c.observe(ctx, &facts, &result, state)
			return state.stop == notStopped, nil
		},
		Backoff: func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return state.wait },
		PrepareRetry: func(*http.Request) error {
			state.spread(ctx)
			c.skipOutage(ctx, state)
			if state.stop != notStopped {
				return errStopped
			}
			return nil
		},
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	_, _ = loop.Do(req) //nolint:bodyclose // state has it all, and the body is in memory

	if state.stop == notStopped { // the loop ended during a wait, which only the context can cause
		state.follow(retryDecision{stop: interrupted, wait: state.last.retryAfter})
	}
}

// countedExchange tells the throttle for how long each attempt is in flight.
type countedExchange struct {
	exchange.Exchange
	caller *throttle.Caller
}

func (e *countedExchange) RoundTrip(req *http.Request) (*http.Response, error) {
	e.caller.SetInFlight(true)
	defer e.caller.SetInFlight(false)
	return e.Exchange.RoundTrip(req)
}

// joinThrottle makes the call known to the throttle of its API key, endpoint and model.
func (c *call) joinThrottle(ctx context.Context, caller *throttle.Caller) {
	*caller = throttle.Caller{Yields: c.isPoll}
	caller.Deadline, _ = ctx.Deadline()
	for _, wait := range c.schedule {
		caller.Schedule += wait
	}
	c.client.shared.throttle.Join(throttle.Kind{Account: c.client.account, Endpoint: c.Name, Model: c.Model}, caller)
}

// tellThrottle reports an attempt, and adds to in what the throttle makes of a 429.
func (c *call) tellThrottle(caller *throttle.Caller, f *exchange.Facts, r *attemptResult, in *retryInputs) {
	took := f.Ended.Sub(f.Started)
	impatient := errors.Is(f.Err, exchange.ErrStalled) && c.attemptTimeout < c.client.settings.attemptTimeout
	switch {
	case f.Interrupted, f.SourceErr != nil, impatient: // the caller's own trouble says nothing of the service
	case r.rateLimited():
		in.mayBeFree, in.fastest, in.slowest = caller.Refused(f.Ended, took, r.retryAfter)
	case r.broken, r.retryable() && !r.keyInUse():
		caller.Failed(f.Ended, took, r.retryAfter)
	default:
		caller.Succeeded(f.Ended, took)
	}
}

// spread follows each wait, and keeps calls that failed together from coming back together.
func (s *callState) spread(ctx context.Context) {
	if s.free {
		sleepWithin(ctx, s.throttle.Span)
	} else {
		sleep(ctx, s.throttle.ReturnDelay())
	}
}

// sleepWithin sleeps for a random share of a span. It does so in naps, since the span shrinks as other calls get through.
func sleepWithin(ctx context.Context, spanFrom func(start time.Time) time.Duration) {
	start := time.Now()
	for share := rand.Float64(); ctx.Err() == nil; {
		span := spanFrom(start)
		nap := time.Second + time.Since(start)/8
		if rest := time.Duration(share * float64(span)); rest <= nap {
			sleep(ctx, rest)
			return
		}
		sleep(ctx, nap)
		share -= float64(nap) / float64(span)
	}
}

// sleep returns after d, or as soon as ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	if d <= 0 { // a timer that is already due can crash the race detector under testing/synctest
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// skipOutage returns when the call may make an attempt, or has stopped. In an outage most attempts are skipped,
// and the call goes on with its schedule as if they had failed. A call that has only one attempt always makes it.
func (c *call) skipOutage(ctx context.Context, state *callState) {
	for {
		if stop := c.checkStop(ctx); stop != notStopped {
			state.follow(retryDecision{stop: stop, wait: state.last.retryAfter})
			return
		}
		if !c.mayRetry() {
			return
		}
		skip, takes, retryAfter := state.throttle.Skips()
		if !skip {
			return
		}
		sleep(ctx, takes) // a skip takes as long as a failure, so that the schedule lasts as long
		now := time.Now()
		state.addSkip(now, retryAfter, len(c.schedule))
		state.follow(c.decideRetry(state, inputsAt(ctx, now)))
		if state.stop != notStopped {
			return
		}
		sleep(ctx, state.wait)
		state.spread(ctx)
	}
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

// next returns the wait before the next poll. Under a rate limit, the throttle adds to it after each 429.
//
// Waits that began together should not poll together. So the interval is lengthened by a random share
// that grows with their number: none for one wait, up to 5% for 11, and up to 50% from 101 on.
func (p *pollPace) next() time.Duration {
	interval := p.interval
	p.interval += min(interval/2, p.call.longestPoll-interval)
	share := min(float64(p.call.client.shared.waits.Load()-1)/200, 0.5)
	return max(interval, interval+time.Duration(rand.Float64()*share*float64(interval)))
}
