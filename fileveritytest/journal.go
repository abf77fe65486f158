package fileveritytest

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/fileverity/fileverity-go"
)

// NewJournal returns an empty journal in memory. Give the same one to a second client to stand for a restart or a replica.
func NewJournal() fileverity.Journal {
	return &memoryJournal{entries: map[string]fileverity.JournalEntry{}}
}

type memoryJournal struct {
	mu      sync.Mutex
	entries map[string]fileverity.JournalEntry
}

// copyOf keeps a caller who edits a result from editing the journal.
func copyOf(entry fileverity.JournalEntry) fileverity.JournalEntry {
	entry.Record, entry.Answer = bytes.Clone(entry.Record), bytes.Clone(entry.Answer)
	return entry
}

func (j *memoryJournal) Get(ctx context.Context, id string) (fileverity.JournalEntry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return copyOf(j.entries[id]), ctx.Err()
}

func (j *memoryJournal) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if err := ctx.Err(); err != nil {
		return fileverity.JournalEntry{}, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.entries[entry.ID].Revision == old {
		j.entries[entry.ID] = copyOf(entry)
	}
	return copyOf(j.entries[entry.ID]), nil
}

func (j *memoryJournal) InDoubt(ctx context.Context) iter.Seq2[fileverity.JournalEntry, error] {
	return func(yield func(fileverity.JournalEntry, error) bool) {
		j.mu.Lock()
		ids := slices.Sorted(maps.Keys(j.entries))
		j.mu.Unlock()
		for _, id := range ids {
			entry, err := j.Get(ctx, id)
			if err != nil {
				yield(entry, err)
				return
			}
			if entry.State == fileverity.EntryInDoubt && !yield(entry, nil) {
				return
			}
		}
	}
}
