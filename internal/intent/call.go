package intent

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

const (
	// finishLimit bounds the write that ends a call, which goes on after the caller's context has ended.
	finishLimit = 5 * time.Second
	// undoLimit bounds the taking back of a first write that failed, but may have landed.
	undoLimit = time.Second
)

// Call is one try at an intent, from the journal's side. One goroutine uses it, in this order:
// Prepare and SetFile if it is a submission, Begin, and Finish if Begin said [Send].
type Call struct {
	journal *Journal
	name    Name
	keys    keys
	timeout time.Duration

	id     string // marks this call's doubt
	fileID string
	seen   version // the entry as this call last saw it
	sent   record  // the record under which it sent
}

// NewCall starts a call. given is the user's own key, or the zero key. timeout bounds each step before the send.
func (j *Journal) NewCall(name Name, given idemkey.Key, timeout time.Duration) *Call {
	return &Call{journal: j, name: name, keys: keys{derived: name.key, given: given}, timeout: timeout, id: rand.Text()[:13]}
}

// Key is the key to send under, as far as the call knows.
func (c *Call) Key() idemkey.Key {
	if !c.seen.exists() {
		return idemkey.Key{Value: cmp.Or(c.keys.given.Value, c.keys.derived)}
	}
	return c.seen.record.key()
}

// Status is where the intent stood when the call last saw it.
func (c *Call) Status() Status { return c.seen.status() }

// OthersMayHaveSent reports whether the intent has a doubt besides this call's.
func (c *Call) OthersMayHaveSent() bool { return len(c.seen.record.Doubts) > 1 }

// Prepare asks about a submission before its upload, since an answer, a refusal or a recorded file id saves the upload.
// It adds no doubt.
func (c *Call) Prepare(ctx context.Context, req Request) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var decision Decision
	stored, err := c.journal.update(ctx, c.name, c.seen, func(r record) record {
		r, decision = r.decide(req, c.keys, time.Now())
		return r
	})
	if err == nil {
		c.learn(stored, decision)
	}
	return decision, err
}

func (c *Call) learn(stored version, decision Decision) {
	c.seen = stored
	if decision == Send || decision == KeyExpired { // the record is about this call's request
		c.fileID = cmp.Or(stored.record.FileID, c.fileID)
	}
}

// UploadKey is the key for the upload of a prepared submission.
func (c *Call) UploadKey() idemkey.Key {
	r := c.seen.record
	if r.state() == InDoubt {
		// A key that was handed over has served both steps, and only it brings back the same file id.
		return r.key()
	}
	// An upload leaves no doubt, so the user may still replace the file. That needs a key that changes with the file.
	return idemkey.Key{Value: idemkey.Derive(r.Key, r.Upload)}
}

// SetFile tells the call the id of its submission's file. Begin records it, unless another call has recorded one first.
func (c *Call) SetFile(id string) { c.fileID = id }

// FileID is the id that the submission's create must name. It is empty while the file has yet to be uploaded.
func (c *Call) FileID() string { return c.fileID }

// Begin asks whether req may be sent. If it says [Send], the journal holds a doubt for this call.
func (c *Call) Begin(ctx context.Context, req Request) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var decision Decision
	stored, err := c.journal.update(limited, c.name, c.seen, func(r record) record {
		now := time.Now()
		r, decision = r.decide(req, c.keys, now)
		if decision != Send {
			return r
		}
		return r.withFile(req, c.fileID).withDoubt(doubt{Call: c.id, FirstUsed: now})
	})
	if err == nil {
		c.learn(stored, decision)
		c.sent = stored.record
		return decision, nil
	}

	if stored.exists() { // the write may have landed, though nothing will be sent
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
		defer cancel()
		_, _ = c.journal.update(undo, c.name, stored, c.changeFor(Result{Kind: Unbilled}))
	}
	return decision, err
}

// Answer is a successful answer of the service.
type Answer struct {
	Status    int
	RequestID string
	Body      []byte
}

// Result is how the sends of a call ended.
type Result struct {
	Kind   ResultKind
	Answer Answer
}

// ResultKind says what the sends of a call have shown.
type ResultKind int

const (
	// MayBeBilled means that a send proved nothing.
	MayBeBilled ResultKind = iota
	// GotAnswer means that the expected result came.
	GotAnswer
	// Unbilled means that every send was proven unbilled.
	Unbilled
	// RefusedForGood is Unbilled, where sending the same request again would not help.
	RefusedForGood
)

// Finish records how the call ended. It goes on for a few seconds after ctx has ended, since a paid answer is at stake.
// If it fails, the intent stays in doubt, which is safe.
func (c *Call) Finish(ctx context.Context, result Result) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishLimit)
	defer cancel()
	// A database that restarts is often back within seconds.
	for wait := 50 * time.Millisecond; ; wait *= 2 {
		stored, err := c.journal.update(ctx, c.name, c.seen, c.changeFor(result))
		if err == nil {
			c.seen = stored
		}
		if err == nil || wait >= finishLimit/2 {
			return err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return err
		}
	}
}

// changeFor is the one place that decides what becomes of the call's doubt.
func (c *Call) changeFor(result Result) func(record) record {
	return func(r record) record {
		switch result.Kind {
		case GotAnswer:
			return r.withAnswer(c.sent, result.Answer)
		case Unbilled, RefusedForGood:
			return r.withoutDoubt(c.id, result.Kind == RefusedForGood)
		default:
			return r.withPermanentDoubt(c.id)
		}
	}
}
