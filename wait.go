package fileverity

import (
	"context"
	"fmt"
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
// Response.Body; decode that into a struct of your own with json.Unmarshal.
//
// An analysis that failed, was cancelled or has a status unknown here ([WithExtraStatuses]) is returned at once,
// together with [ErrAnalysisFailed], [ErrAnalysisCanceled] or [ErrUnknownStatus]. When ctx ends or a poll fails,
// the error comes with the last state seen, nil if there was none, and the analysis goes on running.
func (c *Client) WaitForAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	target, idErr := getAnalysisEndpoint.targetFor(id)
	template, err := c.newCall(ctx, target, opts, idErr)
	if err != nil {
		return nil, err
	}
	s := template.settings
	var last *Analysis
	for interval := s.firstPoll; ; interval += min(interval/2, s.longestPoll-interval) {
		poll := *template
		poll.caller.Born = time.Now() // or old waits would starve new ones under a rate limit
		analysis, err := perform(&poll, &Analysis{})
		if err != nil {
			return last, err
		}
		last = analysis
		template.mayHaveRun = true // the analysis exists, so "not run" would mislead

		finished, code := s.judgeStatus(last.Status)
		if code != "" {
			failure := last.Response.asError(nil)
			failure.Code, failure.Message = code, fmt.Sprintf("the analysis has the status %q", last.Status)
			return last, poll.report(failure)
		}
		if finished {
			return last, nil
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return last, template.report(&Error{
				Message:   fmt.Sprintf("stopped waiting at the status %q, and the analysis goes on", last.Status),
				RequestID: last.Response.RequestID, Body: last.Response.Body, cause: contextError(ctx),
			})
		}
	}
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
