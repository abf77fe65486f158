package main

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go"
)

// settle takes a group as far as it can go, and records where each of its files ended. Its error is that of the results file.
func (b *batch) settle(ctx context.Context, g *group) error {
	var line record
	var err error
	if g.needsSending() {
		if !b.budget.reserve(b.running) {
			return nil
		}
		var spent bool
		line, spent, err = b.send(ctx, g)
		b.budget.settle(spent)
	}
	switch {
	case errors.Is(err, fileverity.ErrJournal) && ctx.Err() == nil:
		return err
	case g.result != nil:
		if slices.ContainsFunc(g.files, (*file).lacksItsResult) {
			line, err = b.results.read(g.result.at)
		}
	case g.AnalysisID != "":
		line.Result, err = b.await(ctx, g.AnalysisID)
	}
	if g.result == nil {
		if line.intent = g.intent; line.Result != nil {
			line.State = done
		}
	} else if err != nil {
		return err
	}

	for _, f := range g.files {
		var writeErr error
		switch {
		case g.result != nil && !f.lacksItsResult():
			f.result = f.past.result
			b.tally.finish(f, done, "")
		case line.State == done:
			writeErr = b.succeed(f, g, line)
		case f.problem != nil:
			writeErr = b.fail(ctx, f, f.past.intent, f.problem)
		default:
			writeErr = b.fail(ctx, f, g.intent, cmp.Or(err, errors.New("its analysis could not be recorded")))
		}
		if writeErr != nil {
			return writeErr
		}
	}
	return nil
}

func (f *file) lacksItsResult() bool { return f.past.state != done || f.past.SHA256 != f.sha256 }

// send makes the group's one billed call, from the first of its files that is as it was. spent is true if that may have
// cost a check. The line has the result of a text; an analysis's id reaches the group through the journal.
func (b *batch) send(ctx context.Context, g *group) (line record, spent bool, err error) {
	for _, f := range g.senders() {
		var opened unchangedFile
		if opened, f.problem = f.open(b.pathOf(f.path)); f.problem != nil {
			continue
		}
		defer opened.Close()
		if _, f.problem = opened.Stat(); f.problem != nil {
			continue
		}

		name := []string{intentKind, b.label, b.model, g.SHA256}
		opts := []fileverity.CallOption{fileverity.WithIntent(name...)}
		s := sending{content: g.content, path: f.path, key: cmp.Or(g.Key, fileverity.DeriveIdempotencyKey(name...)), asText: f.isText(f.path)}
		if g.handedOverFrom != "" {
			s.asText, opts = f.isText(g.handedOverFrom), append(opts, fileverity.WithIdempotencyKey(g.Key), fileverity.WithKeyFirstUsed(g.FirstUsed))
		} else if g.mayBeBilled() {
			s.asText = g.asText
		}
		ctx := context.WithValue(ctx, sendingKey{}, s)

		line, err = b.call(ctx, opened, s, opts)
		if b.release && errors.Is(err, fileverity.ErrKeyExpired) && attemptsOf(err) == 0 {
			if err = b.client.ReleaseIntent(ctx, name...); err == nil {
				line, err = b.call(ctx, opened, s, opts)
			}
		}
		b.watch(err)
		return line, err == nil || g.mayBeBilled() && attemptsOf(err) > 0, err
	}
	return record{}, false, nil
}

func (b *batch) call(ctx context.Context, opened unchangedFile, s sending, opts []fileverity.CallOption) (record, error) {
	if !s.asText {
		upload := fileverity.UploadFileParams{Source: fileverity.FromReader(path.Base(s.path), opened)}
		analysis, err := b.client.SubmitFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: b.model}, opts...)
		return record{Replayed: err == nil && analysis.Response.Replayed}, err
	}
	text, err := opened.text()
	if err != nil {
		return record{}, err
	}
	detection, err := b.client.DetectText(ctx, fileverity.DetectTextParams{Text: text}, opts...)
	if err != nil {
		return record{}, err
	}
	return record{Result: detection.Response.Body, Replayed: detection.Response.Replayed}, nil
}

func attemptsOf(err error) int {
	failure := new(fileverity.Error)
	errors.As(err, &failure)
	return failure.Attempts
}

// longestWait keeps an analysis that never ends from holding the run. The next run waits for it again.
const longestWait = 30 * time.Minute

func (b *batch) await(ctx context.Context, id string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	analysis, err := b.client.WaitForAnalysis(ctx, id)
	if b.watch(err); err != nil {
		return nil, err
	}
	return analysis.Response.Body, nil
}

func (b *batch) succeed(f *file, g *group, line record) error {
	at, err := b.results.write(f.path, line)
	if err != nil {
		return err
	}
	if g.result == nil && line.Replayed {
		b.tally.replay()
	}
	f.result = g.learn(line, at)
	b.tally.finish(f, done, "")
	return nil
}

func (b *batch) fail(ctx context.Context, f *file, known intent, err error) error {
	line := record{State: failed, Error: err.Error()}
	if known.Key != "" { // otherwise nothing was billed, and the file may be mended
		line.intent = known
	}
	var failure *fileverity.Error
	switch {
	case f.edited:
		line.State = edited
	case errors.Is(err, fileverity.ErrKeyExpired):
		line.State, line.Error = unknown, "it may have been billed, and its key has expired: -release accepts one more charge at most"
	case errors.As(err, &failure) && failure.Outcome == fileverity.OutcomeRan:
		line.Body = string(failure.Body)
	}
	if interrupted := line.State == failed && ctx.Err() != nil; !interrupted {
		b.tally.finish(f, line.State, line.Error)
	}
	if line.State == f.past.state && line.Error == f.past.problem && line.Key != "" && line.intent == f.past.intent {
		return nil // the last run said the same
	}
	_, err = b.results.write(f.path, line)
	return err
}
