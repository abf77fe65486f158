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

// The table stands for a real service's own, which would have a column for the analysis. Billing is the journal's matter.
const schema = `CREATE TABLE IF NOT EXISTS claims (
	claim_key           text PRIMARY KEY,
	analysis_id         text NOT NULL DEFAULT '',
	imported_sha256     text NOT NULL DEFAULT '',
	imported_first_used text NOT NULL DEFAULT ''
)`

type store struct {
	*sql.DB
	journal fileverity.Journal
}

type claim struct {
	analysisID string
	imported
}

// openStore uses PostgreSQL if it is given a URL, and otherwise a SQLite file in dir.
func openStore(ctx context.Context, dir, databaseURL string) (s store, err error) {
	driver, source, openJournal := "pgx", databaseURL, sqljournal.Postgres
	if databaseURL == "" {
		// The journal needs no setting. The timeout lets this program's own statements wait for it.
		path := (&url.URL{Path: filepath.ToSlash(filepath.Join(dir, "claims.db"))}).EscapedPath()
		driver, source, openJournal = "sqlite", "file:"+path+"?_pragma=busy_timeout(30000)", sqljournal.SQLite
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return s, err
		}
	}
	if s.DB, err = sql.Open(driver, source); err != nil {
		return s, err
	}
	s.SetMaxOpenConns(16)
	if s.journal, err = openJournal(ctx, s.DB); err != nil {
		return s, err
	}
	if _, err = s.ExecContext(ctx, schema); err != nil {
		_, err = s.ExecContext(ctx, schema) // another replica may have been creating it
	}
	if err != nil {
		return s, err
	}
	return s, s.importFolder(ctx, dir)
}

// claimKey is how release 0.1.0 knew a claim. It kept no ids, so its claims can be found no other way.
func claimKey(id string) string { return fileverity.DeriveIdempotencyKey(intentKind, id) }

// get returns the zero claim if there is none.
func (s store) get(ctx context.Context, id string) (c claim, err error) {
	err = s.QueryRowContext(ctx, "SELECT analysis_id, imported_sha256, imported_first_used FROM claims WHERE claim_key = $1", claimKey(id)).
		Scan(&c.analysisID, &c.sha256, &c.firstUsed)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return c, err
}

func (s store) setAnalysis(ctx context.Context, id, analysisID string) error {
	_, err := s.ExecContext(ctx, `INSERT INTO claims (claim_key, analysis_id) VALUES ($1, $2)
		ON CONFLICT (claim_key) DO UPDATE SET analysis_id = $2, imported_sha256 = '', imported_first_used = ''`, claimKey(id), analysisID)
	return err
}
