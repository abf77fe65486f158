package main

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fileverity/fileverity-go"
)

// settle takes one file as far as it can go, and records where it ended. Its error is that of the results file.
func (b *batch) settle(ctx context.Context, t task) error {
	in, err := (*input)(nil), t.unreadable
	if err == nil {
		in, err = openInput(ctx, filepath.Join(b.dir, filepath.FromSlash(t.path)))
	}
	if in != nil {
		defer in.file.Close()
	}

	line := record{intent: t.intent}
	switch {
	case ctx.Err() != nil:
		return nil
	case errors.Is(err, fs.ErrNotExist) && t.AnalysisID != "" && !t.Spoiled:
		b.await(ctx, &line) // it is paid for, even if the file is gone
	case err != nil:
		line.fail(failed, err)
	case t.Spoiled || t.Key != "" && t.SHA256 != in.sha256:
		line.fail(edited, errEdited)
	case t.doneLine != span{}:
		b.tally.skip()
		if t.state == done {
			return nil
		}
		return b.results.repeat(t.doneLine) // it is back as it was
	default:
		if err := b.check(ctx, t.path, in, &line); err != nil {
			return err
		}
	}

	if interrupted := line.State == failed && ctx.Err() != nil; !interrupted {
		b.tally.add(t.path, line)
	}
	if line.State == t.state && line.Error == t.problem && line.Key != "" && line.intent == t.intent {
		return nil // the last run said the same
	}
	return b.results.write(t.path, line)
}

var errEdited = errors.New("it has changed since it was sent: to pay for a check of it as it is now, put it in a run with another label")

// check sends the file unless its analysis is known, and fills in line.
func (b *batch) check(ctx context.Context, path string, in *input, line *record) error {
	if line.AnalysisID != "" {
		b.await(ctx, line)
		return nil
	}
	firstTry := line.Key == ""
	if firstTry {
		// The key is derived, so even a run that lost its results file is replayed for 24 hours.
		key := fileverity.DeriveIdempotencyKey("fileverity-batch", b.label, b.model, path, in.sha256)
		line.State, line.intent = started, intent{SHA256: in.sha256, Key: key, FirstUsed: time.Now().UTC()}
		if err := errors.Join(b.results.write(path, *line), b.results.sync()); err != nil {
			return err
		}
	}

	err := b.send(ctx, in, line)
	b.watch(err)
	var failure *fileverity.Error
	mayHaveRun := err == nil || errors.As(err, &failure) && failure.Outcome != fileverity.OutcomeNotRun
	switch {
	case firstTry && !mayHaveRun:
		line.intent = intent{} // nothing was billed, so it may be mended, or tried after any time
		line.fail(failed, err)
	case in.held == nil && in.changed():
		line.Spoiled = true
		line.fail(edited, errEdited)
	case errors.Is(err, fileverity.ErrKeyExpired):
		line.fail(unknown, err)
	case err != nil:
		line.fail(failed, err)
	case !in.isText:
		line.State = submitted
		if err := b.results.write(path, *line); err != nil {
			return err
		}
		b.await(ctx, line)
	}
	return nil
}

func (b *batch) send(ctx context.Context, in *input, line *record) error {
	opts := []fileverity.CallOption{fileverity.WithIdempotencyKey(line.Key), fileverity.WithKeyFirstUsed(line.FirstUsed)}
	if !in.isText {
		params := fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: in.source()}, Model: b.model}
		analysis, err := b.client.SubmitFile(ctx, params, opts...)
		if err == nil {
			line.AnalysisID, line.Replayed = analysis.ID, analysis.Response.Replayed
		}
		return err
	}
	text, err := in.text()
	if err != nil {
		return err
	}
	detection, err := b.client.DetectText(ctx, fileverity.DetectTextParams{Text: text}, opts...)
	if err == nil {
		line.State, line.Result, line.Replayed = done, detection.Response.Body, detection.Response.Replayed
	}
	return err
}

// longestWait keeps an analysis that never ends from holding the run. The next run waits for it again.
const longestWait = 30 * time.Minute

func (b *batch) await(ctx context.Context, line *record) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	analysis, err := b.client.WaitForAnalysis(ctx, line.AnalysisID)
	if b.watch(err); err != nil {
		line.fail(failed, err)
		return
	}
	line.State, line.Result = done, analysis.Response.Body
}

func (r *record) fail(s state, err error) {
	r.State, r.Error = s, err.Error()
	if failure := new(fileverity.Error); errors.As(err, &failure) && failure.Outcome == fileverity.OutcomeRan {
		r.Body = string(failure.Body)
	}
}
