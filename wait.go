package fileverity

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// analysisStatuses holds the status names, all assumed.
var analysisStatuses = struct{ unfinished, completed, failed, canceled []string }{
	unfinished: []string{"queued", "pending", "processing", "running", "in_progress"},
	completed:  []string{"completed", "succeeded"},
	failed:     []string{"failed"},
	canceled:   []string{"canceled", "cancelled"},
}

// WaitForAnalysis polls an analysis, at once and then ever more slowly ([WithPollInterval]), until it has finished.
// It starts no check, and is always safe to repeat.
//
// Finished does not mean authentic: a nil error says only that the check ran to its end. What it found is in
// Response.Body; read that into a struct of your own with [Response.Decode].
//
// An analysis that failed, was cancelled or has a status unknown here ([WithExtraStatuses]) is returned at once,
// together with [ErrAnalysisFailed], [ErrAnalysisCanceled] or [ErrUnknownStatus].
//
// Retryable failures are outlasted for up to [WithMaxRetryAfter]. When ctx ends or a poll fails for good, the error comes
// with the last state seen, nil if there was none, and the analysis goes on running.
func (c *Client) WaitForAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	poll, err := c.newCall(ctx, getAnalysisEndpoint.withID(id), opts)
	if err != nil {
		return nil, c.newError(ctx, poll, unsent(invalid(err)))
	}
	poll.isPoll = true
	c.shared.waits.Add(1)
	defer c.shared.waits.Add(-1)
	var last *Analysis
	for interval := poll.firstPoll; ; interval += min(interval/2, poll.longestPoll-interval) {
		analysis := &Analysis{}
		t := c.retry(ctx, poll, trail{mayHaveRun: last != nil}, analysis) // once the analysis was seen, "not run" would mislead
		if !t.last.ok {
			return last, c.newError(ctx, poll, t)
		}
		last = analysis

		switch finished, code := poll.judgeStatus(last.Status); {
		case code != "":
			t.last.code, t.last.message = code, fmt.Sprintf("the analysis has the status %q", last.Status)
			return last, c.newError(ctx, poll, t)
		case finished:
			return last, nil
		}
		select {
		case <-time.After(spread(interval, c.shared.waits.Load())):
		case <-ctx.Done():
			v := verdict{response: last.Response, message: fmt.Sprintf("stopped waiting at the status %q, and the analysis goes on", last.Status)}
			v.response.StatusCode = 0
			return last, c.newError(ctx, poll, trail{last: v, mayHaveRun: true, step: step{ending: interrupted}})
		}
	}
}

// spread keeps waits that began together from polling together. It lengthens the interval by a random share
// that grows with their number: none for one wait, up to 5% for 11, and up to 50% from 101 on.
func spread(interval time.Duration, waits int64) time.Duration {
	return max(interval, interval+time.Duration(rand.Float64()*min(float64(waits-1)/200, 0.5)*float64(interval)))
}

func (s *settings) judgeStatus(status string) (finished bool, problem Code) {
	switch {
	case slices.Contains(analysisStatuses.unfinished, status):
		return false, ""
	case slices.Contains(analysisStatuses.failed, status):
		return true, ErrAnalysisFailed
	case slices.Contains(analysisStatuses.canceled, status):
		return true, ErrAnalysisCanceled
	case slices.Contains(analysisStatuses.completed, status), slices.Contains(s.completedStatuses, status):
		return true, ""
	case slices.Contains(s.unfinishedStatuses, status):
		return false, ""
	default:
		return true, ErrUnknownStatus
	}
}
