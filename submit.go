package fileverity

import "context"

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
	create, err := c.newCall(ctx, createAnalysisEndpoint.target(), opts, nil)
	if err != nil {
		return nil, err
	}
	// A bad model should cost neither an upload nor the caller's stream.
	analysisParams := CreateAnalysisParams{Model: params.Model, File: "to be uploaded", Extra: params.Extra}
	if _, err := analysisParams.encode(); err != nil {
		return nil, create.reject(err)
	}

	// A key is scoped to its endpoint, so the same one serves both steps.
	upload := *create
	upload.target = uploadFileEndpoint.target()
	file, err := upload.uploadFile(params.Upload)
	if err != nil {
		return nil, err
	}

	analysisParams.File, create.fileID = file.ID, file.ID
	if create.json, err = analysisParams.encode(); err != nil {
		return nil, create.reject(err)
	}
	return perform(create, &Analysis{})
}
