package crowd

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// Open opens a database for as long as the test runs.
func Open(t *testing.T, driver, source string) *sql.DB {
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// CheckSQLite is what each SQLite driver must pass.
func CheckSQLite(t *testing.T, driver string) {
	journalIn := func(db *sql.DB) fileverity.Journal {
		journal, err := sqljournal.SQLite(t.Context(), db)
		require.NoError(t, err)
		return journal
	}
	file := filepath.Join(t.TempDir(), "journal.db")
	Check(t, func() fileverity.Journal { return journalIn(Open(t, driver, file)) })

	single := Open(t, driver, file)
	single.SetMaxOpenConns(1)
	New(t, journalIn(single)).Run("on a single connection", 4, 20)
	for pragma, want := range map[string]int{"synchronous": 2, "fullfsync": 1} {
		var got int
		require.NoError(t, single.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got))
		assert.Equal(t, want, got, pragma)
	}

	for _, source := range []string{"", "file:", ":memory:", "file:a?mode=memory&cache=shared"} {
		_, err := sqljournal.SQLite(t.Context(), Open(t, driver, source))
		assert.ErrorContains(t, err, "name a file", "the source %q", source)
	}
	unnamed := Open(t, driver, "")
	unnamed.SetMaxOpenConns(1)
	_, err := sqljournal.SQLite(t.Context(), unnamed)
	assert.ErrorContains(t, err, "name a file", "on a single connection")
}
