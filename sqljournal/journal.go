// Package sqljournal keeps a fileverity journal in PostgreSQL, for replicas, or in SQLite, which needs only a file.
// It imports no driver, and needs no settings on the *sql.DB:
//
//	db, err := sql.Open("sqlite", "journal.db") // with modernc.org/sqlite imported
//	journal, err := sqljournal.SQLite(ctx, db)
//	client, err := fileverity.NewClient(fileverity.WithJournal(journal))
//
// docs/journal-stores.md describes the table.
package sqljournal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/fileverity/fileverity-go"
)

const (
	// format is the version of the table. Users keep it, so every later release must read or migrate this one.
	format = 1

	columns = "id, revision, name, state, first_used, record, answer"

	// timeLayout has a fixed width, so that SQLite can compare times as text.
	timeLayout = "2006-01-02T15:04:05.000Z"

	pageSize = 500
)

// Journal is a [fileverity.Journal] in the table fileverity_journal. It is safe for concurrent use, by many processes too.
type Journal struct {
	db      *sql.DB
	writer  writer
	persist func(ctx context.Context, statement func() error) error // runs a statement until the database takes it
}

// prepare creates the tables if they are missing. It reads first, so that a user who may not create tables needs no such right.
func (j *Journal) prepare(ctx context.Context, create func() error) error {
	var version int
	read := func() error {
		return j.db.QueryRowContext(ctx, "SELECT max(version) FROM fileverity_journal_format").Scan(&version)
	}
	if readErr := j.persist(ctx, read); readErr != nil {
		if err := j.persist(ctx, create); err != nil {
			return fmt.Errorf("sqljournal: the journal's tables can be neither read (%w) nor created (%w)", readErr, err)
		}
		if err := j.persist(ctx, read); err != nil {
			return fmt.Errorf("sqljournal: reading fileverity_journal_format: %w", err)
		}
	}
	if version != format {
		return fmt.Errorf("sqljournal: the table fileverity_journal has format %d and this release knows format %d: use a newer release", version, format)
	}
	return nil
}

// Get implements [fileverity.Journal].
func (j *Journal) Get(ctx context.Context, id string) (entry fileverity.JournalEntry, err error) {
	err = j.persist(ctx, func() error {
		entry, err = get(ctx, j.db, id)
		return err
	})
	return entry, err
}

// Swap implements [fileverity.Journal]. Swaps that come at the same time share one commit.
func (j *Journal) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	return j.writer.swap(ctx, old, entry)
}

// InDoubt implements [fileverity.Journal]. It reads a page at a time, and holds no connection while the loop's body runs.
func (j *Journal) InDoubt(ctx context.Context) iter.Seq2[fileverity.JournalEntry, error] {
	query := fmt.Sprintf("SELECT %s FROM fileverity_journal WHERE state = 'in_doubt' AND id > $1 ORDER BY id LIMIT %d", columns, pageSize)
	return func(yield func(fileverity.JournalEntry, error) bool) {
		var page []fileverity.JournalEntry
		for after := ""; ; after = page[pageSize-1].ID {
			if err := j.persist(ctx, func() (err error) {
				page, err = queryEntries(ctx, j.db, query, after)
				return err
			}); err != nil {
				yield(fileverity.JournalEntry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// Prune deletes the entries first used before that time, but for those in doubt, and returns how many.
// The journal then knows nothing of those intents: a call that names one again is billed again.
func (j *Journal) Prune(ctx context.Context, before time.Time) (pruned int64, err error) {
	// It walks the table in steps, so that no writer waits long for its lock.
	const nextStep = "SELECT max(id) FROM (SELECT id FROM fileverity_journal WHERE id > $1 ORDER BY id LIMIT 2000) AS step"
	const remove = "DELETE FROM fileverity_journal WHERE id > $1 AND id <= $2 AND state <> 'in_doubt' AND first_used < $3"
	for last := (sql.NullString{Valid: true}); err == nil && last.Valid; {
		after := last.String
		err = j.persist(ctx, func() error {
			if err := j.db.QueryRowContext(ctx, nextStep, after).Scan(&last); err != nil || !last.Valid {
				return err
			}
			result, err := j.db.ExecContext(ctx, remove, after, last.String, before.UTC().Format(timeLayout))
			if err != nil {
				return err
			}
			n, err := result.RowsAffected()
			pruned += n
			return err
		})
	}
	return pruned, err
}

// querier is a *sql.DB or a *sql.Conn.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func get(ctx context.Context, db querier, id string) (fileverity.JournalEntry, error) {
	entries, err := queryEntries(ctx, db, "SELECT "+columns+" FROM fileverity_journal WHERE id = $1", id)
	if len(entries) == 0 {
		return fileverity.JournalEntry{}, err
	}
	return entries[0], err
}

func queryEntries(ctx context.Context, db querier, query string, args ...any) (entries []fileverity.JournalEntry, err error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var e fileverity.JournalEntry
		var firstUsed string // database/sql gives PostgreSQL's time in RFC 3339 too
		if err := rows.Scan(&e.ID, &e.Revision, &e.Name, &e.State, &firstUsed, (*[]byte)(&e.Record), &e.Answer); err != nil {
			return nil, err
		}
		if e.FirstUsed, err = time.Parse(time.RFC3339, firstUsed); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, errors.Join(rows.Err(), rows.Close())
}

// valuesOf is in the order of columns.
func valuesOf(e fileverity.JournalEntry) []any {
	return []any{e.ID, e.Revision, e.Name, string(e.State), e.FirstUsed.UTC().Format(timeLayout), string(e.Record), e.Answer}
}
