package sqljournal

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go"
)

// reconnectPause keeps a lane from hammering a server that refuses it.
const reconnectPause = 50 * time.Millisecond

// openingRow is small, and so arrives at once where the entries after it take seconds.
// In place of a revision, it has the size of their answers.
const openingRow = "SELECT '', coalesce(sum(octet_length(answer)), 0), '', '', '', '', NULL::bytea FROM swaps UNION ALL"

// foundEntry looks up the entry of each key that was asked for.
const foundEntry = "LATERAL (SELECT id, revision, name, state, first_used, record, answer FROM {journal} WHERE id = key LIMIT 1) AS found"

// swapStatement does a group of swaps. It returns the entries as it found them, and a row of revision 0 for each that it wrote.
//
//   - One JSON parameter gives one plan for groups of every size, and LATERAL keeps that plan on the index.
//     The answers are joined in the second parameter, since large ones are slow to parse.
//   - Reading first keeps an answered intent from costing a write.
//   - set_config stands in a condition or a result only so that it runs. Its setting ends with the statement.
//   - A locked row is skipped. Only an insert that is not yet committed can hold the group up, for lock_timeout.
//   - The commit waits for the disk and for any synchronous standby, whatever the session says.
const swapStatement = `
WITH swaps AS (
    SELECT asked.*, found.*
    FROM json_to_recordset($1::text::json)
        AS asked (key text COLLATE "C", old bigint, resent boolean,
            new bigint, new_name text, new_state text, new_time text, new_record text, answer_start int, answer_length int)
    LEFT JOIN ` + foundEntry + ` ON true
),
written AS (
    INSERT INTO {journal} AS j (id, revision, name, state, first_used, record, answer)
    SELECT key, new, new_name, new_state, new_time::timestamptz, new_record, substring($2::bytea FROM answer_start FOR answer_length)
    FROM swaps
    WHERE CASE
        WHEN old = 0 AND id IS NULL THEN set_config('lock_timeout', '5ms', true) IS NOT NULL
        WHEN revision = old OR revision = new AND resent
            THEN (SELECT true FROM {journal} WHERE id = key AND revision = swaps.revision FOR UPDATE SKIP LOCKED)
    END
    ON CONFLICT (id) DO UPDATE
    SET (revision, name, state, first_used, record, answer) =
        (excluded.revision, excluded.name, excluded.state, excluded.first_used, excluded.record, excluded.answer)
    WHERE j.revision = (SELECT revision FROM swaps WHERE key = j.id)
    RETURNING id, CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END
)
` + openingRow + `
SELECT {entry} FROM swaps WHERE id IS NOT NULL
UNION ALL
SELECT id, 0, '', '', '0001-01-01T00:00:00Z', '', NULL FROM written`

// readStatement is for a group of Gets alone, so that they need no right to write.
const readStatement = `
WITH swaps AS (
    SELECT found.*
    FROM json_to_recordset($1::text::json) AS asked (key text COLLATE "C"), ` + foundEntry + `
)
` + openingRow + `
SELECT {entry} FROM swaps`

// askedSwap is a row of the statements' first parameter.
type askedSwap struct {
	ID  string `json:"key"`
	Old int64  `json:"old"`
	// Resent has an entry written again if an earlier attempt stored it. A commit that was cancelled
	// while it waited for a standby can be read, but is not yet durable.
	Resent       bool                  `json:"resent,omitempty"`
	Revision     int64                 `json:"new"`
	Name         string                `json:"new_name"`
	State        fileverity.EntryState `json:"new_state"`
	FirstUsed    string                `json:"new_time"`
	Record       string                `json:"new_record"`
	AnswerStart  int                   `json:"answer_start"`            // from 1
	AnswerLength int                   `json:"answer_length,omitempty"` // without it, the answer is NULL
}

// get goes through the queue, which bounds the connections and replaces a silent one.
func (*postgres) get(ctx context.Context, q *queue, id string) (fileverity.JournalEntry, error) {
	return q.swap(ctx, onlyRead, fileverity.JournalEntry{ID: id})
}

func (p *postgres) writeNext(q *queue) {
	conn, err := p.connect(context.Background()) // a group serves many callers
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
	p.write(q, conn, group)
}

func (p *postgres) write(q *queue, conn *connection, group []*swap) {
	asked := askedOf(group)
	statement, args := p.statementFor(asked, group)
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	resend := func() {
		p.dropIdle(conn.takenAt)
		q.resend(group)
	}
	watch := p.watch(group, resend, giveUp)

	var returned []fileverity.JournalEntry
	start := time.Now()
	err := p.attempt(ctx, conn, watch.limit(), func(ctx context.Context, conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, statement, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		answerBytes, err := scanOpeningRow(rows)
		if err != nil {
			return err
		}
		watch.restart(2 * answerBytes) // a driver may get them as hex
		returned, err = scanEntries(rows)
		return err
	})
	watch.stop()

	var found findings
	if err == nil {
		p.timed(time.Since(start), slices.ContainsFunc(returned, marksWrite), q.underWay())
		found = findingsOf(asked, group, returned)
	}
	switch {
	case watch.resent:
		q.finishLate(group, found)
	case err != nil:
		q.fail(group, err, retrySwapFor(err))
	default:
		q.finish(group, found)
	}
}

func scanOpeningRow(rows *sql.Rows) (answerBytes int64, err error) {
	if !rows.Next() {
		return 0, cmp.Or(rows.Err(), sql.ErrNoRows)
	}
	var unused []byte
	err = rows.Scan(&unused, &answerBytes, &unused, &unused, &unused, &unused, &unused)
	return answerBytes, err
}

func askedOf(group []*swap) []askedSwap {
	asked := make([]askedSwap, len(group))
	answerStart := 1
	for i, s := range group {
		e := s.entry
		asked[i] = askedSwap{
			ID: e.ID, Old: s.old, Resent: s.mayHaveLanded(),
			Revision: e.Revision, Name: e.Name, State: e.State, FirstUsed: formatTime(e.FirstUsed), Record: string(e.Record),
			AnswerStart: answerStart, AnswerLength: len(e.Answer),
		}
		answerStart += len(e.Answer)
	}
	return asked
}

func (p *postgres) statementFor(asked []askedSwap, group []*swap) (statement string, args []any) {
	answers := []byte{}
	onlyReads := true
	for _, s := range group {
		answers = append(answers, s.entry.Answer...)
		onlyReads = onlyReads && s.old == onlyRead
	}
	encoded, _ := json.Marshal(asked) // these types cannot fail
	if onlyReads {
		return p.readStatement, []any{string(encoded)}
	}
	return p.swapStatement, []any{string(encoded), answers}
}

func marksWrite(returned fileverity.JournalEntry) bool { return returned.Revision == 0 }

// findingsOf fills in the entries that were written, of which the statement returns only the ID.
func findingsOf(asked []askedSwap, group []*swap, returned []fileverity.JournalEntry) findings {
	found := make(findings, len(group))
	written := make(map[string]bool, len(group))
	for _, entry := range returned {
		if marksWrite(entry) {
			written[entry.ID] = true
		} else {
			found[entry.ID] = entry
		}
	}
	for i, s := range group {
		id := s.entry.ID
		switch before := found[id]; {
		case written[id]:
			found[id] = s.entry
		case asked[i].Resent && before.Revision == s.entry.Revision:
			delete(found, id) // an earlier attempt stored it, and a lock kept this one from making it durable
		default:
			found[id] = before
		}
	}
	return found
}
