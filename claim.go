package fileverity

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"reflect"
	"time"
)

const (
	// lastWriteLimit bounds the write that ends a call, which goes on after the caller's context has ended.
	lastWriteLimit = 5 * time.Second
	// undoLimit bounds the taking back of a first write that failed, but may have landed.
	undoLimit = time.Second
)

// claim is an intent's entry as one call last saw it. Its zero value stands for a call with no intent.
type claim struct {
	call   string
	entry  JournalEntry
	record record
}

// claim asks the journal whether the call may be sent, and records that it will be. The call comes back with the
// intent's key. The trail has an ending if nothing is to be sent: a refusal, or a stored answer decoded into into.
func (c *Client) claim(ctx context.Context, call call, into result) (call, claim, trail) {
	if call.intent == nil {
		return call, claim{}, trail{}
	}
	if ctx.Err() != nil {
		return call, claim{}, trail{step: step{ending: interrupted}}
	}
	p, held := call.petition(), claim{}
	if call.submission != nil {
		held = call.submission.looked
	}
	if held.entry.ID == "" {
		held.entry = c.emptyEntry(call.intent)
	}
	if !call.onlyLooks() {
		p.call = rand.Text()[:13]
	}
	held.call = p.call

	var ruled ruling
	limited, cancel := context.WithTimeout(ctx, call.attemptTimeout)
	defer cancel()
	held, err := c.update(limited, held, func(r record) record {
		r, ruled = r.admit(p, time.Now())
		return r
	})
	if err != nil {
		if held.entry.Revision != 0 && p.call != "" {
			undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
			defer cancel()
			_, _ = c.update(undo, held, func(r record) record { return r.withoutDoubt(p.call, false) })
		}
		return call, claim{}, unsent(journalFailed(err))
	}

	r := held.record
	if r.Key != "" {
		call.key = r.key()
	}
	if call.submission != nil && (ruled == maySend || ruled == keyExpired) {
		call.request = call.submission.create(r.FileID)
	}
	return call, held, trailAfter(ruled, r, into)
}

// trailAfter is where a call stands after the journal's ruling.
func trailAfter(ruled ruling, r record, into result) trail {
	switch ruled {
	case hasAnswer:
		v := verdict{ok: true, outcome: OutcomeRan, response: Response{
			StatusCode: r.Status, Body: r.answer, RequestID: r.RequestID, IdempotencyKey: r.Key, Replayed: true,
		}}
		if err := into.decode(v.response); err != nil {
			v.ok, v.code, v.cause, v.message = false, ErrUnexpectedResponse, err, "the stored answer is not the expected result"
		}
		return unsent(v)
	case otherRequest:
		return unsent(verdict{code: ErrIdempotencyMismatch, message: "the journal has an answer or a doubt for another request under this name"})
	case otherKey:
		return unsent(verdict{code: ErrIdempotencyMismatch, message: "the journal has a doubt under another key than that of WithIdempotencyKey"})
	case keyOfUnknownAge:
		return unsent(invalid(errors.New("WithIdempotencyKey hands a key over to the journal, which must know its age: pass WithKeyFirstUsed too")))
	case keyExpired:
		return trail{step: step{ending: expired}}
	}
	// Another call's send may be what is running, and this call is there to fetch its answer.
	return trail{lostSend: len(r.Doubts) > 1}
}

// settle records how the call ended. If it cannot, the entry stays in doubt, which is safe.
func (c *Client) settle(ctx context.Context, held claim, t trail) trail {
	if held.call == "" {
		return t
	}
	change := func(r record) record {
		switch {
		case t.last.ok:
			return r.withAnswer(held.record, t.last.response)
		case t.doubt:
			return r.keepingDoubt(held.call)
		}
		return r.withoutDoubt(held.call, t.attempts > 0 && !t.last.retryable)
	}
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteLimit)
	defer cancel()
	settled, err := c.update(limited, held, change)
	// A database that restarts is often back within seconds, and giving up leaves a doubt.
	for wait := 50 * time.Millisecond; err != nil && wait < lastWriteLimit/2 && limited.Err() == nil; wait *= 2 {
		select {
		case <-time.After(wait):
			settled, err = c.update(limited, held, change)
		case <-limited.Done():
		}
	}

	switch {
	case err != nil:
		for _, logger := range c.loggers {
			logger.LogAttrs(ctx, slog.LevelError, "fileverity journal cannot be written, so the intent stays in doubt",
				slog.String("idempotency_key", held.record.Key), slog.String("error", c.apiKey.redact(err.Error())))
		}
	case t.ending == expired && !settled.record.key().expires.Equal(held.record.key().expires):
		// The doubt that ran out is gone, so the next call will not be refused.
		t.last.retryable, t.step = true, step{ending: finished, wait: t.last.retryAfter}
		if t.last.response.StatusCode == 0 && t.last.cause == nil {
			t.last.message = "the call was held up for longer than its key lasts"
		}
	}
	return t
}

// update stores what change makes of the intent's record, by compare and swap. It starts from the entry in held
// without reading it, so that a new intent and an answered one each take a single request to the journal.
// With an error, it returns the write that may have landed.
func (c *Client) update(ctx context.Context, held claim, change func(record) record) (claim, error) {
	entry := held.entry
	for read := entry.Revision != 0; ; read = true {
		before, err := recordOf(entry)
		if err != nil {
			return claim{}, err
		}
		after := change(before)
		switch unchanged := reflect.DeepEqual(before, after); {
		case unchanged && read:
			return claim{held.call, entry, after}, nil
		case unchanged:
			entry, err = c.journal.Get(ctx, held.entry.ID)
		default:
			entry.ID, entry.Name = held.entry.ID, held.entry.Name
			written := claim{call: held.call, record: after}
			if written.entry, err = entry.holding(after, time.Now()); err != nil {
				return claim{}, err
			}
			if entry, err = c.journal.Swap(ctx, entry.Revision, written.entry); err != nil || entry.Revision == written.entry.Revision {
				return written, err
			}
			err = ctx.Err()
		}
		if err != nil {
			return claim{}, err
		}
	}
}

func journalFailed(err error) verdict {
	return verdict{outcome: OutcomeNotRun, retryable: true, code: ErrJournal, message: "the journal cannot be used", cause: err}
}
