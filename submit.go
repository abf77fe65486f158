package fileverity

import (
	"cmp"
	"context"
	"errors"
)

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
	// A bad model should cost neither an upload nor the caller's stream.
	req := params.Upload.request()
	req.problem = cmp.Or(params.create("").problem, req.problem)
	upload, err := c.newCall(ctx, req, opts)
	if err != nil {
		return nil, c.newError(ctx, upload, unsent(invalid(err)))
	}
	if upload.intent != nil {
		return c.submitUnderIntent(ctx, upload, params)
	}
	file, err := perform(ctx, c, upload, &File{})
	if err != nil {
		return nil, err
	}
	create := upload // a key is scoped to its endpoint, so the same one serves both steps
	create.request = params.create(file.ID)
	return perform(ctx, c, create, &Analysis{})
}

// create is the request of the second step. Until the file has an id, a stand-in takes its place.
func (p SubmitFileParams) create(fileID string) request {
	req := CreateAnalysisParams{Model: p.Model, File: cmp.Or(fileID, "to be uploaded"), Extra: p.Extra}.request()
	req.fileID = fileID
	return req
}

// submission is what the journal needs to know of SubmitFile's create.
type submission struct {
	upload string // the file's hash
	create func(fileID string) request
	// looked is the entry as it was before the upload, which saves reading it again.
	looked claim
}

// onlyLooks is true of SubmitFile's create before the file has an id.
func (c call) onlyLooks() bool { return c.submission != nil && c.fileID == "" }

// submitUnderIntent looks at the journal first, since an answer, a refusal or a recorded file id saves the upload.
func (c *Client) submitUnderIntent(ctx context.Context, upload call, params SubmitFileParams) (*Analysis, error) {
	upload, t := upload.openFile(ctx)
	if t.ending != goesOn {
		return nil, c.newError(ctx, upload, t)
	}
	defer upload.file.close()

	create, analysis := upload, &Analysis{}
	create.request, create.submission = params.create(""), &submission{upload: upload.hash(), create: params.create}
	create, looked, t := c.claim(ctx, create, analysis)
	if t.ending != goesOn {
		return conclude(ctx, c, create, t, analysis)
	}

	if create.fileID == "" {
		// The upload leaves no doubt, so it goes under a key of its own, which changes if the file is replaced.
		// But a key that was handed over has been used for both steps, and only it brings back the same file id.
		upload.intent, upload.key = nil, create.key
		if !looked.record.inDoubt() {
			upload.key = idempotencyKey{value: DeriveIdempotencyKey(create.key.value, create.submission.upload)}
		}
		file, err := perform(ctx, c, upload, &File{})
		if failure := (*Error)(nil); errors.As(err, &failure) {
			failure.IdempotencyKey, failure.hasIntent = create.key.value, true
			return nil, failure
		}
		create.request = params.create(file.ID)
	}
	create.submission = &submission{create.submission.upload, params.create, looked}
	return perform(ctx, c, create, analysis)
}
