package fileverity

import "context"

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

// CreateAnalysis starts an analysis of an uploaded file, and returns without waiting for it.
// It is billed once, however often it is repeated with its key. A replay has the status of the first answer.
func (c *Client) CreateAnalysis(ctx context.Context, params CreateAnalysisParams, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, params.request(), opts, &Analysis{})
}

func (p CreateAnalysisParams) request() request {
	return createAnalysisEndpoint.withJSON(p.Extra, field{"Model", "model", p.Model}, field{"File", "file", p.File})
}

// GetAnalysis returns an analysis as it stands, whatever its status. It starts no check, and is always safe to repeat.
func (c *Client) GetAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, getAnalysisEndpoint.withID(id), opts, &Analysis{})
}

// CancelAnalysis asks the service to stop an analysis, and returns it: look at its Status, since it may have finished
// first. It is safe to repeat with its key. Whether a cancelled analysis is billed is not documented.
func (c *Client) CancelAnalysis(ctx context.Context, id string, opts ...CallOption) (*Analysis, error) {
	return invoke(ctx, c, cancelAnalysisEndpoint.withID(id), opts, &Analysis{})
}

func (a *Analysis) decode(response Response) error {
	*a = Analysis{}
	err := decodeIdentified(response.Body, a, &a.ID)
	a.Response = response
	return err
}

func (a *Analysis) fieldNames() []string { return namesUnlessNil(a, "id", "status", "model", "file") }
