// Package intent holds the journal's record and its rules, which keep one intent to one charge across processes.
//
// A [Call] writes down a doubt before it sends (Begin), and afterwards replaces that with the answer or takes it back
// (Finish). Every write is a compare and swap, so there is no lock and no lease. A [Store] only keeps entries.
package intent

import (
	"cmp"
	"context"
	"errors"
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
type Journal struct {
	store  Store
	queues queues
}

// NewJournal returns the journal in store.
func NewJournal(store Store) *Journal {
	return &Journal{store: store, queues: queues{byID: map[string]*queue{}}}
}

func (j *Journal) read(ctx context.Context, name Name) (version, error) {
	entry, err := j.store.Get(ctx, name.id)
	if err != nil {
		return version{}, err
	}
	return decode(entry)
}

// change is one caller's change to a record. apply may run more than once, and on another caller's goroutine.
type change struct {
	apply func(record) record
	// fence asks for a write even if apply changes nothing. The new revision makes any write that is still on its way fail.
	fence bool
}

// write stores what changes make of the intent's record, and returns what is stored then.
//
// It does not read first. It starts from base, and a swap that fails brings the true version.
// So a new intent and an answered one each cost a single request to the store.
// isGuess means that the callers have not all seen base. If it then needs no change, a read must confirm that.
func (j *Journal) write(ctx context.Context, name Name, base version, isGuess bool, changes []change) (version, error) {
	for {
		next, mustWrite := applyAll(base.record, changes)
		var won bool
		var err error
		switch {
		case mustWrite:
			next.Key = cmp.Or(next.Key, name.key)
			base, won, err = j.swap(ctx, name, base, next)
		case isGuess:
			base, err = j.read(ctx, name)
		default:
			return base, nil
		}
		if won || err != nil {
			return base, err
		}
		isGuess = false // base has just come from the store
	}
}

func applyAll(r record, changes []change) (next record, mustWrite bool) {
	next = r
	for _, c := range changes {
		next = c.apply(next)
		mustWrite = mustWrite || c.fence && !r.isClosed()
	}
	return next, mustWrite || !reflect.DeepEqual(next, r)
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
		return version{}, false, err
	case stored.Revision == next.entry.Revision:
		return next, true, nil
	case stored.Revision == old.entry.Revision:
		return version{}, false, errors.New("its Swap wrote nothing, though the revision matched: check the store with fileveritytest.TestJournal")
	case ctx.Err() != nil:
		return version{}, false, ctx.Err()
	}
	current, err := decode(stored)
	return current, false, err
}
