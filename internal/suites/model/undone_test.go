package model_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

type entry = fileverity.JournalEntry

// undoing undoes one rule behind the client's back. Its zero value undoes none.
type undoing struct {
	// written stands in for a write that passes the comparison, and read for one that fails it.
	// Each returns the entry that the store keeps, and the one that it reports.
	written, read func(stored, next entry) (keep, report entry)
	// seenByOperator changes an entry on its way to a person, and reply changes an answer on its way to the client.
	seenByOperator func(entry) entry
	reply          func(reply) reply

	// breach is what the model must then find.
	breach string
}

func (u undoing) journal(honest fileverity.Journal) fileverity.Journal {
	var mu sync.Mutex
	return Swapping{Journal: honest, Instead: func(ctx context.Context, old int64, next entry) (entry, error) {
		mu.Lock()
		defer mu.Unlock()
		stored, _ := honest.Get(ctx, next.ID)
		instead := u.read
		if stored.Revision == old {
			instead = u.written
		}
		if instead == nil {
			return honest.Swap(ctx, old, next)
		}
		keep, report := instead(stored, next)
		return report, ErrorOf(honest.Swap(ctx, stored.Revision, keep))
	}}
}

type misread struct {
	fileverity.Journal
	change func(entry) entry
}

func (m misread) Get(ctx context.Context, id string) (entry, error) {
	stored, err := m.Journal.Get(ctx, id)
	return m.change(stored), err
}

func (u undoing) operatorsJournal(honest fileverity.Journal) fileverity.Journal {
	if u.seenByOperator == nil {
		return honest
	}
	return misread{honest, u.seenByOperator}
}

// ignoring drops the writes to an existing entry whose state and record have text in them.
func ignoring(text string) func(stored, next entry) (keep, report entry) {
	return func(stored, next entry) (_, _ entry) {
		if stored.Revision != 0 && strings.Contains("state "+string(next.State)+string(next.Record), text) {
			return stored, next
		}
		return next, next
	}
}

func replaced(e entry, from, to string) entry {
	e.Record = bytes.ReplaceAll(e.Record, []byte(from), []byte(to))
	return e
}

var hashes = regexp.MustCompile(`"request":"\w+"(,"upload":"\w+")?`)

var undoings = map[string]undoing{
	"a doubt is recorded before the send": {breach: billedTwice, written: func(stored, next entry) (_, _ entry) {
		if stored.State == fileverity.EntryOpen && next.State == fileverity.EntryInDoubt {
			stored.Revision = next.Revision
			return stored, next
		}
		return next, next
	}},
	"a proof takes the doubt back": {breach: refusedUnbilled, written: ignoring("state open")},
	"the findings are kept":        {breach: lostFindings, written: ignoring(`"final"`)},
	"an erasure is for good":       {breach: outlivedErasure, written: ignoring("state erased")},
	"an unexpected body is kept":   {breach: lostPaidBody, written: ignoring(`"unexpected_status"`)},
	"a mismatch unbinds the doubt": {breach: refusedPaid, written: ignoring(`"route":"/analyses","request":""`)},
	"a refused file gets another key": {breach: uploadedDeadFile, written: func(_, next entry) (_, _ entry) {
		return replaced(next, `"refused_files"`, `"unread"`), next
	}},
	"a key expires": {breach: billedTwice, read: func(stored, _ entry) (_, _ entry) {
		return stored, replaced(stored, `"first_used":"2000`, `"first_used":"2099`)
	}},
	"a release waits for the key to expire": {breach: billedTwice, seenByOperator: func(e entry) entry {
		return replaced(e, `"first_used":"2000`, `"first_used":"1999`)
	}},
	"a late writer loses": {breach: billedTwice, read: func(stored, next entry) (_, _ entry) {
		if next.State == fileverity.EntryOpen && !bytes.Contains(next.Record, []byte(`"upload"`)) {
			return next, next
		}
		return stored, stored
	}},
	"one name is one request": {breach: wrongResult, read: func(stored, next entry) (_, _ entry) {
		alike := stored
		if hash := hashes.Find(next.Record); hash != nil {
			alike.Record = hashes.ReplaceAll(stored.Record, hash)
		}
		return stored, alike
	}},
	"a gateway's JSON is no proof": {breach: billedTwice, reply: func(r reply) reply {
		if r.status >= 500 && strings.HasPrefix(r.body, "{") {
			return reply{500, `{"code":"internal_error"}`}
		}
		return r
	}},
	"an emptied success is no result": {breach: wrongResult, reply: func(r reply) reply {
		if r.body == "" {
			r.status = http.StatusNoContent
		}
		return r
	}},
	"an error in a success is no result": {breach: wrongResult, reply: func(r reply) reply {
		if r.status == http.StatusOK {
			r.body = strings.Replace(r.body, `"error":{"code":"service_`, `"hidden":{"code":"`, 1)
		}
		return r
	}},
}

func TestTheModelCatchesAMissingRule(t *testing.T) {
	t.Parallel()
	for rule, undone := range undoings {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			var breaches string
			for seed := uint64(0); seed < 40 && !strings.Contains(breaches, undone.breach); seed++ {
				breaches = fmt.Sprint(runModel(t, seed, undone).breaches)
			}
			assert.Contains(t, breaches, undone.breach)
		})
	}
}
