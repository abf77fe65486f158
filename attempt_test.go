package fileverity

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go/internal/exchange"
	"github.com/fileverity/fileverity-go/internal/wire"
)

func TestWhatAnAttemptProves(t *testing.T) {
	t.Parallel()
	type proof struct {
		outcome          Outcome
		doubt, retryable bool
	}
	own, page := []byte(`{"error":{"code":"some_code"}}`), []byte("<h1>No</h1>")
	running, unavailable := []byte(`{"error":{"code":"idempotency_in_progress"}}`), []byte(`{"code":"service_unavailable"}`)
	for name, tc := range map[string]struct {
		facts     exchange.Facts
		decodeErr error
		want      proof
	}{
		"no connection":             {facts: exchange.Facts{Err: io.EOF, Unsent: true}, want: proof{OutcomeNotRun, false, true}},
		"a page for half an upload": {facts: exchange.Facts{Status: 413, Body: page, Unsent: true}, want: proof{OutcomeNotRun, false, false}},
		"a 409 for half an upload":  {facts: exchange.Facts{Status: 409, Body: running, Unsent: true}, want: proof{OutcomeUnknown, true, true}},
		"the service's 400":         {facts: exchange.Facts{Status: 400, Body: own}, want: proof{OutcomeNotRun, false, false}},
		"the service's 429":         {facts: exchange.Facts{Status: 429, Body: own}, want: proof{OutcomeNotRun, false, true}},
		"a 408":                     {facts: exchange.Facts{Status: 408, Body: own}, want: proof{OutcomeUnknown, true, true}},
		"the service's 503":         {facts: exchange.Facts{Status: 503, Body: unavailable}, want: proof{OutcomeUnknown, false, true}},
		"a 503 with another code":   {facts: exchange.Facts{Status: 503, Body: own}, want: proof{OutcomeUnknown, true, true}},
		"a 502 with its code":       {facts: exchange.Facts{Status: 502, Body: unavailable}, want: proof{OutcomeUnknown, true, true}},
		"a 504 with its code":       {facts: exchange.Facts{Status: 504, Body: unavailable}, want: proof{OutcomeUnknown, true, true}},
		"a 307 with its code":       {facts: exchange.Facts{Status: 307, Body: unavailable}, want: proof{OutcomeUnknown, true, true}},
		"a 409 for a running key":   {facts: exchange.Facts{Status: 409, Body: running}, want: proof{OutcomeUnknown, true, true}},
		"a lost answer":             {facts: exchange.Facts{Err: io.EOF}, want: proof{OutcomeUnknown, true, true}},
		"a 400 cut short":           {facts: exchange.Facts{Status: 400, Body: own, Err: io.EOF}, want: proof{OutcomeUnknown, true, true}},
		"another 409":               {facts: exchange.Facts{Status: 409, Body: own}, want: proof{OutcomeNotRun, false, false}},
		"a 302":                     {facts: exchange.Facts{Status: 302, Body: own}, want: proof{OutcomeUnknown, true, false}},
		"a gateway's 404":           {facts: exchange.Facts{Status: 404, Body: page}, want: proof{OutcomeUnknown, true, false}},
		"a gateway's 503":           {facts: exchange.Facts{Status: 503, Body: page}, want: proof{OutcomeUnknown, true, true}},
		"a 200 that is not JSON":    {exchange.Facts{Status: 200, Body: page}, errors.New("unfit"), proof{OutcomeUnknown, true, true}},
		"a 200 of other JSON":       {exchange.Facts{Status: 200, Body: own}, errors.New("unfit"), proof{OutcomeRan, true, false}},
		"a 200 for half an upload":  {exchange.Facts{Status: 200, Body: page, Unsent: true}, errors.New("unfit"), proof{OutcomeUnknown, true, true}},
		"a source that failed late": {facts: exchange.Facts{Err: io.EOF, SourceErr: io.EOF}, want: proof{OutcomeUnknown, true, false}},
		"a 204":                     {exchange.Facts{Status: 204}, errors.New("unfit"), proof{OutcomeRan, true, false}},
		"the result":                {facts: exchange.Facts{Status: 200}, want: proof{OutcomeRan, false, false}},
	} {
		settings := defaultSettings()
		r := classify(&tc.facts, tc.decodeErr, &settings)
		assert.Equal(t, tc.want, proof{r.outcome, r.doubt, r.retryable()}, name)
	}
}

func TestWhatFollowsAnAttempt(t *testing.T) {
	t.Parallel()
	const s = time.Second
	now := time.Now()
	failed := attemptResult{cause: io.EOF}
	refused := attemptResult{response: Response{StatusCode: http.StatusTooManyRequests}}
	behindALimit := func(timeLeft time.Duration) func(*call, *retryInputs) {
		return func(_ *call, in *retryInputs) {
			in.deadline, in.mayBeFree, in.fastest, in.slowest = now.Add(timeLeft), true, 3*s, 20*s
		}
	}
	asking := func(wait time.Duration) attemptResult {
		return attemptResult{cause: io.EOF, hasRetryAfter: true, retryAfter: wait}
	}
	for name, tc := range map[string]struct {
		state  callState
		change func(*call, *retryInputs)
		want   retryDecision
	}{
		"a final answer":                    {callState{last: attemptResult{ok: true}}, nil, retryDecision{stop: finished, wait: 0}},
		"the first retry":                   {callState{last: failed}, nil, retryDecision{stop: notStopped, wait: 1 * s}},
		"the third":                         {callState{last: failed, retries: 2}, nil, retryDecision{stop: notStopped, wait: 9 * s}},
		"no fourth":                         {callState{last: failed, retries: 3}, nil, retryDecision{stop: finished, wait: 0}},
		"retry-after":                       {callState{last: asking(7 * s)}, nil, retryDecision{stop: notStopped, wait: 7 * s}},
		"too long a retry-after":            {callState{last: asking(time.Hour)}, nil, retryDecision{stop: finished, wait: time.Hour}},
		"its own work runs":                 {callState{last: failed, retries: 3, awaitsOwnWork: true, scheduleEnded: now}, nil, retryDecision{stop: notStopped, wait: 9 * s}},
		"and has run for too long":          {callState{last: failed, retries: 13, awaitsOwnWork: true, scheduleEnded: now.Add(-90 * s)}, nil, retryDecision{stop: finished, wait: 0}},
		"a free 429":                        {callState{last: refused, retries: 3}, behindALimit(time.Hour), retryDecision{wait: s, free: true}},
		"no time for a slow success":        {callState{last: refused, refusals: 2}, behindALimit(10 * s), retryDecision{wait: 4 * s}},
		"nor for a fast one":                {callState{last: refused, refusals: 2}, behindALimit(6 * s), retryDecision{stop: finished, wait: 4 * s}},
		"no fresh schedule after free 429s": {callState{last: refused, refusals: 41}, nil, retryDecision{stop: finished}},
		"jitter":                            {callState{last: failed}, func(c *call, m *retryInputs) { c.jitter, m.chance = 1, 0.5 }, retryDecision{stop: notStopped, wait: 3 * s / 2}},
		"a method that has no key":          {callState{last: failed}, func(c *call, _ *retryInputs) { c.Method = http.MethodDelete }, retryDecision{stop: finished, wait: 0}},
		"the context has ended":             {callState{last: failed}, func(_ *call, m *retryInputs) { m.canceled = true }, retryDecision{stop: interrupted, wait: 0}},
		"the deadline comes first":          {callState{last: failed}, func(_ *call, m *retryInputs) { m.deadline = now.Add(s) }, retryDecision{stop: finished, wait: 1 * s}},
		"the key would have lapsed":         {callState{last: failed}, func(c *call, _ *retryInputs) { c.key.Expires = now.Add(s) }, retryDecision{stop: expired, wait: 0}},
	} {
		c, at := call{Request: wire.CreateAnalysis("m", "f", nil), settings: defaultSettings()}, retryInputs{now: now}
		if tc.change != nil {
			tc.change(&c, &at)
		}
		assert.Equal(t, tc.want, c.decideRetry(&tc.state, at), name)
	}
}
