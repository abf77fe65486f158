package fileverity

import (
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

// SubmitFile uploads a file and creates its analysis, as one intent under one key. It returns as soon as the analysis
// has an ID: store that, then call [Client.WaitForAnalysis].
//
// If it fails at either step, call it again with the error's IdempotencyKey, from any process: no step runs twice.
// Once the upload is through, the error has FileID and tells of the create step alone, and [Client.CreateAnalysis]
// with that ID, the same Model and Extra and the same key finishes the job without the bytes.
func (c *Client) SubmitFile(ctx context.Context, params SubmitFileParams, opts ...CallOption) (*Analysis, error) {
	// A bad model should cost neither an upload nor the caller's stream.
	upload := params.Upload.request()
	upload.problem = errors.Join(params.create("to be uploaded").problem, upload.problem)
	call, err := c.newCall(ctx, upload, opts)
	if err != nil {
		return nil, c.newError(ctx, call, unsent(invalid(err)))
	}
	file, err := perform(ctx, c, call, &File{})
	if err != nil {
		return nil, err
	}
	// A key is scoped to its endpoint, so the same one serves both steps.
	call.request = params.create(file.ID)
	return perform(ctx, c, call, &Analysis{})
}

func (p SubmitFileParams) create(fileID string) request {
	req := CreateAnalysisParams{Model: p.Model, File: fileID, Extra: p.Extra}.request()
	req.fileID = fileID
	return req
}
