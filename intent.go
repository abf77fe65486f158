package fileverity

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxNameBytes = 4096

var errNoJournal = errors.New("the client has no journal: pass WithJournal to NewClient")

// WithJournal gives the client a memory that outlives the process and the service's 24 hours, for calls that have
// [WithIntent]. A journal serves one workspace: tenants who share one put the tenant in each name.
func WithJournal(journal Journal) Option {
	return clientOption(func(c *config) error {
		c.journal = journal
		return must(!isNil(journal), "WithJournal: the journal is nil: pass one, or leave the option out")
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
		s.intent = name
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
		for entry, err := range c.journal.InDoubt(ctx) {
			if err == nil && !strings.HasPrefix(entry.ID, c.modePrefix()) {
				continue
			}
			var intent Intent
			if err == nil {
				intent, err = intentOf(entry)
			}
			if err != nil {
				yield(Intent{}, c.journalError(ctx, err))
				return
			}
			if !yield(intent, nil) {
				return
			}
		}
	}
}

// ReleaseIntent drops an intent's doubt, so that the next call under its name is sent. That accepts one more charge
// at most: it is for a person to decide. An intent that is not in doubt is left as it is, with its answer if it has one.
// A name that the journal does not know is [ErrInvalidArgument].
func (c *Client) ReleaseIntent(ctx context.Context, name ...string) error {
	if err := errors.Join(c.checkJournal(ctx), checkName(name, c.apiKey)); err != nil {
		return invalidArgument(err)
	}
	held, err := c.update(ctx, claim{entry: c.emptyEntry(name)}, record.released)
	switch {
	case err != nil:
		return c.journalError(ctx, err)
	case held.entry.Revision == 0:
		return invalidArgument(errors.New("the journal has no intent of that name in this mode: take the name from IntentsInDoubt"))
	}
	return nil
}

func (c *Client) checkJournal(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c.journal == nil:
		return errNoJournal
	}
	return nil
}

func (c *Client) journalError(ctx context.Context, err error) error {
	return c.newError(ctx, call{}, unsent(journalFailed(err)))
}

func checkName(name []string, secret apiKey) error {
	whole := strings.Join(name, "")
	switch {
	case len(name) == 0 || slices.Contains(name, ""):
		return errors.New("the intent's name is empty or has an empty part: an id that was never set would make many intents one")
	case len(whole) > maxNameBytes:
		return fmt.Errorf("the intent's name has %d bytes and the limit is %d: use an id or a hash", len(whole), maxNameBytes)
	case strings.Contains(whole, secret.secret()):
		return errors.New("the intent's name holds the API key, and would store it: name the tenant instead")
	}
	return nil
}

// modePrefix keeps a test key's samples from ever answering a live call.
func (c *Client) modePrefix() string {
	if c.TestMode() {
		return "test:"
	}
	return "live:"
}

// emptyEntry quotes each part, which keeps any bytes exact and leaves text in any script readable.
func (c *Client) emptyEntry(name []string) JournalEntry {
	quoted := []byte{'['}
	for i, part := range name {
		if i > 0 {
			quoted = append(quoted, ", "...)
		}
		quoted = strconv.AppendQuote(quoted, part)
	}
	return JournalEntry{ID: c.modePrefix() + DeriveIdempotencyKey(name...), Name: string(append(quoted, ']'))}
}

func intentOf(entry JournalEntry) (Intent, error) {
	r, err := recordOf(entry)
	if err != nil {
		return Intent{}, err
	}
	intent := Intent{IdempotencyKey: r.Key, FirstUsed: r.firstUsed(), Expires: r.key().expires, Route: r.Route, FileID: r.FileID}
	for rest := strings.TrimPrefix(entry.Name, "["); rest != "]"; {
		quoted, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return Intent{}, fmt.Errorf("the name of entry %s is damaged: restore it", entry.ID)
		}
		part, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		intent.Name, rest = append(intent.Name, part), strings.TrimPrefix(rest[len(quoted):], ", ")
	}
	return intent, nil
}
