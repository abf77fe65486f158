package main

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/fileverity/fileverity-go"
)

const intentKind = "fileverity-batch"

// journal keeps the client's entries in the results file, each on a line about the file that is being sent.
// One goroutine works on a content at a time, and one run holds the file, so a swap needs no lock.
type journal struct{ results *resultsFile }

// sending travels in the context of a call, and tells the journal which file the call is for.
type sending struct {
	*content
	path, key string
	asText    bool
}

type sendingKey struct{}

func (j journal) Get(ctx context.Context, _ string) (fileverity.JournalEntry, error) {
	stored := ctx.Value(sendingKey{}).(sending).entry
	if stored.revision == 0 {
		return fileverity.JournalEntry{}, nil
	}
	line, err := j.results.read(stored.at)
	return *cmp.Or(line.Journal, &fileverity.JournalEntry{}), err
}

func (j journal) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	s := ctx.Value(sendingKey{}).(sending)
	if s.entry.revision != old {
		return j.Get(ctx, entry.ID)
	}
	line := record{State: started, intent: intent{SHA256: s.SHA256}, AsText: s.asText, Journal: &entry}
	if entry.State != fileverity.EntryOpen {
		line.Key, line.FirstUsed = s.key, entry.FirstUsed
	}
	var analysis fileverity.Analysis
	if !s.asText && (fileverity.Response{Body: entry.Answer}).Decode(&analysis) == nil {
		line.State, line.AnalysisID = submitted, analysis.ID
	}
	at, err := j.results.write(s.path, line)
	if err = cmp.Or(err, j.results.sync()); err == nil {
		s.learn(line, at)
	}
	return entry, err
}

// InDoubt is never called: the batch meets each doubt with its file.
func (journal) InDoubt(context.Context) iter.Seq2[fileverity.JournalEntry, error] {
	return func(yield func(fileverity.JournalEntry, error) bool) {
		yield(fileverity.JournalEntry{}, errors.ErrUnsupported)
	}
}
