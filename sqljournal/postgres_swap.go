package sqljournal

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/fileverity/fileverity-go"
)

// reconnectPause keeps a lane from hammering a server that refuses it.
const reconnectPause = 50 * time.Millisecond

// swapStatement does a group of swaps. It returns the new revision of each entry that it wrote, and the others whole.
//
//   - One JSON parameter gives one plan for groups of every size, and LATERAL keeps that plan on the index.
//   - Reading first keeps an answered intent from costing a write.
//   - A locked row is skipped. Only an insert that is not yet committed can hold the group up, for lock_timeout.
//   - The order keeps two groups from deadlocking.
//   - The commit waits for the disk and for any synchronous standby, whatever the session says.
const swapStatement = `
WITH asked AS (
    SELECT * FROM json_to_recordset($1::text::json)
        AS asked (id text COLLATE "C", old bigint, resent boolean, revision bigint, name text, state text, first_used timestamptz, record text, answer text)
),
written AS (
    INSERT INTO {journal} AS j (id, revision, name, state, first_used, record, answer)
    SELECT id, revision, name, state, first_used, record, decode(answer, 'base64')
    FROM asked, set_config('lock_timeout', '100ms', true)
    WHERE CASE
        WHEN old = 0 AND (SELECT true FROM {journal} WHERE id = asked.id) IS NULL THEN true
        WHEN old > 0 OR resent THEN (
            SELECT true FROM {journal}
            WHERE id = asked.id AND (revision = old OR resent AND revision = asked.revision)
            FOR UPDATE SKIP LOCKED)
    END
    ORDER BY id
    ON CONFLICT (id) DO UPDATE
    SET (revision, name, state, first_used, record, answer) =
        (excluded.revision, excluded.name, excluded.state, excluded.first_used, excluded.record, excluded.answer)
    WHERE j.revision = excluded.revision OR j.revision = (SELECT old FROM asked WHERE id = j.id)
    RETURNING id, revision,
        CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END
)
SELECT id, revision, '', '', '0001-01-01T00:00:00Z', '', NULL::bytea FROM written
UNION ALL
SELECT j.* FROM asked, LATERAL (SELECT {entry} FROM {journal} WHERE id = asked.id LIMIT 1) AS j WHERE asked.id NOT IN (SELECT id FROM written)`

// readStatement is for a group of Gets alone, which so need no right to write.
const readStatement = `
SELECT j.* FROM json_to_recordset($1::text::json) AS asked (id text COLLATE "C"), LATERAL (SELECT {entry} FROM {journal} WHERE id = asked.id LIMIT 1) AS j`

// askedSwap is a row of the statements' parameter.
type askedSwap struct {
	ID  string `json:"id"`
	Old int64  `json:"old"`
	// Resent has an entry written again if an earlier attempt stored it. A commit that was cancelled
	// while it waited for a standby can be read, but is not yet durable.
	Resent    bool                  `json:"resent,omitempty"`
	Revision  int64                 `json:"revision"`
	Name      string                `json:"name"`
	State     fileverity.EntryState `json:"state"`
	FirstUsed string                `json:"first_used"`
	Record    string                `json:"record"`
	Answer    []byte                `json:"answer"`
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
	err = p.attempt(ctx, conn, failures, func(ctx context.Context, conn *sql.Conn) (err error) {
		entries, err = queryEntries(ctx, conn, statement, string(parameter))
		return err
	})
	if err != nil {
		q.fail(group, err, retrySwapFor(err))
		return
	}
	q.finish(group, storedBy(group, entries))
}

// storedBy fills in the entries that were written, of which the statement returns only the revision.
func storedBy(group []*swap, returned []fileverity.JournalEntry) map[string]fileverity.JournalEntry {
	stored := make(map[string]fileverity.JournalEntry, len(group))
	for _, entry := range returned {
		stored[entry.ID] = entry
	}
	for _, s := range group {
		if entry, found := stored[s.entry.ID]; found && entry.Revision == s.entry.Revision && entry.State == "" {
			stored[s.entry.ID] = s.entry
		}
	}
	return stored
}
