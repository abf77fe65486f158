package fileverity

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/fileverity/fileverity-go/internal/idemkey"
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
	return c.invoke(ctx, wire.CreateAnalysis(params.Model, params.File, params.Extra), opts, &Analysis{})
}

// GetAnalysis returns an analysis as it stands, whatever its status. It starts no check, and is always safe to repeat.
//
// With the [WithIntent] that created the analysis, the journal keeps it once it has finished,
// and later calls return that with no request.
func (c *Client) GetAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	get, err := c.newCall(ctx, wire.GetAnalysis(id), opts)
	if err != nil {
		return nil, err
	}
	kept, err := get.findKeeper(ctx, id)
	if err != nil {
		return nil, err
	}
	return kept.storedOrFetched(ctx, get, get.fetchOnce)
}

func (c *call) fetchOnce(ctx context.Context) (*Analysis, error) {
	analysis := &Analysis{}
	if err := c.send(ctx, analysis); err != nil {
		return nil, err
	}
	return analysis, nil
}

// CancelAnalysis asks the service to stop an analysis, and returns it: look at its Status, since it may have finished
// first. It is safe to repeat with its key. Whether a cancelled analysis is billed is not documented.
func (c *Client) CancelAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	return c.invoke(ctx, wire.CancelAnalysis(id), opts, &Analysis{})
}

// SubmitFileParams is the input of [Client.SubmitFile] and [Client.AnalyzeFile].
type SubmitFileParams struct {
	Upload UploadFileParams
	// Model names the check to run, such as "fvimg-2".
	Model string
	// Extra is merged into the JSON body that creates the analysis.
	Extra map[string]any
}

// AnalyzeFile goes from a file to its finished analysis: it is [Client.SubmitFile], and then [Client.WaitForAnalysis].
//
// Under [WithIntent], a repeat from any process resumes wherever the last call stopped. Once the analysis has finished,
// the journal has its findings for good, and a repeat makes no request. Without an intent, repeat a failed call
// with the error's IdempotencyKey.
//
// If the wait fails, the error comes with the last state seen, which has the analysis's ID, and its Outcome is [OutcomeRan].
func (c *Client) AnalyzeFile(ctx context.Context, params SubmitFileParams, opts ...CallOption) (*Analysis, error) {
	created := &Analysis{}
	create, err := c.submitFile(ctx, params, opts, created)
	if err != nil {
		return nil, err
	}
	var last *Analysis
	poll, err := c.newCall(ctx, wire.GetAnalysis(created.ID), opts)
	if err == nil {
		last, err = poll.wait(ctx, keeper{intent: create.intent, analysisID: created.ID})
	}
	if errors.Is(err, ErrIntentErased) {
		return nil, err
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		create.identify(failure)
		failure.Outcome, failure.analysisID = OutcomeRan, created.ID
	}
	return cmp.Or(last, created), err
}

// SubmitFile uploads a file and creates its analysis, as one intent. It returns as soon as the analysis has an ID:
// pass that to [Client.WaitForAnalysis], or use [Client.AnalyzeFile], which does both.
//
// If it fails at either step, call it again from any process, and the analysis is billed once. A call that had
// [WithIntent] needs that intent again. A call that had none needs the error's IdempotencyKey.
//
// If the upload went through, the error has FileID, and its Outcome and Attempts are those of the create.
// [Client.CreateAnalysis] with that ID, the same Model and Extra and the same intent or key then finishes the job
// without the file.
func (c *Client) SubmitFile(ctx context.Context, params SubmitFileParams, opts ...CallOption) (*Analysis, error) {
	analysis := &Analysis{}
	if _, err := c.submitFile(ctx, params, opts, analysis); err != nil {
		return nil, err
	}
	return analysis, nil
}

// submitFile uploads and creates, and returns the call that created the analysis.
func (c *Client) submitFile(ctx context.Context, params SubmitFileParams, opts []CallOption, into *Analysis) (*call, error) {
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

	create := *upload // with the same settings, and the same key or intent
	create.Request = wire.Request{Target: pending.Target}
	if upload.intent != nil {
		return &create, submitUnderIntent(ctx, upload, &create, pending, into)
	}
	// A key is scoped to its endpoint, so one key serves both steps.
	var file File
	if err := upload.send(ctx, &file); err != nil {
		return nil, err
	}
	create.Request, create.fileID = pending.For(file.ID), file.ID
	return &create, create.send(ctx, into)
}

// submitUnderIntent prepares, uploads and creates. Only the create is billed as a check, so only it leaves a doubt.
func submitUnderIntent(ctx context.Context, upload, create *call, pending wire.PendingCreate, into *Analysis) error {
	submission := intent.Submission(pending.Route, upload.Hash(), pending.HashFor)

	// Prepare: the journal may have the answer, an objection, or the id of an earlier upload.
	decision, err := create.intent.Prepare(ctx, submission)
	if err != nil || decision != intent.Send {
		return create.endUnsent(ctx, decision, err, into)
	}

	// Upload.
	if create.intent.FileID() == "" {
		var file File
		upload.key = create.intent.UploadKey()
		err := upload.send(ctx, &file)
		if errors.Is(err, ErrIdempotencyMismatch) { // a key that was handed over has paid for another file
			create.finishIntent(ctx, &callState{last: attemptResult{code: ErrIdempotencyMismatch}})
		}
		if err != nil {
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
// It starts no check, and is always safe to repeat. With the [WithIntent] that created the analysis, the journal keeps
// the finished analysis, and later calls return that with no request.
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
	kept, err := poll.findKeeper(ctx, id)
	if err != nil {
		return nil, err
	}
	return poll.wait(ctx, kept)
}

// wait gets the finished analysis, and turns a bad ending into an error.
func (c *call) wait(ctx context.Context, kept keeper) (*Analysis, error) {
	analysis, err := kept.storedOrFetched(ctx, c, c.pollUntilFinished)
	if err != nil {
		return analysis, err
	}
	return analysis, c.errorOfStatus(ctx, analysis)
}

// pollUntilFinished polls until the status is not an unfinished one. With an error too, it returns the last state that it saw.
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
			return last, nil
		}

		sleep(ctx, pace.next())
		if ctx.Err() != nil {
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

// keeper keeps the findings of one analysis under the intent that paid for it. With no intent, it keeps nothing.
type keeper struct {
	intent     *intent.Call
	analysisID string
	// unread means that the journal could not be read at first, so the intent may be another analysis's.
	unread bool
}

// findKeeper reads the intent that a GET was given. If it did not create this analysis, the call is a plain GET.
func (c *call) findKeeper(ctx context.Context, analysisID string) (keeper, error) {
	if c.intentName == nil {
		return keeper{}, nil
	}
	name, err := c.client.intentNamed(c.intentName)
	if err != nil {
		return keeper{}, nil //nolint:nilerr // no analysis was created under a name that cannot be used
	}
	k := keeper{intent: c.client.journal.NewCall(name, idemkey.Key{}, c.attemptTimeout), analysisID: analysisID}
	k.unread = k.intent.Read(ctx) != nil
	switch {
	case k.intent.Status().State == intent.Erased:
		return keeper{}, c.refusal(ctx, erasedResult)
	case k.unread || k.intentCreatedAnalysis():
		return k, nil
	}
	return keeper{}, nil
}

func (k keeper) intentCreatedAnalysis() bool {
	known := k.intent.Status()
	return known.State == intent.Answered && known.Route == wire.AnalysesRoute && k.isAbout(known.Answer.Body)
}

// storedOrFetched returns the findings if the journal has them. Otherwise it fetches the analysis, and stores it if it has finished.
func (k keeper) storedOrFetched(ctx context.Context, get *call, fetch func(context.Context) (*Analysis, error)) (*Analysis, error) {
	if k.intent == nil {
		return fetch(ctx)
	}
	if known := k.intent.Status(); known.Final {
		if stored := k.analysisIn(answerIn(known)); stored != nil {
			return stored, nil
		}
	}

	analysis, err := fetch(ctx)
	if err != nil || analysis.ID != k.analysisID || !get.extraStatuses.ProgressOf(analysis.Status).IsFinished() {
		return analysis, err
	}
	if err := k.keep(ctx, analysis); err != nil {
		get.client.logJournalFailure(ctx, "was not written in time, so the findings are not kept unless the write lands late", k.intent, err)
	}
	if k.intent.Status().State == intent.Erased { // during the fetch
		return nil, get.refusal(ctx, erasedResult)
	}
	return analysis, nil
}

// keep stores a finished analysis. A journal that was busy or down at first is asked again, now that there is something to lose.
func (k keeper) keep(ctx context.Context, finished *Analysis) error {
	if k.unread {
		if err := k.intent.Read(intent.EndingCall(ctx)); err != nil || !k.intentCreatedAnalysis() {
			return err
		}
	}
	return k.intent.KeepFindings(ctx, answerToStore(finished.Response), k.isAbout)
}

// analysisIn decodes an answer, and returns nil unless it is the keeper's analysis.
func (k keeper) analysisIn(answer Response) *Analysis {
	analysis := &Analysis{}
	if analysis.decode(answer) != nil || analysis.ID != k.analysisID {
		return nil
	}
	return analysis
}

func (k keeper) isAbout(body []byte) bool { return k.analysisIn(Response{Body: body}) != nil }
