// Package sqljournal keeps a fileverity journal in PostgreSQL, for replicas, or in SQLite, which needs only a file.
// It imports no driver, and needs no settings on the *sql.DB:
//
//	db, err := sql.Open("sqlite", "journal.db") // with modernc.org/sqlite imported
//	journal, err := sqljournal.SQLite(ctx, db)
//	client, err := fileverity.NewClient(fileverity.WithJournal(journal))
//
// docs/journal-stores.md lists the drivers that are tested, and describes the table.
package sqljournal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/fileverity/fileverity-go"
)

const (
	pageSize = 500

	// giveUpAfter bounds the wait for a lock, a connection or a database that hangs.
	giveUpAfter = 30 * time.Second
)

var errNilDB = errors.New("sqljournal: db is nil: pass the result of sql.Open")

// Journal is a [fileverity.Journal] in the table fileverity_journal. It is safe for concurrent use, by many processes too.
type Journal struct {
	store store
	queue *queue
}

// statementFunc does its work on the connection that it is given.
type statementFunc func(context.Context, *sql.Conn) error

// store is what differs between the databases.
type store interface {
	writer
	// run repeats a statement until the database takes it. It may return while an attempt that it gave up still runs.
	run(ctx context.Context, statement statementFunc) error
	// change runs a statement that writes, and returns how many rows it changed.
	change(ctx context.Context, statement string, args ...any) (int64, error)
	// expand fills in {journal}, {format} and {entry}, and puts placeholders in the database's form.
	expand(query string) string
	get(ctx context.Context, q *queue, id string) (fileverity.JournalEntry, error)
}

// Get implements [fileverity.Journal].
func (j *Journal) Get(ctx context.Context, id string) (fileverity.JournalEntry, error) {
	return j.store.get(ctx, j.queue, id)
}

// Swap implements [fileverity.Journal]. Under load, swaps share a commit, and those that end a call go first.
// Those also go on after ctx has ended, since they store what was paid for or take back a doubt.
func (j *Journal) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	return j.queue.swap(ctx, old, entry)
}

// InDoubt implements [fileverity.Journal]. It reads a page at a time, and holds no connection while the loop's body runs.
func (j *Journal) InDoubt(ctx context.Context) iter.Seq2[fileverity.JournalEntry, error] {
	return func(yield func(fileverity.JournalEntry, error) bool) {
		after := ""
		for {
			page, err := j.doubtsAfter(ctx, after)
			if err != nil {
				yield(fileverity.JournalEntry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
				after = entry.ID
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

func (j *Journal) doubtsAfter(ctx context.Context, id string) ([]fileverity.JournalEntry, error) {
	query := j.store.expand("SELECT {entry} FROM {journal} WHERE state = 'in_doubt' AND id > $1 ORDER BY id LIMIT " + strconv.Itoa(pageSize))
	return resultOf(ctx, j.store, func(ctx context.Context, conn *sql.Conn) ([]fileverity.JournalEntry, error) {
		return queryEntries(ctx, conn, query, id)
	})
}

// Prune deletes the answered and open entries first used before that time, and returns how many. It keeps those
// in doubt or erased. The journal then knows nothing of the pruned intents: a call that names one again is billed again.
func (j *Journal) Prune(ctx context.Context, before time.Time) (pruned int64, err error) {
	// It walks the table in steps, so that no writer waits long for its lock.
	const endOfStep = "SELECT max(id) FROM (SELECT id FROM {journal} WHERE id > $1 ORDER BY id LIMIT 2000) AS step"
	const remove = "DELETE FROM {journal} WHERE id > $1 AND id <= $2 AND state IN ('answered', 'open') AND first_used < $3"
	after := ""
	for {
		last, err := queryValue[sql.NullString](ctx, j.store, endOfStep, after)
		if err != nil || !last.Valid {
			return pruned, err
		}
		deleted, err := j.store.change(ctx, j.store.expand(remove), after, last.String, formatTime(before))
		if err != nil {
			return pruned, err
		}
		pruned += deleted
		after = last.String
	}
}

// format is the version of the table. Users keep it, so every later release must read or migrate this one.
const format = 1

// open checks the tables' format. It creates only what it knows to be absent, since a second, empty journal
// would bill every intent again. Where the tables exist, the user needs no right to create any.
func open(ctx context.Context, s store, tablesExist bool, create func() error) (*Journal, error) {
	const readFormat = "SELECT coalesce(max(version), 0) FROM {format}"
	var version int
	var err error
	if tablesExist {
		version, err = queryValue[int](ctx, s, readFormat)
	}
	if err == nil && version == 0 {
		if err := create(); err != nil {
			return nil, fmt.Errorf("sqljournal: the journal's tables are missing, and cannot be created: %w", err)
		}
		version, err = queryValue[int](ctx, s, readFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("sqljournal: reading %s: %w", s.expand("{format}"), err)
	}
	if version != format {
		return nil, fmt.Errorf("sqljournal: the table fileverity_journal has format %d and this release knows format %d: use a newer release", version, format)
	}
	return &Journal{store: s, queue: newQueue(s)}, nil
}
