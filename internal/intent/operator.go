package intent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// This file has what a person, the operator, does to a journal: list, look up, release, resolve and erase.

// The errors for a name that cannot be worked on.
var (
	ErrNotFound = errors.New("the journal has no intent of that name in this mode")
	ErrErased   = errors.New("the intent was erased")
)

// NotApplicable says why an intent, as it stands, cannot be released or resolved.
type NotApplicable string

func (e NotApplicable) Error() string { return string(e) }

// Status is where an intent stands. State is empty if the journal has no entry.
type Status struct {
	// Name is set only by [Journal.InDoubt] and [Journal.Lookup].
	Name  []string
	State State
	// Key expires only while the intent is in doubt.
	Key    idemkey.Key
	Route  string
	FileID string
	// Answer is the stored answer or, in doubt, a body that did not decode. Its Status is 0 if there is neither.
	Answer   Answer
	Final    bool
	Releases int
}

func (v version) status() Status {
	r := v.record
	if !v.exists() {
		return Status{}
	}
	s := Status{State: r.state(), Key: r.key(), Route: r.Route, FileID: r.FileID, Final: r.Final, Releases: len(r.Releases)}
	if r.isClosed() {
		s.Key.FirstUsed = v.entry.FirstUsed.UTC()
	}
	if s.State == Answered || s.State == InDoubt && len(r.body) > 0 {
		// A write by release 0.2.0 keeps an unexpected body, but drops its status.
		status := cmp.Or(r.Status, r.UnexpectedStatus, http.StatusOK)
		s.Answer = Answer{Status: status, RequestID: r.RequestID, Body: r.body}
	}
	return s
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
			var status Status
			v, err := decode(entry)
			if err == nil {
				status, err = v.namedStatus()
			}
			if !yield(status, err) || err != nil {
				return
			}
		}
	}
}

func (v version) namedStatus() (status Status, err error) {
	status = v.status()
	if status.State == Erased {
		return status, nil
	}
	if status.Name, err = unquote(v.entry.Name); err != nil {
		return Status{}, fmt.Errorf("the name of entry %s is damaged: restore it", v.entry.ID)
	}
	return status, nil
}

// Lookup reads where an intent stands.
func (j *Journal) Lookup(ctx context.Context, name Name) (Status, error) {
	v, err := j.read(ctx, name)
	switch {
	case err != nil:
		return Status{}, err
	case !v.exists():
		return Status{}, ErrNotFound
	}
	return v.namedStatus()
}

// Release drops a doubt whose key has expired. It leaves an intent that is not in doubt as it is.
func (j *Journal) Release(ctx context.Context, name Name) error {
	return j.operate(ctx, name, func(r record) (record, error) {
		if r.state() != InDoubt {
			return r, nil
		}
		// This also keeps a second release from dropping the doubt of the call that the first one allowed.
		if key := r.key(); !key.ExpiredAt(time.Now()) {
			return r, NotApplicable("the intent's key is live until " + key.Expires.Format(time.RFC3339) +
				", so it needs no release: the same call settles it at no risk")
		}
		return r.released(), nil
	})
}

// Resolve answers a doubt with body. check says whether body is a result of the intent's route, and a finished analysis.
func (j *Journal) Resolve(ctx context.Context, name Name, body []byte, check func(route string) (final bool, _ error)) error {
	return j.operate(ctx, name, func(r record) (record, error) {
		switch {
		case r.state() == Answered && bytes.Equal(r.body, body):
			return r, nil
		case r.state() == Answered:
			return r, NotApplicable("the intent already has an answer, which is never replaced: LookupIntent shows it")
		case r.state() == Open:
			return r, NotApplicable("the intent is not in doubt, since nothing was billed or it was released")
		}
		final, err := check(r.Route)
		if err != nil {
			return r, NotApplicable(fmt.Sprintf("the answer is not a result of %s: %v", r.Route, err))
		}
		r.Final = final
		return r.answeredWith(Answer{Status: http.StatusOK, Body: body}), nil
	})
}

// Erase forgets all about an intent but that it must not be sent. The name need not be known.
func (j *Journal) Erase(ctx context.Context, name Name) error {
	_, err := j.update(ctx, name, version{}, change{apply: func(r record) record { return r.asErased(name.key) }})
	return err
}

// operate applies a rule to an intent that exists and is not erased.
func (j *Journal) operate(ctx context.Context, name Name, rule func(record) (record, error)) error {
	var refusal error
	_, err := j.update(ctx, name, version{}, change{apply: func(r record) record {
		switch {
		case r.Key == "":
			refusal = ErrNotFound
		case r.Erased:
			refusal = ErrErased
		default:
			r, refusal = rule(r)
		}
		return r
	}})
	if err != nil {
		return err
	}
	return refusal
}
