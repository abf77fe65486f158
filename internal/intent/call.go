package intent

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/fileverity/fileverity-go/internal/detach"
	"github.com/fileverity/fileverity-go/internal/idemkey"
)

const (
	// A write that holds something paid for is tried for this long, even after the caller's context has ended.
	persistLimit = 5 * time.Second

	// When Begin fails, its caller waits undoWait for the undoing. That goes on by itself for up to undoLimit.
	undoWait  = 250 * time.Millisecond
	undoLimit = 10 * time.Second
)

// Call is one try at an intent, from the journal's side. One goroutine uses it, in this order:
// Prepare and SetFile if it is a submission, Begin, and Finish if Begin said [Send].
// KeepFindings may follow those, or Read.
type Call struct {
	journal *Journal
	name    Name
	keys    keys
	timeout time.Duration

	id      string // marks this call's doubt
	request Request
	fileID  string
	// stored is the entry as this call last saw it, which its next write starts from.
	stored version
	// known is the record that the call goes by. It differs from stored where a write that the call shared
	// with others went on to change the record, after the decision on this call.
	known record
	sent  record  // describes what it sent
	paid  *Answer // what it was answered with
}

// NewCall starts a call. given is the user's own key, or the zero key. timeout bounds each step before the send.
func (j *Journal) NewCall(name Name, given idemkey.Key, timeout time.Duration) *Call {
	return &Call{journal: j, name: name, keys: keys{derived: name.key, given: given}, timeout: timeout, id: rand.Text()[:13]}
}

// Key is the key to send under, as far as the call knows.
func (c *Call) Key() idemkey.Key {
	if c.known.Key == "" {
		return idemkey.Key{Value: cmp.Or(c.keys.given.Value, c.keys.derived)}
	}
	return c.known.key()
}

// Status is where the intent stood when the call last saw it.
func (c *Call) Status() Status { return version{c.stored.entry, c.known}.status() }

// OthersMayHaveSent reports whether the intent has a doubt besides this call's.
func (c *Call) OthersMayHaveSent() bool { return len(c.known.Doubts) > 1 }

// FileID is the id that the submission's create must name. It is empty while the file has yet to be uploaded.
func (c *Call) FileID() string { return c.fileID }

// SetFile tells the call the id of its submission's file. Begin records it, unless another call has recorded one first.
func (c *Call) SetFile(id string) { c.fileID = id }

// UploadKey is the key for the upload of a prepared submission.
func (c *Call) UploadKey() idemkey.Key { return c.known.uploadKey(c.request.upload) }

// Prepare asks about a submission before its upload, since an answer, a refusal or a recorded file id saves the upload.
// It adds no doubt.
func (c *Call) Prepare(ctx context.Context, req Request) (Decision, error) {
	return c.ask(ctx, req, func(r record) record { return r })
}

// Begin asks whether req may be sent. If it says [Send], the journal holds a doubt for this call.
func (c *Call) Begin(ctx context.Context, req Request) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	decision, err := c.ask(ctx, req, func(r record) record {
		if !r.isUnbound() { // an unbound record stays so, since this request may be a wrong one too
			r = r.withFile(req, c.fileID)
		}
		return r.withDoubt(doubt{Call: c.id, FirstUsed: time.Now()})
	})
	if err != nil {
		c.undoBegin(ctx)
	}
	return decision, err
}

// ask stores the journal's decision on req. If that is Send, beforeSend changes the record too.
func (c *Call) ask(ctx context.Context, req Request, beforeSend func(record) record) (Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var decision Decision
	var decided record
	stored, err := c.journal.update(ctx, c.name, c.stored, change{apply: func(r record) record {
		decided, decision = r.decide(req, c.keys, time.Now())
		if decision == Send {
			decided = beforeSend(decided)
		}
		return decided
	}})
	if err != nil {
		return 0, err
	}

	c.request, c.stored, c.known, c.sent = req, stored, decided, decided
	if decided.isUnbound() {
		c.sent = decided.boundTo(req).withFile(req, c.fileID)
	}
	if decision != OtherRequest {
		c.fileID = cmp.Or(decided.FileID, c.fileID)
	}
	return decision, nil
}

// undoBegin is for a write that failed or was abandoned. It may have landed, or may yet land,
// and would then be a doubt about work that was never sent.
func (c *Call) undoBegin(ctx context.Context) {
	ctx = EndingCall(context.WithoutCancel(ctx))
	waiting, cancel := context.WithTimeout(ctx, undoWait)
	defer cancel()
	_, _ = detach.Run(waiting, func() (version, error) { // if it fails, a doubt may stay, which is safe
		q := c.journal.join(c.name) // before the limit starts, as in persist
		defer q.leave()
		ctx, cancel := context.WithTimeout(ctx, undoLimit)
		defer cancel()
		current, _ := c.journal.read(ctx, c.name) // without it, the first swap finds out
		return q.update(ctx, current, change{apply: c.ruleFor(Result{Kind: Unbilled}), fence: true})
	}, func(version) {})
}

// Answer is a 2xx of the service.
type Answer struct {
	Status    int
	RequestID string
	Body      []byte
	Replayed  bool
}

// Result is how the sends of a call ended.
type Result struct {
	Kind ResultKind
	// Answer is set with GotAnswer and GotUnexpectedBody.
	Answer Answer
}

// ResultKind says what the sends of a call have shown.
type ResultKind int

const (
	// MayBeBilled means that a send proved nothing.
	MayBeBilled ResultKind = iota
	// GotAnswer means that the expected result came.
	GotAnswer
	// GotUnexpectedBody means that a 2xx came whose JSON is not the expected result.
	GotUnexpectedBody
	// GotMismatch means that the service holds the key for another request.
	GotMismatch
	// Unbilled means that every send was proven unbilled.
	Unbilled
	// RefusedForGood is Unbilled, where sending the same request again would not help.
	RefusedForGood
)

// Finish records how the call ended. If it fails, the intent may stay in doubt, which is safe.
func (c *Call) Finish(ctx context.Context, result Result) error {
	if result.Kind == GotAnswer {
		c.paid = &result.Answer
	}
	return c.persist(ctx, c.ruleFor(result))
}

// ruleFor is the one place that decides what becomes of the call's doubt.
func (c *Call) ruleFor(result Result) func(record) record {
	return func(r record) record {
		switch result.Kind {
		case GotAnswer:
			return r.withAnswer(c.sent, result.Answer)
		case Unbilled, RefusedForGood:
			return r.withoutDoubt(c.id, result.Kind == RefusedForGood)
		case GotUnexpectedBody:
			r = r.withUnexpectedBody(c.sent, result.Answer)
		case GotMismatch:
			r = r.withMismatch(c.sent, c.request)
		}
		return r.withPermanentDoubt(c.id)
	}
}

// Read fetches the entry, for a call that can do without the journal. So it leaves the call at least half of its time.
func (c *Call) Read(ctx context.Context) (err error) {
	limit := persistLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	c.stored, err = c.journal.read(ctx, c.name)
	c.known = c.stored.record
	return err
}

// KeepFindings makes a finished analysis the intent's final answer.
// isSameAnalysis reports whether the body of a stored answer is about that analysis.
func (c *Call) KeepFindings(ctx context.Context, findings Answer, isSameAnalysis func(body []byte) bool) error {
	return c.persist(ctx, func(r record) record {
		if c.paid != nil {
			r = r.withAnswer(c.sent, *c.paid) // in case Finish could not
		}
		return r.withFindings(findings, isSameAnalysis)
	})
}

// persist tries a write again and again, since a database that restarts is often back within seconds.
func (c *Call) persist(ctx context.Context, apply func(record) record) error {
	const shortestWait, longestWait = 25 * time.Millisecond, 200 * time.Millisecond
	// The limit is for the store, so it starts only after the wait for the process's own lock.
	q := c.journal.join(c.name)
	defer q.leave()
	ctx, cancel := context.WithTimeout(EndingCall(context.WithoutCancel(ctx)), persistLimit)
	defer cancel()
	for wait := shortestWait; ; wait = min(2*wait, longestWait) {
		stored, err := q.update(ctx, c.stored, change{apply: apply})
		if err == nil {
			c.stored, c.known = stored, stored.record
			return nil
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return err
		}
	}
}
