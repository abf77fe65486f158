package intent

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// ErrNotFound means that the journal has no entry for a name.
var ErrNotFound = errors.New("the journal has no intent of that name in this mode: take the name from IntentsInDoubt")

// Status is where an intent stands.
type Status struct {
	// Name is set only by [Journal.InDoubt].
	Name   []string
	State  State
	Key    idemkey.Key
	Route  string
	FileID string
	Answer Answer
}

func (v version) status() Status {
	r := v.record
	answer := Answer{Status: r.Status, RequestID: r.RequestID, Body: r.body}
	return Status{State: v.entry.State, Key: r.key(), Route: r.Route, FileID: r.FileID, Answer: answer}
}

// InDoubt lists the intents of one mode that are in doubt. An error ends the list.
func (j *Journal) InDoubt(ctx context.Context, mode Mode) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		for entry, err := range j.store.InDoubt(ctx) {
			if err != nil {
				yield(Status{}, err)
				return
			}
			if !strings.HasPrefix(entry.ID, string(mode)) {
				continue
			}
			status, err := namedStatus(entry)
			if !yield(status, err) || err != nil {
				return
			}
		}
	}
}

func namedStatus(entry Entry) (Status, error) {
	v, err := decode(entry)
	if err != nil {
		return Status{}, err
	}
	status := v.status()
	if status.Name, err = unquote(entry.Name); err != nil {
		return Status{}, fmt.Errorf("the name of entry %s is damaged: restore it", entry.ID)
	}
	return status, nil
}

// Release drops the intent's doubts.
func (j *Journal) Release(ctx context.Context, name Name) error {
	stored, err := j.update(ctx, name, version{}, record.released)
	if err == nil && !stored.exists() {
		return ErrNotFound
	}
	return err
}
