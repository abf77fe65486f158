package sqljournal

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

//go:embed sqlite.sql
var sqliteSchema string

// SQLite returns the journal in db's file, and creates its tables if they are missing. Any number of processes
// on one machine may share the file. It puts the file in WAL mode, which needs a local disk.
func SQLite(ctx context.Context, db *sql.DB) (*Journal, error) {
	if db == nil {
		return nil, errNilDB
	}
	j := &Journal{db: db, persist: whileLocked}
	j.writer = writer{lanes: 1, writing: map[string]bool{}, write: func(ctx context.Context, group []*swap) error {
		return whileLocked(ctx, func() error { return writeSQLite(ctx, db, group) })
	}}

	var mode string
	if err := whileLocked(ctx, func() error { return db.QueryRowContext(ctx, "PRAGMA journal_mode = WAL").Scan(&mode) }); err != nil {
		return nil, fmt.Errorf("sqljournal: opening the database: %w", err)
	}
	if mode == "memory" && db.Stats().MaxOpenConnections != 1 {
		return nil, errors.New("sqljournal: a database in memory is another one on each connection: name a file, or use fileveritytest.NewJournal")
	}
	if err := j.prepare(ctx, func() error {
		return inTransaction(ctx, db, func(t *transaction) error {
			_, err := t.exec(sqliteSchema)
			return err
		})
	}); err != nil {
		return nil, err
	}
	return j, nil
}

// whileLocked waits for other writers. SQLite's own busy timeout would have to be set on each connection,
// ignores the context, and sleeps for so long that a busy neighbour can starve it.
func whileLocked(ctx context.Context, statement func() error) error {
	for giveUp := time.Now().Add(groupTimeout); ; {
		err := statement()
		if err == nil || !strings.Contains(err.Error(), "is locked") || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(rand.N(2 * time.Millisecond)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func writeSQLite(ctx context.Context, db *sql.DB, group []*swap) error {
	const insert = "INSERT INTO fileverity_journal (" + columns + ") SELECT $1, $2, $3, $4, $5, $6, $7 WHERE $8 = 0 ON CONFLICT DO NOTHING"
	const update = "UPDATE fileverity_journal SET (revision, name, state, first_used, record, answer) = ($2, $3, $4, $5, $6, $7) WHERE id = $1 AND revision = $8"
	return inTransaction(ctx, db, func(t *transaction) (err error) {
		for _, s := range group {
			statement := update
			if s.old == 0 { // reading first keeps an answered intent from taking the write lock
				if s.stored, err = get(ctx, t.conn, s.entry.ID); err != nil {
					return err
				}
				if statement = insert; s.stored.Revision != 0 {
					continue
				}
			}
			written, err := t.exec(statement, append(valuesOf(s.entry), s.old)...)
			if s.stored = s.entry; err == nil && written == 0 {
				s.stored, err = get(ctx, t.conn, s.entry.ID)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// transaction takes the write lock at its first write. A *sql.Tx cannot ask for that lock as it begins.
type transaction struct {
	ctx   context.Context
	conn  *sql.Conn
	begun bool
}

func inTransaction(ctx context.Context, db *sql.DB, work func(*transaction) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	t := &transaction{ctx: ctx, conn: conn}
	if err = work(t); err == nil && t.begun {
		_, err = conn.ExecContext(ctx, "COMMIT")
	}
	if err != nil && t.begun {
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK") // SQLite may have done so already
	}
	return err
}

func (t *transaction) exec(statement string, args ...any) (rows int64, err error) {
	if !t.begun {
		t.begun = true
		// Some drivers lower synchronous by default, and a commit would then not outlive a power cut.
		if _, err := t.conn.ExecContext(t.ctx, "PRAGMA synchronous = FULL; BEGIN IMMEDIATE"); err != nil {
			return 0, err
		}
	}
	result, err := t.conn.ExecContext(t.ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
