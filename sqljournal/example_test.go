package sqljournal_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// This module has no driver, so this is only compiled. integration/ runs the same calls on both databases.
func ExampleSQLite() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", "journal.db") // import _ "modernc.org/sqlite"
	if err != nil {
		log.Fatal(err)
	}
	journal, err := sqljournal.SQLite(ctx, db) // or sqljournal.Postgres, for replicas
	if err != nil {
		log.Fatal(err)
	}
	if _, err := fileverity.NewClient(fileverity.WithJournal(journal)); err != nil {
		log.Fatal(err)
	}
}
