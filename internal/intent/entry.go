package intent

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Entry is a record as a store keeps it. fileverity.JournalEntry describes its fields.
type Entry struct {
	ID        string
	Revision  int64
	Name      string
	State     State
	FirstUsed time.Time
	Record    []byte
	Answer    []byte
}

// State says where an intent stands.
type State string

// The states of an intent, as they are stored.
const (
	Open     State = "open"
	InDoubt  State = "in_doubt"
	Answered State = "answered"
	Erased   State = "erased"
)

// recordFormat is the version of Entry.Record. Users keep their journals, so every later release must read this one.
// Release 0.2.0 reads the same records, but ignores the newer fields. A record that must not be sent
// has to say so in the older fields too.
const recordFormat = 1

type storedRecord struct {
	Format int `json:"format"`
	record
}

// version is an entry together with the record in it. The zero value stands for no entry.
type version struct {
	entry  Entry
	record record
}

func (v version) exists() bool { return v.entry.Revision != 0 }

func decode(e Entry) (version, error) {
	if e.Revision == 0 {
		return version{}, nil
	}
	var stored storedRecord
	err := json.Unmarshal(e.Record, &stored)
	switch {
	case stored.Format > recordFormat:
		return version{}, fmt.Errorf("entry %s has format %d and this release knows format %d: use a newer release", e.ID, stored.Format, recordFormat)
	case err != nil || stored.Key == "":
		return version{}, fmt.Errorf("entry %s is damaged: restore it", e.ID)
	}
	stored.body = e.Answer
	return version{entry: e, record: stored.record}, nil
}

// next returns the version that follows v and holds r.
func (v version) next(name Name, r record, now time.Time) (version, error) {
	e := Entry{ID: name.id, Name: name.quoted, State: r.state(), Answer: r.body}
	if e.State == Erased {
		e.Name = ""
	}
	// The revision is random, not counted, so that a late writer cannot match an entry that was pruned and made again.
	e.Revision = 1 + rand.Int64N(math.MaxInt64)
	switch {
	case e.State == InDoubt:
		e.FirstUsed = r.firstUsed()
	case e.State == Open || !v.exists():
		e.FirstUsed = now
	default: // an answer or an erasure keeps the time of the send
		e.FirstUsed = v.entry.FirstUsed
	}
	e.FirstUsed = e.FirstUsed.UTC().Truncate(time.Millisecond)

	var err error
	e.Record, err = json.Marshal(storedRecord{recordFormat, r})
	return version{entry: e, record: r}, err
}
