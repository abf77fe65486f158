package check

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/examples/batch/internal/folder"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

// textModel takes the model's place in the name of a text's intent, so that a text is paid for once whatever -model is.
// Keys derive from it, so it must never change.
const textModel = "fvimg-2"

var errGone = errors.New("it is gone, and its check cannot be finished without it: put it back")

// outcome is how the check of a job ended.
type outcome struct {
	result []byte
	err    error
	trace
	fileID   string // the upload with which a later run can go on
	wrongURL bool   // no request for these bytes, in any run, has found an endpoint
}

// request is one check, as the client is asked for it.
type request struct {
	results.Intent
	name  []string
	opts  []fileverity.CallOption
	path  string
	input *folder.Input // nil if no file is needed, or none is there
}

// check gets the job's result from the journal or the service.
func (r *runner) check(ctx context.Context, job Job) (o outcome) {
	before := r.Results.Check(job.sum())
	req, err := r.prepare(ctx, job, before)
	if err != nil {
		return outcome{err: err}
	}
	if req.input != nil {
		defer req.input.Close()
	}
	forget := r.Results.Describe(req.path, req.Intent)
	defer forget()
	ctx, end := o.follow(ctx, r.waiting)
	defer end()

	o.result, o.err = r.call(ctx, req)
	// A key that expires between two attempts is left to the next run, or this one could pay twice.
	if r.Release && errors.Is(o.err, fileverity.ErrKeyExpired) && o.attempts == 0 {
		o.err = r.client.ReleaseIntent(ctx, req.name...)
		if o.err == nil {
			o.result, o.err = r.call(ctx, req)
		}
	}
	if o.err == nil {
		return o
	}

	if known, err := r.client.LookupIntent(ctx, req.name...); err == nil && known.State == fileverity.EntryOpen {
		o.fileID = known.FileID
	}
	o.wrongURL = o.foundNoEndpoint && o.attempts == 1 && (before.WrongURL || !before.MayBeBilled)
	return o
}

// prepare chooses the job's intent, and opens one of its files if the check has no answer yet.
func (r *runner) prepare(ctx context.Context, job Job, check results.Check) (request, error) {
	sent, err := r.Results.Sent(job.sum())
	if err != nil {
		return request{}, err
	}
	req := request{Intent: sent.Intent, path: job[0].Path}
	replaces := r.replacesAnalysis(job, check)
	if !check.Answered || replaces {
		req.path, req.input = r.openSender(ctx, job)
	}

	switch {
	case req.input == nil: // the journal's answer or upload has to do
		gone := slices.IndexFunc(job, func(f *File) bool { return f.Gone })
		if gone < 0 && !check.Answered {
			return request{}, cmp.Or(ctx.Err(), job[0].Problem)
		}
		req.path = job[max(gone, 0)].Path
	case replaces: // the failed analysis's id makes this a new intent
		req.Intent = results.Intent{SHA256: sent.SHA256, Model: r.modelFor(req.path), Replaces: sent.AnalysisID}
	case check.Handover != nil: // its line has a key, but does not say which endpoint got it
		req.AsText = req.input.IsText(sent.Path)
	case check.MayBeBilled: // the same request must go again
	case !req.input.IsText(req.path): // nothing was billed, so this run chooses the model
		req.Intent = results.Intent{SHA256: sent.SHA256, Model: r.modelFor(req.path), Replaces: sent.Replaces}
	case !sent.AsText: // a text that was tried before keeps the name that it had then
		req.Intent = results.Intent{SHA256: sent.SHA256, Model: textModel, AsText: true}
	}
	req.name = req.Name(r.Label)
	req.opts = append([]fileverity.CallOption{fileverity.WithIntent(req.name...)}, check.Handover...)
	return req, nil
}

// openSender opens the first of the job's files that is still as it was surveyed.
func (r *runner) openSender(ctx context.Context, job Job) (string, *folder.Input) {
	for _, f := range job.Senders() {
		input, err := r.Folder.Open(ctx, f.Path, f.sum)
		if err == nil {
			return f.Path, input
		}
		f.Problem = err
	}
	return "", nil
}

// call returns the body of the finished check. Under its intent, each call goes on from wherever an earlier run stopped.
func (r *runner) call(ctx context.Context, req request) ([]byte, error) {
	switch {
	case req.AnalysisID != "":
		return bodyOf(r.client.WaitForAnalysis(ctx, req.AnalysisID, req.opts...))
	case req.input == nil:
		return r.finishWithoutFile(ctx, req)
	case req.AsText:
		return r.detectText(ctx, req)
	}
	upload := fileverity.UploadFileParams{Source: fileverity.FromReader(path.Base(req.path), req.input.Reader())}
	return bodyOf(r.client.AnalyzeFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: req.Model}, req.opts...))
}

func (r *runner) detectText(ctx context.Context, req request) ([]byte, error) {
	text, err := req.input.Text()
	if err != nil {
		return nil, err
	}
	detection, err := r.client.DetectText(ctx, fileverity.DetectTextParams{Text: text}, req.opts...)
	if err != nil {
		return nil, err
	}
	return detection.Response.Body, nil
}

// finishWithoutFile goes on from what the journal has: a text's answer, or the id of an upload.
func (r *runner) finishWithoutFile(ctx context.Context, req request) ([]byte, error) {
	known, err := r.client.LookupIntent(ctx, req.name...)
	switch {
	case errors.Is(err, fileverity.ErrIntentNotFound):
		return nil, errGone
	case err != nil:
		return nil, err
	case known.State == fileverity.EntryAnswered:
		return known.Answer.Body, nil
	case known.FileID == "":
		return nil, errGone
	}
	analysis, err := r.client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: req.Model, File: known.FileID}, req.opts...)
	if err != nil {
		return nil, err
	}
	return bodyOf(r.client.WaitForAnalysis(ctx, analysis.ID, req.opts...))
}

func bodyOf(analysis *fileverity.Analysis, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return analysis.Response.Body, nil
}
