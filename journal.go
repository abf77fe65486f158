package fileverity

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/wire"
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
	// Name is the intent's name with each part quoted, as in ["claim-photo", "42"]. It is empty once erased.
	Name  string     `json:"name"`
	State EntryState `json:"state"`
	// FirstUsed is the first send that may have been billed, or for an open entry its last write. It has whole milliseconds.
	FirstUsed time.Time `json:"first_used"`
	// Record is a JSON object for the client alone: the key, hashes and times.
	Record json.RawMessage `json:"record"`
	// Answer is the body of the service's answer or, in doubt, a body that did not decode. It may hold any bytes.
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
	// EntryErased means that only the ID, the route and the time are left, and that every call is refused.
	EntryErased EntryState = "erased"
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
// [Client.GetAnalysis] and [Client.WaitForAnalysis] keep a finished analysis under it. Any other call but a POST ignores it.
func WithIntent(name ...string) CallOption {
	name = append([]string{}, name...)
	return callOption(func(s *callSettings) error {
		s.intentName = name
		return nil
	})
}

// Intent is what the journal knows of an intent.
type Intent struct {
	// Name is nil once the intent is erased.
	Name           []string
	State          EntryState
	IdempotencyKey string
	// FirstUsed is the first send that may have been billed. It is zero for an open intent.
	FirstUsed time.Time
	// Expires is set on an intent in doubt. Until then, making the same call again settles the doubt at no risk.
	// From then on it returns [ErrKeyExpired].
	Expires time.Time
	// Route is the endpoint's path template, as in [Attempt.Route].
	Route string
	// FileID is the uploaded file, for an intent of [Client.SubmitFile] or [Client.AnalyzeFile].
	FileID string
	// Answer is the stored answer: read it with [Response.Decode]. An analysis in it has its findings if its status is
	// a finished one. An intent in doubt has a body here only if a 2xx came that was not the expected result.
	Answer Response
	// Releases counts the doubts that [Client.ReleaseIntent] has dropped. Each of them may have been billed.
	Releases int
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

// LookupIntent says where the intent of that name stands, and gives its answer, whatever its request was.
// It reads the journal once, and neither sends nor writes. An unknown name is [ErrIntentNotFound].
func (c *Client) LookupIntent(ctx context.Context, name ...string) (Intent, error) {
	var status intent.Status
	err := c.operate(ctx, name, func(named intent.Name) (err error) {
		status, err = c.journal.Lookup(ctx, named)
		return err
	})
	return intentOf(status), err
}

// ResolveIntent closes a doubt with the answer that the vendor found, which is the JSON of a result of the intent's route.
// Later calls under the name get that answer, and are not billed. For an analysis, {"id": "…"} is enough:
// [Client.AnalyzeFile] then fetches the findings. A finished analysis is final.
//
// It never replaces an answer, not even its own, so check an ID with [Client.GetAnalysis] first.
// An intent that is open or has another answer is [ErrInvalidArgument].
func (c *Client) ResolveIntent(ctx context.Context, answer []byte, name ...string) error {
	const byteOrderMark = "\ufeff" // which an editor may have put before it
	body := []byte(c.apiKey.Redact(strings.TrimPrefix(string(answer), byteOrderMark)))
	return c.operate(ctx, name, func(named intent.Name) error {
		return c.journal.Resolve(ctx, named, body, func(route string) (bool, error) { return c.checkAnswer(route, body) })
	})
}

// checkAnswer decodes body as a result of route, and reports whether it is a finished analysis.
func (c *Client) checkAnswer(route string, body []byte) (finished bool, _ error) {
	response := Response{StatusCode: http.StatusOK, Body: body}
	switch route {
	case wire.TextRoute:
		return false, new(TextDetection).decode(response)
	case wire.FilesRoute:
		return false, new(File).decode(response)
	case wire.AnalysesRoute, wire.CancelRoute:
		var analysis Analysis
		err := analysis.decode(response)
		return c.settings.extraStatuses.ProgressOf(analysis.Status).IsFinished(), err
	}
	return false, (&customResult{isPost: true}).decode(response)
}

// ReleaseIntent drops a doubt whose key has expired, so that the next call under its name is sent. That accepts
// one more charge at most: it is for a person to decide. An intent that is open or answered is left as it is.
//
// A doubt whose key is live is [ErrInvalidArgument], since the same call settles it. So is an unknown name,
// which also matches [ErrIntentNotFound].
func (c *Client) ReleaseIntent(ctx context.Context, name ...string) error {
	err := c.operate(ctx, name, func(named intent.Name) error { return c.journal.Release(ctx, named) })
	if failure, ok := errors.AsType[*Error](err); ok && failure.Code == ErrIntentNotFound {
		failure.Code, failure.cause = ErrInvalidArgument, ErrIntentNotFound
	}
	return err
}

// EraseIntent removes an intent's answer, name, file id and hashes from the journal, whatever its state. The entry's ID,
// route and time stay, so nothing is billed again: every later call under the name gets [ErrIntentErased].
// That holds for a name that was never used, too. It does not reach what the service keeps.
func (c *Client) EraseIntent(ctx context.Context, name ...string) error {
	return c.operate(ctx, name, func(named intent.Name) error { return c.journal.Erase(ctx, named) })
}

// operate checks the arguments of a method that only reads or writes the journal, and does its work.
func (c *Client) operate(ctx context.Context, name []string, work func(intent.Name) error) error {
	named, err := c.intentNamed(name)
	if err = cmp.Or(c.checkJournal(ctx), err); err != nil {
		return invalidArgument(err)
	}
	return c.operatorError(ctx, work(named))
}

func intentOf(s intent.Status) Intent {
	return Intent{
		Name: s.Name, State: EntryState(s.State), Route: s.Route, FileID: s.FileID, Answer: answerIn(s), Releases: s.Releases,
		IdempotencyKey: s.Key.Value, FirstUsed: s.Key.FirstUsed, Expires: s.Key.Expires,
	}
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

// operatorError turns an error of package intent into the client's. nil stays nil.
func (c *Client) operatorError(ctx context.Context, err error) error {
	var state callState
	switch {
	case err == nil:
		return nil
	case errors.Is(err, intent.ErrNotFound):
		state.last = attemptResult{code: ErrIntentNotFound, message: err.Error()}
	case errors.Is(err, intent.ErrErased):
		state.last = erasedResult
	case errors.As(err, new(intent.NotApplicable)):
		state.last = invalid(err)
	default:
		state = journalFailed(ctx, err)
	}
	failure := (&call{client: c}).newError(ctx, &state)
	failure.isJournalOnly = true
	return failure
}

var erasedResult = attemptResult{code: ErrIntentErased, message: intent.ErrErased.Error()}

// journalFailed does not blame the journal for the end of the caller's context.
func journalFailed(ctx context.Context, err error) callState {
	if ctx.Err() != nil {
		return callState{stop: interrupted, last: attemptResult{message: "while waiting for the journal: " + err.Error()}}
	}
	return callState{last: attemptResult{code: ErrJournal, message: "the journal cannot be used", cause: err}}
}

func answerIn(s intent.Status) Response {
	if s.Answer.Status == 0 {
		return Response{}
	}
	return Response{
		StatusCode: s.Answer.Status, RequestID: s.Answer.RequestID, Body: bytes.Clone(s.Answer.Body),
		IdempotencyKey: s.Key.Value, Replayed: true,
	}
}

func answerToStore(r Response) intent.Answer {
	// Other calls may read the stored body while this one's caller edits its own.
	return intent.Answer{Status: r.StatusCode, RequestID: r.RequestID, Body: bytes.Clone(r.Body), Replayed: r.Replayed}
}

// store lets package intent, which cannot import this one, use a Journal.
type store struct{ journal Journal }

func (s store) Get(ctx context.Context, id string) (intent.Entry, error) {
	return internalEntry(s.journal.Get(ctx, id))
}

func (s store) Swap(ctx context.Context, old int64, e intent.Entry) (intent.Entry, error) {
	entry := JournalEntry{e.ID, e.Revision, e.Name, EntryState(e.State), e.FirstUsed, e.Record, e.Answer}
	return internalEntry(s.journal.Swap(ctx, old, entry))
}

func (s store) InDoubt(ctx context.Context) iter.Seq2[intent.Entry, error] {
	return func(yield func(intent.Entry, error) bool) {
		for entry, err := range s.journal.InDoubt(ctx) {
			if !yield(internalEntry(entry, err)) {
				return
			}
		}
	}
}

func internalEntry(e JournalEntry, err error) (intent.Entry, error) {
	return intent.Entry{
		ID: e.ID, Revision: e.Revision, Name: e.Name, State: intent.State(e.State),
		FirstUsed: e.FirstUsed, Record: e.Record, Answer: e.Answer,
	}, err
}
