package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// store holds the journal, and a list of the claims whose findings the journal does not have yet.
type store struct {
	*sql.DB
	journal  fileverity.Journal
	dir      string
	isSQLite bool
}

// openStore uses PostgreSQL if it is given a URL, and otherwise a SQLite file in dir.
func openStore(ctx context.Context, dir, databaseURL string) (s store, err error) {
	s = store{dir: dir, isSQLite: databaseURL == ""}
	driver, source, openJournal := "pgx", databaseURL, sqljournal.Postgres
	if s.isSQLite {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return s, err
		}
		// The timeout lets this program's own statements wait for the journal's. secure_delete overwrites what is erased.
		const settings = "?_pragma=busy_timeout(30000)&_pragma=secure_delete(on)"
		file := url.URL{Path: filepath.ToSlash(filepath.Join(dir, "claims.db"))}
		driver, source, openJournal = "sqlite", "file:"+file.EscapedPath()+settings, sqljournal.SQLite
	}
	if s.DB, err = sql.Open(driver, source); err != nil {
		return s, err
	}
	s.SetMaxOpenConns(16)
	if s.journal, err = openJournal(ctx, s.DB); err != nil {
		return s, err
	}
	return s, s.createTable(ctx, "unfinished_claims (id bytea PRIMARY KEY)") // an id from a URL may hold any bytes
}

func (s store) createTable(ctx context.Context, definition string) error {
	statement := "CREATE TABLE IF NOT EXISTS " + definition
	_, err := s.ExecContext(ctx, statement)
	if err != nil {
		_, err = s.ExecContext(ctx, statement) // another replica may have been creating it
	}
	return err
}

func (s store) addUnfinished(ctx context.Context, id string) error {
	_, err := s.ExecContext(ctx, "INSERT INTO unfinished_claims VALUES ($1) ON CONFLICT DO NOTHING", []byte(id))
	return err
}

func (s store) removeUnfinished(ctx context.Context, id string) error {
	_, err := s.ExecContext(ctx, "DELETE FROM unfinished_claims WHERE id = $1", []byte(id))
	return err
}

func (s store) unfinished(ctx context.Context) (ids []string, _ error) {
	rows, err := s.QueryContext(ctx, "SELECT id FROM unfinished_claims")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// dropOldPages empties SQLite's write-ahead log, which still holds what was erased.
// PostgreSQL keeps old rows on disk until it has vacuumed them and used their space again.
func (s store) dropOldPages(ctx context.Context) error {
	if !s.isSQLite {
		return nil
	}
	var isBusy bool
	err := s.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&isBusy, new(int), new(int))
	if isBusy {
		return errors.New("the database is busy, so its log may still hold the claim: erase it again")
	}
	return err
}
