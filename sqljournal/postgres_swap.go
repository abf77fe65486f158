package sqljournal

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go"
)

// reconnectPause keeps a lane from hammering a server that refuses it.
const reconnectPause = 50 * time.Millisecond

// swapStatement does a group of swaps. It returns the entries as it found them, and a row of revision 0 for each that it wrote.
//
//   - One JSON parameter gives one plan for groups of every size, and LATERAL keeps that plan on the index.
//   - Reading first keeps an answered intent from costing a write.
//   - A locked row is skipped. Only an insert that is not yet committed can hold the group up, for lock_timeout.
//   - The commit waits for the disk and for any synchronous standby, whatever the session says.
const swapStatement = `
WITH swaps AS (
    SELECT asked.*, found.*
    FROM json_to_recordset($1::text::json)
        AS asked (key text COLLATE "C", old bigint, resent boolean, new bigint, new_name text, new_state text, new_time timestamptz, new_record text, new_answer text)
    LEFT JOIN LATERAL (SELECT id, revision, name, state, first_used, record, answer FROM {journal} WHERE id = key LIMIT 1) AS found ON true
),
written AS (
    INSERT INTO {journal} AS j (id, revision, name, state, first_used, record, answer)
    SELECT key, new, new_name, new_state, new_time, new_record, decode(new_answer, 'base64') FROM swaps
    WHERE CASE
        WHEN old = 0 AND id IS NULL THEN set_config('lock_timeout', '100ms', true) IS NOT NULL
        WHEN revision = old OR revision = new AND resent
            THEN (SELECT true FROM {journal} WHERE id = key AND revision = swaps.revision FOR UPDATE SKIP LOCKED)
    END
    ON CONFLICT (id) DO UPDATE
    SET (revision, name, state, first_used, record, answer) =
        (excluded.revision, excluded.name, excluded.state, excluded.first_used, excluded.record, excluded.answer)
    WHERE j.revision = (SELECT revision FROM swaps WHERE key = j.id)
    RETURNING id, CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END
)
SELECT {entry} FROM swaps WHERE id IS NOT NULL
UNION ALL
SELECT id, 0, '', '', '0001-01-01T00:00:00Z', '', NULL FROM written`

// readStatement is for a group of Gets alone, which so need no right to write.
const readStatement = `
SELECT j.* FROM json_to_recordset($1::text::json) AS asked (key text COLLATE "C"), LATERAL (SELECT {entry} FROM {journal} WHERE id = key LIMIT 1) AS j`

// askedSwap is a row of the statements' parameter.
type askedSwap struct {
	ID  string `json:"key"`
	Old int64  `json:"old"`
	// Resent has an entry written again if an earlier attempt stored it. A commit that was cancelled
	// while it waited for a standby can be read, but is not yet durable.
	Resent    bool                  `json:"resent,omitempty"`
	Revision  int64                 `json:"new"`
	Name      string                `json:"new_name"`
	State     fileverity.EntryState `json:"new_state"`
	FirstUsed string                `json:"new_time"`
	Record    string                `json:"new_record"`
	Answer    []byte                `json:"new_answer"`
}

// get goes through the queue, which bounds the connections and replaces a silent one.
func (*postgres) get(ctx context.Context, q *queue, id string) (fileverity.JournalEntry, error) {
	return q.swap(ctx, onlyRead, fileverity.JournalEntry{ID: id})
}

func (p *postgres) writeNext(q *queue) {
	ctx := context.Background() // a group serves many callers
	conn, err := p.connect(ctx)
	if err != nil {
		q.failWaiting(err, retryConnectFor(err))
		time.Sleep(reconnectPause)
		return
	}
	group := q.take()
	if len(group) == 0 {
		p.release(conn)
		return
	}

	statement, asked, failures := p.readStatement, make([]askedSwap, len(group)), 0
	for i, s := range group {
		e := s.entry
		asked[i] = askedSwap{e.ID, s.old, s.failures > 0, e.Revision, e.Name, e.State, formatTime(e.FirstUsed), string(e.Record), e.Answer}
		failures = max(failures, s.failures)
		if s.old != onlyRead {
			statement = p.swapStatement
		}
	}
	parameter, _ := json.Marshal(asked) // these types cannot fail
	var entries []fileverity.JournalEntry
	start := time.Now()
	err = p.attempt(ctx, conn, failures, func(ctx context.Context, conn *sql.Conn) (err error) {
		entries, err = queryEntries(ctx, conn, statement, string(parameter))
		return err
	})
	if err != nil {
		q.fail(group, err, retrySwapFor(err))
		return
	}
	p.timed(time.Since(start), slices.ContainsFunc(entries, marksWrite), q.underWay())
	q.finish(group, storedBy(group, entries))
}

func marksWrite(returned fileverity.JournalEntry) bool { return returned.Revision == 0 }

// storedBy fills in the entries that were written, of which the statement returns only the ID.
func storedBy(group []*swap, returned []fileverity.JournalEntry) map[string]fileverity.JournalEntry {
	stored := make(map[string]fileverity.JournalEntry, len(group))
	written := make(map[string]bool, len(group))
	for _, entry := range returned {
		if marksWrite(entry) {
			written[entry.ID] = true
		} else {
			stored[entry.ID] = entry
		}
	}
	for _, s := range group {
		if written[s.entry.ID] {
			stored[s.entry.ID] = s.entry
		}
	}
	return stored
}
