package fileverity

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"log/slog"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go/internal/intent"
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

// WithJournal gives the client a memory that outlives the process and the service's 24 hours, for calls that have
// [WithIntent]. A journal serves one workspace: tenants who share one put the tenant in each name.
func WithJournal(journal Journal) Option {
	return clientOption(func(c *config) error {
		c.journal = intent.NewJournal(store{journal})
		return errUnless(!isNil(journal), "WithJournal: the journal is nil: pass one, or leave the option out")
	})
}

// WithIntent names what a POST is for, such as ("claim-photo", claimID). One name is one request, billed once:
// any later call with it, from any process and at any time, gets the same answer. It needs [WithJournal].
//
// The parts are compared byte for byte. None may be empty or come from the clock, and together they may have 4,096 bytes.
// With [WithIdempotencyKey] and [WithKeyFirstUsed] too, the journal takes over a key that is already in use.
// A call that is not a POST ignores it.
func WithIntent(name ...string) CallOption {
	name = append([]string{}, name...)
	return callOption(func(s *callSettings) error {
		s.intentName = name
		return nil
	})
}

// Intent is an intent in doubt: it may have been billed, and the journal has no answer for it.
type Intent struct {
	Name           []string
	IdempotencyKey string
	// FirstUsed is the first send that may have been billed.
	FirstUsed time.Time
	// Until Expires, making the same call again settles the doubt at no risk. From then on it returns [ErrKeyExpired].
	Expires time.Time
	// Route is the endpoint's path template, as in [Attempt.Route].
	Route string
	// FileID is the uploaded file, for an intent of [Client.SubmitFile].
	FileID string
}

// IntentsInDoubt lists the journal's intents in doubt that are in the client's mode, live or test. A call that is
// under way is among them. The loop's body may call [Client.ReleaseIntent]. An error ends the list.
func (c *Client) IntentsInDoubt(ctx context.Context) iter.Seq2[Intent, error] {
	return func(yield func(Intent, error) bool) {
		if err := c.checkJournal(ctx); err != nil {
			yield(Intent{}, invalidArgument(err))
			return
		}
		for status, err := range c.journal.InDoubt(ctx, c.mode()) {
			if !yield(intentOf(status), c.operatorError(ctx, err)) {
				return
			}
		}
	}
}

func intentOf(s intent.Status) Intent {
	return Intent{
		Name: s.Name, Route: s.Route, FileID: s.FileID,
		IdempotencyKey: s.Key.Value, FirstUsed: s.Key.FirstUsed, Expires: s.Key.Expires,
	}
}

// ReleaseIntent drops an intent's doubt, so that the next call under its name is sent. That accepts one more charge
// at most: it is for a person to decide. An intent that is not in doubt is left as it is, with its answer if it has one.
// A name that the journal does not know is [ErrInvalidArgument].
func (c *Client) ReleaseIntent(ctx context.Context, name ...string) error {
	named, err := c.intentNamed(name)
	if err = errors.Join(c.checkJournal(ctx), err); err != nil {
		return invalidArgument(err)
	}
	return c.operatorError(ctx, c.journal.Release(ctx, named))
}

var errNoJournal = errors.New("the client has no journal: pass WithJournal to NewClient")

func (c *Client) checkJournal(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c.journal == nil:
		return errNoJournal
	}
	return nil
}

func (c *Client) intentNamed(parts []string) (intent.Name, error) {
	switch {
	case c.journal == nil:
		return intent.Name{}, errNoJournal
	case c.apiKey.IsIn(strings.Join(parts, "")):
		return intent.Name{}, errors.New("the intent's name holds the API key, and would store it: name the tenant instead")
	}
	return intent.NewName(c.mode(), parts)
}

func (c *Client) mode() intent.Mode {
	if c.TestMode() {
		return intent.Test
	}
	return intent.Live
}

// operatorError turns the error of an operator's verb, or nil, into the client's.
func (c *Client) operatorError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, intent.ErrNotFound):
		return invalidArgument(err)
	}
	return (&call{client: c}).refusal(ctx, journalFailed(err))
}

func journalFailed(err error) attemptResult {
	return attemptResult{code: ErrJournal, message: "the journal cannot be used", cause: err}
}

// endUnsent ends a call that the journal did not let through: with the stored answer, decoded into into, or with an error.
func (c *call) endUnsent(ctx context.Context, decision intent.Decision, journalErr error, into result) error {
	c.key = c.intent.Key()
	var why attemptResult
	switch {
	case journalErr != nil && ctx.Err() != nil:
		return c.errorOf(ctx, &callState{stop: interrupted})
	case journalErr != nil:
		why = journalFailed(journalErr)
	case decision == intent.UseAnswer:
		why = storedAnswer(c.intent.Status(), into)
	case decision == intent.KeyExpired:
		return c.errorOf(ctx, &callState{stop: expired})
	case decision == intent.OtherRequest:
		why = attemptResult{code: ErrIdempotencyMismatch, message: "the journal has an answer or a doubt for another request under this name"}
	case decision == intent.OtherKey:
		why = attemptResult{code: ErrIdempotencyMismatch, message: "the journal has a doubt under another key than that of WithIdempotencyKey"}
	case decision == intent.KeyOfUnknownAge:
		why = invalid(errors.New("WithIdempotencyKey hands a key over to the journal, which must know its age: pass WithKeyFirstUsed too"))
	}
	return c.refusal(ctx, why)
}

// storedAnswer decodes the journal's answer into into.
func storedAnswer(s intent.Status, into result) attemptResult {
	response := Response{
		StatusCode: s.Answer.Status, RequestID: s.Answer.RequestID, Body: s.Answer.Body,
		IdempotencyKey: s.Key.Value, Replayed: true,
	}
	if err := into.decode(response); err != nil {
		const message = "the stored answer is not the expected result"
		return attemptResult{response: response, outcome: OutcomeRan, code: ErrUnexpectedResponse, message: message, cause: err}
	}
	return attemptResult{ok: true}
}

// finishIntent tells the journal how the attempts ended. A paid result is returned even if that fails.
func (c *call) finishIntent(ctx context.Context, state *callState) {
	if err := c.intent.Finish(ctx, resultForJournal(state)); err != nil {
		for _, logger := range c.client.loggers {
			logger.LogAttrs(ctx, slog.LevelError, "fileverity journal cannot be written, so the intent stays in doubt",
				slog.String("idempotency_key", c.key.Value), slog.String("error", c.client.apiKey.Redact(err.Error())))
		}
		return
	}
	// The key ran out during the call, but the doubt that aged it has been taken back. So the next call may send.
	if state.stop == expired && !c.intent.Key().Expires.Equal(c.key.Expires) {
		state.stop, state.wait = finished, state.last.retryAfter
		if state.last.response.StatusCode == 0 && state.last.cause == nil {
			state.last.message = "the call was held up for longer than its key lasts"
		}
	}
}

func resultForJournal(state *callState) intent.Result {
	last := &state.last
	answer := intent.Answer{Status: last.response.StatusCode, RequestID: last.response.RequestID, Body: last.response.Body}
	switch {
	case last.ok:
		return intent.Result{Kind: intent.GotAnswer, Answer: answer}
	case state.doubt:
		return intent.Result{Kind: intent.MayBeBilled}
	case last.retryable():
		return intent.Result{Kind: intent.Unbilled}
	}
	return intent.Result{Kind: intent.RefusedForGood}
}

// store lets package intent, which cannot import this one, use a Journal.
type store struct{ journal Journal }

func (s store) Get(ctx context.Context, id string) (intent.Entry, error) {
	return internalEntry(s.journal.Get(ctx, id))
}

func (s store) Swap(ctx context.Context, old int64, e intent.Entry) (intent.Entry, error) {
	return internalEntry(s.journal.Swap(ctx, old, JournalEntry{e.ID, e.Revision, e.Name, EntryState(e.State), e.FirstUsed, e.Record, e.Answer}))
}

func (s store) InDoubt(ctx context.Context) iter.Seq2[intent.Entry, error] {
	return func(yield func(intent.Entry, error) bool) {
		s.journal.InDoubt(ctx)(func(e JournalEntry, err error) bool { return yield(internalEntry(e, err)) })
	}
}

func internalEntry(e JournalEntry, err error) (intent.Entry, error) {
	return intent.Entry{
		ID: e.ID, Revision: e.Revision, Name: e.Name, State: intent.State(e.State),
		FirstUsed: e.FirstUsed, Record: e.Record, Answer: e.Answer,
	}, err
}
