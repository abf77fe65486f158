package fileverity

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// CreateAnalysisParams is the input of [Client.CreateAnalysis].
type CreateAnalysisParams struct {
	// Model names the check to run, such as "fvimg-2".
	Model string
	// File is the ID of an uploaded [File].
	File string
	// Extra is merged into the JSON body, for fields that this package does not know.
	Extra map[string]any
}

// Analysis is a check of an uploaded file. The fields of its findings are not documented: read them with [Response.Decode].
type Analysis struct {
	// ID is never empty. The other fields are empty if the service left them out or sent another type.
	ID string `json:"id"`
	// Status tells how far the analysis has come, not what it found. See [Client.WaitForAnalysis].
	Status   string   `json:"status"`
	Model    string   `json:"model"`
	File     string   `json:"file"`
	Response Response `json:"fileverity_response,omitzero"`
}

func (a *Analysis) decode(response Response) error {
	*a = Analysis{}
	err := wire.ReadIdentified(response.Body, a, &a.ID)
	a.Response = response
	return err
}

func (a *Analysis) fieldNames() []string { return namesUnlessNil(a, "id", "status", "model", "file") }

// CreateAnalysis starts an analysis of an uploaded file, and returns without waiting for it.
// It is billed once, however often it is repeated with its key. A replay has the status of the first answer.
func (c *Client) CreateAnalysis(ctx context.Context, params CreateAnalysisParams, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, wire.CreateAnalysis(params.Model, params.File, params.Extra), opts, &Analysis{})
}

// GetAnalysis returns an analysis as it stands, whatever its status. It starts no check, and is always safe to repeat.
func (c *Client) GetAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, wire.GetAnalysis(id), opts, &Analysis{})
}

// CancelAnalysis asks the service to stop an analysis, and returns it: look at its Status, since it may have finished
// first. It is safe to repeat with its key. Whether a cancelled analysis is billed is not documented.
func (c *Client) CancelAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, wire.CancelAnalysis(id), opts, &Analysis{})
}

// SubmitFileParams is the input of [Client.SubmitFile].
type SubmitFileParams struct {
	Upload UploadFileParams
	// Model names the check to run, such as "fvimg-2".
	Model string
	// Extra is merged into the JSON body that creates the analysis.
	Extra map[string]any
}

// SubmitFile uploads a file and creates its analysis, as one intent. It returns as soon as the analysis has an ID:
// pass that to [Client.WaitForAnalysis].
//
// If it fails at either step, call it again from any process, with the same [WithIntent] or with the error's
// IdempotencyKey: the analysis is billed once. If the upload went through, the error has FileID, and its Outcome and
// Attempts are those of the create. [Client.CreateAnalysis] with that ID, the same Model and Extra and the same intent
// or key then finishes the job without the file.
func (c *Client) SubmitFile(ctx context.Context, params SubmitFileParams, opts ...CallOption) (*Analysis, error) {
	// A bad model should cost neither an upload nor the caller's stream, so the create is checked first.
	pending, err := wire.NewPendingCreate(params.Model, params.Extra)
	req := params.Upload.request()
	req.Err = cmp.Or(err, req.Err)
	upload, err := c.newCall(ctx, req, opts)
	if err != nil {
		return nil, err
	}
	if err := upload.openFile(ctx); err != nil {
		return nil, err
	}
	defer upload.File.Close()

	analysis := &Analysis{}
	if upload.intent == nil {
		err = submit(ctx, upload, pending, analysis)
	} else {
		err = submitUnderIntent(ctx, upload, pending, analysis)
	}
	if err != nil {
		return nil, err
	}
	return analysis, nil
}

// submit uploads, and then creates. A key is scoped to its endpoint, so one key serves both steps.
func submit(ctx context.Context, upload *call, pending wire.PendingCreate, into *Analysis) error {
	var file File
	if err := upload.send(ctx, &file); err != nil {
		return err
	}
	create := *upload
	create.Request, create.fileID = pending.For(file.ID), file.ID
	return create.send(ctx, into)
}

// submitUnderIntent prepares, uploads and creates. Only the create is billed as a check, so only it leaves a doubt.
func submitUnderIntent(ctx context.Context, upload *call, pending wire.PendingCreate, into *Analysis) error {
	submission := intent.Submission(pending.Route, upload.Hash(), pending.HashFor)
	create := *upload
	create.Request = wire.Request{Target: pending.Target}

	// Prepare: the journal may have the answer, an objection, or the id of an earlier upload.
	decision, err := create.intent.Prepare(ctx, submission)
	if err != nil || decision != intent.Send {
		return create.endUnsent(ctx, decision, err, into)
	}

	// Upload.
	if create.intent.FileID() == "" {
		var file File
		upload.key = create.intent.UploadKey()
		if err := upload.send(ctx, &file); err != nil {
			return err
		}
		create.intent.SetFile(file.ID)
	}

	// Create.
	decision, err = create.intent.Begin(ctx, submission)
	if err != nil || decision != intent.Send {
		return create.endUnsent(ctx, decision, err, into)
	}
	create.Request = pending.For(create.intent.FileID())
	return create.sendAndRecord(ctx, into)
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
	poll, err := c.newCall(ctx, wire.GetAnalysis(id), opts)
	if err != nil {
		return nil, err
	}
	return poll.pollUntilFinished(ctx)
}

// pollUntilFinished returns the last state that it saw, with an error too.
func (c *call) pollUntilFinished(ctx context.Context) (last *Analysis, _ error) {
	c.isPoll = true
	pace := c.startPolling()
	defer pace.stop()
	for {
		analysis := &Analysis{}
		state := callState{mayHaveRun: last != nil} // once the analysis was seen, "not run" would mislead
		c.retry(ctx, &state, analysis)
		if err := c.errorOf(ctx, &state); err != nil {
			return last, err
		}
		last = analysis
		if c.extraStatuses.ProgressOf(last.Status) != wire.Unfinished {
			return last, c.errorOfStatus(ctx, last)
		}

		select {
		case <-time.After(pace.next(&state)):
		case <-ctx.Done():
			stopped := attemptResult{response: last.Response}
			stopped.response.StatusCode = 0 // no answer is to blame
			stopped.message = fmt.Sprintf("stopped waiting at the status %q, and the analysis goes on", last.Status)
			return last, c.errorOf(ctx, &callState{last: stopped, mayHaveRun: true, stop: interrupted})
		}
	}
}

// errorOfStatus is nil for an analysis that has completed.
func (c *call) errorOfStatus(ctx context.Context, a *Analysis) error {
	failed := attemptResult{response: a.Response, outcome: OutcomeRan, code: ErrUnknownStatus}
	switch c.extraStatuses.ProgressOf(a.Status) {
	case wire.Completed:
		return nil
	case wire.Failed:
		failed.code = ErrAnalysisFailed
	case wire.Canceled:
		failed.code = ErrAnalysisCanceled
	}
	failed.message = fmt.Sprintf("the analysis has the status %q", a.Status)
	return c.errorOf(ctx, &callState{last: failed, attempts: a.Response.Attempts})
}
