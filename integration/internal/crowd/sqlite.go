package crowd

import (
	"bytes"
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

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

	checkErasure(t, driver)

	for _, source := range []string{"", "file:", ":memory:", "file:a?mode=memory&cache=shared"} {
		_, err := sqljournal.SQLite(t.Context(), Open(t, driver, source))
		assert.ErrorContains(t, err, "name a file", "the source %q", source)
	}
	unnamed := Open(t, driver, "")
	unnamed.SetMaxOpenConns(1)
	_, err := sqljournal.SQLite(t.Context(), unnamed)
	assert.ErrorContains(t, err, "name a file", "on a single connection")
}

// checkErasure searches the closed file for the names and answers of erased intents.
func checkErasure(t *testing.T, driver string) {
	const intents, secret = 200, "a private matter "
	file := filepath.Join(t.TempDir(), "journal.db")
	db := Open(t, driver, file)
	journal, err := sqljournal.SQLite(t.Context(), db)
	require.NoError(t, err)
	c := New(t, journal)
	c.Server.SetAnalysisResult(`{"findings":"` + strings.Repeat(secret, 500) + `"}`)
	c.Run(secret, 8, intents)
	c.Do(8, intents, func(ctx context.Context, n int) error { return c.Clients[0].EraseIntent(ctx, secret+strconv.Itoa(n)) })
	require.Eventually(t, func() bool { return db.Stats().InUse == 0 }, time.Minute, time.Millisecond)
	require.NoError(t, db.Close())

	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, bytes.Count(content, []byte(fileverity.EntryErased)), intents)
	// It was there 100,000 times. SQLite may leave a fragment behind when it rearranges a page.
	assert.Less(t, bytes.Count(content, []byte(secret)), 1000)
}
