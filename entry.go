package fileverity

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"time"
)

// Journal stores one entry for each intent, for [WithJournal]. It holds no rule: the client decides what is written.
// Its methods must be safe for concurrent use, by many processes if they share it.
//
// Package sqljournal has journals on PostgreSQL and SQLite. Package fileveritytest has one in memory,
// and a test for a journal of your own.
type Journal interface {
	// Get returns the entry with that ID, or the zero entry if there is none.
	Get(ctx context.Context, id string) (JournalEntry, error)
	// Swap stores entry if the entry with its ID has the revision old, where 0 stands for no entry at all.
	// The comparison and the write are one atomic step, and the write is durable before Swap returns.
	// Either way it returns what is stored now, as Get would.
	Swap(ctx context.Context, old int64, entry JournalEntry) (JournalEntry, error)
	// InDoubt lists the entries whose State is [EntryInDoubt], in any order. The loop's body may call Swap.
	InDoubt(ctx context.Context) iter.Seq2[JournalEntry, error]
}

// JournalEntry is what a [Journal] keeps of one intent, and gives back exactly. Every string is UTF-8 with no NUL.
type JournalEntry struct {
	// ID is the mode, "live:" or "test:", and [DeriveIdempotencyKey] of the intent's name.
	ID string `json:"id"`
	// Revision is positive, and is new with each write.
	Revision int64 `json:"revision,string"`
	// Name is the intent's name with each part quoted, as in ["claim-photo", "42"].
	Name  string     `json:"name"`
	State EntryState `json:"state"`
	// FirstUsed is the first send that may have been billed, or for an open entry its last write. It has whole milliseconds.
	FirstUsed time.Time `json:"first_used"`
	// Record is a JSON object for the client alone: the key, hashes and times.
	Record json.RawMessage `json:"record"`
	// Answer is the body of the service's answer. It may hold any bytes.
	Answer []byte `json:"answer,omitempty"`
}

// EntryState says where an intent stands.
type EntryState string

const (
	// EntryOpen means that every send was proven unbilled or was released, so any request may go.
	EntryOpen EntryState = "open"
	// EntryInDoubt means that a send may have been billed, or is under way.
	EntryInDoubt EntryState = "in_doubt"
	// EntryAnswered means that the answer is stored.
	EntryAnswered EntryState = "answered"
)

// recordFormat is the version of Record. Users keep their journals, so every later release must read this one.
const recordFormat = 1

type storedRecord struct {
	Format int `json:"format"`
	record
}

func recordOf(e JournalEntry) (record, error) {
	if e.Revision == 0 {
		return record{}, nil
	}
	var stored storedRecord
	err := json.Unmarshal(e.Record, &stored)
	switch {
	case stored.Format > recordFormat:
		return record{}, fmt.Errorf("entry %s has format %d and this release knows format %d: use a newer release", e.ID, stored.Format, recordFormat)
	case err != nil || stored.Key == "":
		return record{}, fmt.Errorf("entry %s is damaged: restore it", e.ID)
	}
	stored.answer = e.Answer
	return stored.record, nil
}

// holding returns the next revision of e.
func (e JournalEntry) holding(r record, now time.Time) (JournalEntry, error) {
	// Random, not counted, so that a late writer cannot match an entry that was pruned and made again.
	e.Revision = 1 + rand.Int64N(math.MaxInt64)
	switch e.Answer = r.answer; {
	case r.answered():
		e.State = EntryAnswered
		if e.FirstUsed.IsZero() {
			e.FirstUsed = now
		}
	case r.inDoubt():
		e.State, e.FirstUsed = EntryInDoubt, r.firstUsed()
	default:
		e.State, e.FirstUsed = EntryOpen, now
	}
	e.FirstUsed = e.FirstUsed.UTC().Truncate(time.Millisecond)
	var err error
	e.Record, err = json.Marshal(storedRecord{recordFormat, r})
	return e, err
}
