// Package intent holds the journal's record and its rules, which keep one intent to one charge across processes.
//
// A [Call] writes down a doubt before it sends (Begin), and afterwards replaces that with the answer or takes it back
// (Finish). Every write is a compare and swap, so there is no lock and no lease. A [Store] only keeps entries.
package intent

import (
	"context"
	"iter"
	"reflect"
	"time"
)

// Store is where entries are kept. fileverity.Journal has its contract.
type Store interface {
	Get(ctx context.Context, id string) (Entry, error)
	Swap(ctx context.Context, old int64, entry Entry) (Entry, error)
	InDoubt(ctx context.Context) iter.Seq2[Entry, error]
}

// Journal applies the rules to a store.
type Journal struct{ store Store }

// NewJournal returns the journal in store.
func NewJournal(store Store) *Journal { return &Journal{store: store} }

func (j *Journal) read(ctx context.Context, name Name) (version, error) {
	entry, err := j.store.Get(ctx, name.id)
	if err != nil {
		return version{}, err
	}
	return decode(entry)
}

// update stores what change makes of the intent's record, and returns what is stored then.
// It does not read first: it guesses that seen is still current, and a swap that fails brings the true version.
// So a new intent and an answered one each cost a single request to the store.
//
// With an error, it returns the write that may have landed.
func (j *Journal) update(ctx context.Context, name Name, seen version, change func(record) record) (version, error) {
	for isGuess := !seen.exists(); ; isGuess = false {
		changed := change(seen.record)
		var err error
		switch unchanged := reflect.DeepEqual(changed, seen.record); {
		case unchanged && !isGuess:
			return seen, nil
		case unchanged:
			seen, err = j.read(ctx, name)
		default:
			var won bool
			if seen, won, err = j.swap(ctx, name, seen, changed); won {
				return seen, nil
			}
		}
		if err != nil {
			return seen, err
		}
	}
}

// swap tries once to replace old with r, and returns what is stored now.
func (j *Journal) swap(ctx context.Context, name Name, old version, r record) (_ version, won bool, _ error) {
	next, err := old.next(name, r, time.Now())
	if err != nil {
		return version{}, false, err
	}
	stored, err := j.store.Swap(ctx, old.entry.Revision, next.entry)
	switch {
	case err != nil:
		return next, false, err
	case stored.Revision == next.entry.Revision:
		return next, true, nil
	case ctx.Err() != nil:
		return version{}, false, ctx.Err()
	}
	current, err := decode(stored)
	return current, false, err
}
