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

	"github.com/fileverity/fileverity-go"
)

//go:embed sqlite.sql
var sqliteSchema string

// SQLite returns the journal in db's file, and creates its tables if they are missing. Any number of processes
// on one machine may share the file. It puts the file in WAL mode, which needs a local disk.
func SQLite(ctx context.Context, db *sql.DB) (*Journal, error) {
	if db == nil {
		return nil, errNilDB
	}
	s := sqlite{db}
	if err := s.useWAL(ctx); err != nil {
		return nil, fmt.Errorf("sqljournal: opening the database: %w", err)
	}
	tables, err := queryValue[int](ctx, s, "SELECT count(*) FROM sqlite_master WHERE name IN ('{journal}', '{format}')")
	if err != nil {
		return nil, fmt.Errorf("sqljournal: looking for the journal's tables: %w", err)
	}
	return open(ctx, s, tables == 2, func() error {
		_, err := s.change(ctx, sqliteSchema)
		return err
	})
}

type sqlite struct{ db *sql.DB }

// useWAL refuses a database that has no file, but for one in memory on a single connection, as tests have it.
func (s sqlite) useWAL(ctx context.Context) error {
	mode, err := queryValue[string](ctx, s, "PRAGMA journal_mode = WAL")
	if err != nil || mode == "memory" && s.db.Stats().MaxOpenConnections == 1 {
		return err
	}
	file, err := queryValue[string](ctx, s, "SELECT file FROM pragma_database_list WHERE name = 'main'")
	if err == nil && (file == "" || mode == "memory") {
		return errors.New("it is in memory or its file name is empty, so it would vanish with its connection: name a file, or use fileveritytest.NewJournal")
	}
	return err
}

// SQLite numbers $n by first appearance, and ?n by n.
var sqliteDialect = strings.NewReplacer("$", "?", "{journal}", "fileverity_journal", "{format}", "fileverity_journal_format",
	"{entry}", "id, revision, name, state, first_used, record, answer")

var (
	sqliteSelect = sqliteDialect.Replace("SELECT {entry} FROM {journal} WHERE id = $1")
	sqliteInsert = sqliteDialect.Replace("INSERT INTO {journal} ({entry}) SELECT $1, $2, $3, $4, $5, $6, $7 WHERE $8 = 0 ON CONFLICT DO NOTHING")
	sqliteUpdate = sqliteDialect.Replace("UPDATE {journal} SET (revision, name, state, first_used, record, answer) = ($2, $3, $4, $5, $6, $7) WHERE id = $1 AND revision = $8")
)

func (sqlite) expand(query string) string { return sqliteDialect.Replace(query) }
func (sqlite) lanes() int                 { return 1 }
func (s sqlite) whyNoConnection() error   { return whyNoConnection(s.db) }

func (s sqlite) connect(ctx context.Context) (conn *sql.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter)
	defer cancel()
	err = whileLocked(ctx, func() error { // a driver may run pragmas as it connects
		conn, err = s.db.Conn(ctx)
		return err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w: %w", err, s.whyNoConnection())
	}
	return conn, err
}

func (s sqlite) run(ctx context.Context, statement statementFunc) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return whileLocked(ctx, func() error { return statement(ctx, conn) })
}

func (s sqlite) change(ctx context.Context, statement string, args ...any) (int64, error) {
	return resultOf(ctx, s, func(ctx context.Context, conn *sql.Conn) (int64, error) {
		t := transaction{conn: conn}
		rows, err := t.exec(ctx, statement, args...)
		return rows, t.end(ctx, err)
	})
}

// whileLocked waits for other writers. SQLite's own busy timeout would have to be set on each connection,
// ignores the context, and sleeps for so long that a busy neighbour can starve it.
func whileLocked(ctx context.Context, statement func() error) error {
	start := time.Now()
	for {
		err := statement()
		if err == nil || !strings.Contains(err.Error(), "is locked") || time.Since(start) > giveUpAfter {
			return err
		}
		select {
		case <-time.After(rand.N(2 * time.Millisecond)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// get bypasses the queue, since in WAL mode a reader need not wait for a writer.
func (s sqlite) get(ctx context.Context, _ *queue, id string) (fileverity.JournalEntry, error) {
	return resultOf(ctx, s, func(ctx context.Context, conn *sql.Conn) (fileverity.JournalEntry, error) {
		return getSQLite(ctx, conn, id)
	})
}

func getSQLite(ctx context.Context, conn *sql.Conn, id string) (fileverity.JournalEntry, error) {
	entries, err := queryEntries(ctx, conn, sqliteSelect, id)
	if len(entries) == 0 {
		return fileverity.JournalEntry{}, err
	}
	return entries[0], err
}

func (s sqlite) writeNext(q *queue) {
	ctx := context.Background() // a group serves many callers
	conn, err := s.connect(ctx)
	if err != nil {
		q.failWaiting(err, 0)
		return
	}
	defer conn.Close()
	group := q.take()
	if len(group) == 0 {
		return
	}
	var found findings
	err = whileLocked(ctx, func() (err error) {
		t := transaction{conn: conn}
		found, err = t.swapAll(ctx, group)
		return t.end(ctx, err)
	})
	if err != nil {
		q.fail(group, err, 0)
		return
	}
	q.finish(group, found)
}

// A commit must outlive a power cut: some drivers lower synchronous, and on macOS only fullfsync reaches the disk.
// Without secure_delete, what was erased stays readable in the file's free space.
const beginSQLite = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; BEGIN IMMEDIATE"

// transaction takes the write lock at its first write. A *sql.Tx cannot ask for that lock as it begins.
type transaction struct {
	conn  *sql.Conn
	begun bool
}

func (t *transaction) swapAll(ctx context.Context, group []*swap) (findings, error) {
	found := make(findings, len(group))
	for _, s := range group {
		stored, err := t.swap(ctx, s)
		if err != nil {
			return nil, err
		}
		found[s.entry.ID] = stored
	}
	return found, nil
}

func (t *transaction) swap(ctx context.Context, s *swap) (fileverity.JournalEntry, error) {
	old, e := s.old, s.entry
	statement := sqliteUpdate
	if old == 0 { // reading first keeps an answered intent from taking the write lock
		stored, err := getSQLite(ctx, t.conn, e.ID)
		if err != nil || stored.Revision != 0 {
			return stored, err
		}
		statement = sqliteInsert
	}
	if err := t.begin(ctx); err != nil {
		return fileverity.JournalEntry{}, err
	}
	if s.isAbandoned() { // it may have waited long for the lock, and would now be a doubt about work that was never sent
		return getSQLite(ctx, t.conn, e.ID)
	}
	written, err := t.exec(ctx, statement, e.ID, e.Revision, e.Name, string(e.State), formatTime(e.FirstUsed), string(e.Record), e.Answer, old)
	if err != nil || written > 0 {
		return e, err
	}
	stored, err := getSQLite(ctx, t.conn, e.ID)
	if err == nil && stored.Revision == old {
		return stored, errors.New("the database dropped a write that it should have made: a trigger or the driver is at fault")
	}
	return stored, err
}

func (t *transaction) begin(ctx context.Context) error {
	if t.begun {
		return nil
	}
	t.begun = true
	_, err := t.conn.ExecContext(ctx, beginSQLite)
	return err
}

func (t *transaction) exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	if err := t.begin(ctx); err != nil {
		return 0, err
	}
	return rowsAffected(t.conn.ExecContext(ctx, statement, args...))
}

// end commits, unless the work ended in err.
func (t *transaction) end(ctx context.Context, err error) error {
	if err == nil && t.begun {
		_, err = t.conn.ExecContext(ctx, "COMMIT")
	}
	if err != nil && t.begun {
		_, _ = t.conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK") // SQLite may have done so already
	}
	return err
}
