package fileverity

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

func TestWhatAnAttemptProves(t *testing.T) {
	t.Parallel()
	type proof struct {
		outcome          Outcome
		doubt, retryable bool
	}
	own, page := []byte(`{"error":{"code":"some_code"}}`), []byte("<h1>No</h1>")
	for name, tc := range map[string]struct {
		facts exchange.Facts
		unfit error
		want  proof
	}{
		"no connection":             {facts: exchange.Facts{Err: io.EOF, Unsent: true}, want: proof{OutcomeNotRun, false, true}},
		"a page for half an upload": {facts: exchange.Facts{Status: 413, Body: page, Unsent: true}, want: proof{OutcomeNotRun, false, false}},
		"a 409 for half an upload":  {facts: exchange.Facts{Status: 409, Body: own, Unsent: true}, want: proof{OutcomeUnknown, true, false}},
		"the service's 400":         {facts: exchange.Facts{Status: 400, Body: own}, want: proof{OutcomeNotRun, false, false}},
		"the service's 429":         {facts: exchange.Facts{Status: 429, Body: own}, want: proof{OutcomeNotRun, false, true}},
		"the service's 408":         {facts: exchange.Facts{Status: 408, Body: own}, want: proof{OutcomeUnknown, false, true}},
		"the service's 503":         {facts: exchange.Facts{Status: 503, Body: own}, want: proof{OutcomeUnknown, false, true}},
		"a lost answer":             {facts: exchange.Facts{Err: io.EOF}, want: proof{OutcomeUnknown, true, true}},
		"a 400 cut short":           {facts: exchange.Facts{Status: 400, Body: own, Err: io.EOF}, want: proof{OutcomeUnknown, true, true}},
		"a 409":                     {facts: exchange.Facts{Status: 409, Body: own}, want: proof{OutcomeUnknown, true, false}},
		"a 302":                     {facts: exchange.Facts{Status: 302, Body: own}, want: proof{OutcomeUnknown, true, false}},
		"a gateway's 404":           {facts: exchange.Facts{Status: 404, Body: page}, want: proof{OutcomeUnknown, true, false}},
		"a gateway's 503":           {facts: exchange.Facts{Status: 503, Body: page}, want: proof{OutcomeUnknown, true, true}},
		"a 200 that is not JSON":    {exchange.Facts{Status: 200, Body: page}, errors.New("unfit"), proof{OutcomeUnknown, true, true}},
		"a 200 of other JSON":       {exchange.Facts{Status: 200, Body: own}, errors.New("unfit"), proof{OutcomeRan, true, false}},
		"the result":                {facts: exchange.Facts{Status: 200}, want: proof{OutcomeRan, false, false}},
	} {
		v := judge(tc.facts, tc.unfit, defaultSettings())
		assert.Equal(t, tc.want, proof{v.outcome, v.doubt, v.retryable}, name)
	}
}

func TestWhatFollowsAnAttempt(t *testing.T) {
	t.Parallel()
	const s = time.Second
	now := time.Now()
	failed := verdict{retryable: true}
	asking := func(wait time.Duration) verdict { return verdict{retryable: true, asked: true, retryAfter: wait} }
	for name, tc := range map[string]struct {
		trail  trail
		change func(*call, *moment)
		want   step
	}{
		"a final answer":            {trail{}, nil, step{ending: finished, wait: 0}},
		"the first retry":           {trail{last: failed}, nil, step{ending: goesOn, wait: 1 * s}},
		"the third":                 {trail{last: failed, retries: 2}, nil, step{ending: goesOn, wait: 9 * s}},
		"no fourth":                 {trail{last: failed, retries: 3}, nil, step{ending: finished, wait: 0}},
		"retry-after":               {trail{last: asking(7 * s)}, nil, step{ending: goesOn, wait: 7 * s}},
		"too long a retry-after":    {trail{last: asking(time.Hour)}, nil, step{ending: finished, wait: time.Hour}},
		"its own work runs":         {trail{last: failed, retries: 3, awaitsOwnWork: true, scheduleEnded: now}, nil, step{ending: goesOn, wait: 9 * s}},
		"and has run for too long":  {trail{last: failed, retries: 13, awaitsOwnWork: true, scheduleEnded: now.Add(-90 * s)}, nil, step{ending: finished, wait: 0}},
		"a misfire of the throttle": {trail{last: failed, retries: 3}, func(_ *call, m *moment) { m.misfired = true }, step{wait: s, free: true}},
		"jitter":                    {trail{last: failed}, func(c *call, m *moment) { c.jitter, m.chance = 1, 0.5 }, step{ending: goesOn, wait: 3 * s / 2}},
		"a method that has no key":  {trail{last: failed}, func(c *call, _ *moment) { c.method = http.MethodDelete }, step{ending: finished, wait: 0}},
		"the context has ended":     {trail{last: failed}, func(_ *call, m *moment) { m.canceled = true }, step{ending: interrupted, wait: 0}},
		"the deadline comes first":  {trail{last: failed}, func(_ *call, m *moment) { m.deadline = now.Add(s) }, step{ending: finished, wait: 1 * s}},
		"the key would have lapsed": {trail{last: failed}, func(c *call, _ *moment) { c.key.expires = now.Add(s) }, step{ending: expired, wait: 0}},
	} {
		c, at := call{request: request{target: createAnalysisEndpoint.target()}, callSettings: callSettings{settings: defaultSettings()}}, moment{now: now}
		if tc.change != nil {
			tc.change(&c, &at)
		}
		assert.Equal(t, tc.want, nextWait(tc.trail, c, at), name)
	}
}
