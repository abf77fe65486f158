package sqljournal

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/fileverity/fileverity-go"
)

//go:embed postgres.sql
var postgresSchema string

var errNilDB = errors.New("sqljournal: db is nil: pass the result of sql.Open")

// Postgres returns the journal in db's current schema, and creates its tables if they are missing.
// Any number of processes may do so at once. The journal writes on two of db's connections at most.
func Postgres(ctx context.Context, db *sql.DB) (*Journal, error) {
	if db == nil {
		return nil, errNilDB
	}
	j := &Journal{db: db, persist: func(_ context.Context, statement func() error) error { return statement() }}
	j.writer = writer{lanes: 2, writing: map[string]bool{}, write: func(ctx context.Context, group []*swap) error {
		return writePostgres(ctx, db, group)
	}}
	if err := j.prepare(ctx, func() error {
		// Statements sent together are one transaction. Without the lock, two that create a table at once collide.
		_, err := db.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('fileverity_journal'));"+postgresSchema)
		return err
	}); err != nil {
		return nil, err
	}
	return j, nil
}

// swapStatement does a group of swaps, and returns a row for each entry that it wrote or that has another revision.
// Reading first keeps an answered intent from costing a write, and the order keeps two groups from deadlocking.
const swapStatement = `
WITH asked (` + columns + `, old) AS (VALUES %s),
differing AS (
    SELECT j.* FROM asked, LATERAL (SELECT * FROM fileverity_journal WHERE id = asked.id LIMIT 1) AS j WHERE j.revision <> asked.old
),
written AS (
    INSERT INTO fileverity_journal AS j (` + columns + `)
    SELECT ` + columns + ` FROM asked
    WHERE id NOT IN (SELECT id FROM differing) AND (old = 0 OR (SELECT true FROM fileverity_journal WHERE id = asked.id))
    ORDER BY id
    ON CONFLICT (id) DO UPDATE
    SET (revision, name, state, first_used, record, answer) =
        (excluded.revision, excluded.name, excluded.state, excluded.first_used, excluded.record, excluded.answer)
    WHERE j.revision = (SELECT old FROM asked WHERE id = j.id)
    RETURNING id, revision, first_used,
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
)
SELECT id, revision, '', '', first_used, '', NULL::bytea FROM written
UNION ALL
SELECT ` + columns + ` FROM differing`

// swapStatements has the statement for each size of group.
var swapStatements = sync.OnceValue(func() (statements [maxGroup + 1]string) {
	var rows []string
	for size := 1; size <= maxGroup; size++ {
		var row []string
		for _, kind := range []string{`text COLLATE "C"`, "bigint", "text", "text", "text::timestamptz", "text", "bytea", "bigint"} {
			row = append(row, fmt.Sprintf("$%d::%s", 8*len(rows)+len(row)+1, kind))
		}
		rows = append(rows, "("+strings.Join(row, ", ")+")")
		statements[size] = fmt.Sprintf(swapStatement, strings.Join(rows, ", "))
	}
	return statements
})

func writePostgres(ctx context.Context, db *sql.DB, group []*swap) error {
	args := make([]any, 0, 8*len(group))
	for _, s := range group {
		args = append(append(args, valuesOf(s.entry)...), s.old)
	}
	entries, err := queryEntries(ctx, db, swapStatements()[len(group)], args...)
	for _, s := range group {
		switch i := slices.IndexFunc(entries, func(e fileverity.JournalEntry) bool { return e.ID == s.entry.ID }); {
		case err != nil:
			return err
		case i < 0: // it is gone, or another writer came first while the statement ran
			s.stored, err = get(ctx, db, s.entry.ID)
		case entries[i].Revision == s.entry.Revision:
			s.stored = s.entry
		default:
			s.stored = entries[i]
		}
	}
	return err
}
