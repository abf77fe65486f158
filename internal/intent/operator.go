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

// The errors for a name that no verb applies to.
var (
	ErrNotFound = errors.New("the journal has no intent of that name in this mode")
	ErrErased   = errors.New("the intent was erased")
)

// Refusal says why a verb does not apply to an intent as it stands. Any other error but those above is the store's.
type Refusal string

func (r Refusal) Error() string { return string(r) }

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
	s := Status{State: v.entry.State, Key: r.key(), Route: r.Route, FileID: r.FileID, Final: r.Final, Releases: len(r.Releases)}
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
	if status.State == Erased {
		return status, nil
	}
	if status.Name, err = unquote(entry.Name); err != nil {
		return Status{}, fmt.Errorf("the name of entry %s is damaged: restore it", entry.ID)
	}
	return status, nil
}

// Lookup reads where an intent stands.
func (j *Journal) Lookup(ctx context.Context, name Name) (Status, error) {
	entry, err := j.store.Get(ctx, name.id)
	switch {
	case err != nil:
		return Status{}, err
	case entry.Revision == 0:
		return Status{}, ErrNotFound
	}
	return namedStatus(entry)
}

// Release drops a doubt whose key has expired. It leaves an intent that is not in doubt as it is.
func (j *Journal) Release(ctx context.Context, name Name) error {
	return j.operate(ctx, name, func(r record) (record, error) {
		if r.state() != InDoubt {
			return r, nil
		}
		// This also keeps a second release from dropping the doubt of the call that the first one allowed.
		if key := r.key(); !key.ExpiredAt(time.Now()) {
			return r, Refusal("the intent's key is live until " + key.Expires.Format(time.RFC3339) +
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
			return r, Refusal("the intent already has an answer, which is never replaced: LookupIntent shows it")
		case r.state() == Open:
			return r, Refusal("the intent is not in doubt, since nothing was billed or it was released")
		}
		final, err := check(r.Route)
		if err != nil {
			return r, Refusal(fmt.Sprintf("the answer is not a result of %s: %v", r.Route, err))
		}
		r.Final = final
		return r.holding(Answer{Status: http.StatusOK, Body: body}), nil
	})
}

// Erase forgets all about an intent but that it must not be sent. The name need not be known.
func (j *Journal) Erase(ctx context.Context, name Name) error {
	_, err := j.update(ctx, name, version{}, change{apply: func(r record) record { return r.erased(name.key) }})
	return err
}

// operate applies a verb to an intent that exists and is not erased.
func (j *Journal) operate(ctx context.Context, name Name, verb func(record) (record, error)) error {
	var refusal error
	_, err := j.update(ctx, name, version{}, change{apply: func(r record) record {
		switch {
		case r.Key == "":
			refusal = ErrNotFound
		case r.Erased:
			refusal = ErrErased
		default:
			r, refusal = verb(r)
		}
		return r
	}})
	if err != nil {
		return err
	}
	return refusal
}
