//go:build unix

package integration

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/internal/rig"
	"github.com/fileverity/fileverity-go/sqljournal"
)

var photo = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}

// openJournal takes a PostgreSQL URL or the path of a SQLite file, and sets nothing.
func openJournal(ctx context.Context, source string) (*sql.DB, *sqljournal.Journal, error) {
	driver, open := "sqlite", sqljournal.SQLite
	if strings.HasPrefix(source, "postgres:") {
		driver, open = "pgx", sqljournal.Postgres
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, nil, err
	}
	journal, err := open(ctx, db)
	if err != nil {
		_ = db.Close()
	}
	return db, journal, err
}

func mustOpen(t *testing.T, source string) (*sql.DB, *sqljournal.Journal) {
	db, journal, err := openJournal(t.Context(), source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db, journal
}

func onBothStores(t *testing.T, test func(t *testing.T, source string)) {
	t.Run("PostgreSQL", func(t *testing.T) { test(t, rig.Started(t, rig.StartPostgres).URL) })
	t.Run("SQLite", func(t *testing.T) { test(t, filepath.Join(t.TempDir(), "journal.db")) })
}

func newServer(t *testing.T) *fvt.Server {
	srv := fvt.NewServer()
	t.Cleanup(srv.Close)
	return srv
}

func errorOf[T any](_ T, err error) error { return err }

func execute(t *testing.T, db *sql.DB, statement string) {
	require.NoError(t, errorOf(db.ExecContext(t.Context(), statement)))
}

func TestTheStoresConform(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		assert.NoError(t, fvt.TestJournal(t.Context(), journal))
		db.SetMaxOpenConns(1)
		assert.NoError(t, fvt.TestJournal(t.Context(), journal), "on a single connection")
	})
}

func TestNamesAndAnswersComeBackExactly(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		const answer = `{"verdict":"a\u0000b",  "ai_fraction":0,"big":18446744073709551615}`
		db, journal := mustOpen(t, source)
		srv := newServer(t)
		srv.SetTextResult(answer)
		client := srv.Client(fileverity.WithJournal(journal), fileverity.WithRetrySchedule())
		name := []string{"hồ sơ 理赔 مطالبة", "\x00\xff'"}
		detect := func() (*fileverity.TextDetection, error) {
			return client.DetectText(t.Context(), fileverity.DetectTextParams{Text: "a private essay"}, fileverity.WithIntent(name...))
		}

		srv.Inject(fvt.DropAfter())
		require.Error(t, errorOf(detect()))
		var names [][]string
		for intent, err := range client.IntentsInDoubt(t.Context()) {
			require.NoError(t, err)
			names = append(names, intent.Name)
		}
		assert.Equal(t, [][]string{name}, names)

		require.NoError(t, errorOf(detect()))
		detection, err := detect()
		require.NoError(t, err)
		assert.Equal(t, answer, string(detection.Response.Body)) //nolint:testifylint // byte for byte
		assert.Len(t, srv.Requests(), 2)

		var row string
		require.NoError(t, db.QueryRowContext(t.Context(), "SELECT name || ' ' || state || ' ' || record FROM fileverity_journal").Scan(&row))
		assert.Contains(t, row, `["hồ sơ 理赔 مطالبة", "\x00\xff'"] answered`)
		assert.NotRegexp(t, "private|"+fvt.APIKey, row)
	})
}

func TestANewerTableIsRefusedByName(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		db, _ := mustOpen(t, source)
		execute(t, db, "UPDATE fileverity_journal_format SET version = 2")
		_, _, err := openJournal(t.Context(), source)
		assert.ErrorContains(t, err, "fileverity_journal has format 2")
	})
}

func TestPruningKeepsDoubtsErasuresAndYoungEntries(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		_, journal := mustOpen(t, source)
		srv := newServer(t)
		client := srv.Client(fileverity.WithJournal(journal), fileverity.WithRetrySchedule())
		create := func(name string) error {
			return errorOf(client.CreateAnalysis(t.Context(), photo, fileverity.WithIntent(name)))
		}
		srv.Inject(fvt.DropAfter())
		require.Error(t, create("in doubt"))
		require.NoError(t, create("old"))
		require.NoError(t, create("erased"))
		require.NoError(t, client.EraseIntent(t.Context(), "erased"))
		time.Sleep(5 * time.Millisecond)
		cutoff := time.Now().In(time.FixedZone("", -8*3600))
		require.NoError(t, create("young"))

		pruned, err := journal.Prune(t.Context(), cutoff)
		require.NoError(t, err)
		assert.EqualValues(t, 1, pruned)
		for name, want := range map[string]fileverity.EntryState{
			"in doubt": fileverity.EntryInDoubt, "old": "", "erased": fileverity.EntryErased, "young": fileverity.EntryAnswered,
		} {
			entry, err := journal.Get(t.Context(), idOf(name))
			require.NoError(t, err)
			assert.Equal(t, want, entry.State, name)
		}
	})
}

func TestAUserWhoMayNotCreateTablesUsesTheDocumentedOnes(t *testing.T) {
	url := rig.Started(t, rig.StartPostgres).URL
	admin, err := sql.Open("pgx", url)
	require.NoError(t, err)
	defer admin.Close()
	execute(t, admin, "CREATE USER app; REVOKE CREATE ON SCHEMA public FROM public")
	url = strings.Replace(url, "test@", "app@", 1)
	_, _, err = openJournal(t.Context(), url)
	require.ErrorContains(t, err, "permission denied")

	schema, err := os.ReadFile("../sqljournal/postgres.sql")
	require.NoError(t, err)
	execute(t, admin, string(schema)+"GRANT SELECT, INSERT, UPDATE ON fileverity_journal TO app; GRANT SELECT ON fileverity_journal_format TO app")
	_, journal := mustOpen(t, url)
	assert.NoError(t, fvt.TestJournal(t.Context(), journal))
}

func TestADoubtOutlivesACrashWhereCommitsAreAsynchronous(t *testing.T) {
	postgres := rig.Started(t, rig.StartPostgres)
	_, journal := mustOpen(t, postgres.URL+"&synchronous_commit=off")
	srv := newServer(t)
	srv.Inject(fvt.DropAfter())
	require.Error(t, errorOf(srv.Client(fileverity.WithJournal(journal), fileverity.WithRetrySchedule()).CreateAnalysis(t.Context(), photo, fileverity.WithIntent("a"))))
	require.NoError(t, postgres.Crash())

	_, journal = mustOpen(t, postgres.URL)
	entry, err := journal.Get(t.Context(), idOf("a"))
	require.NoError(t, err)
	assert.Equal(t, fileverity.EntryInDoubt, entry.State)
}

func TestAWriteThatSQLiteDropsIsAnError(t *testing.T) {
	db, journal := mustOpen(t, filepath.Join(t.TempDir(), "journal.db"))
	execute(t, db, "CREATE TRIGGER lose BEFORE INSERT ON fileverity_journal BEGIN SELECT RAISE(IGNORE); END")
	srv := newServer(t)
	_, err := srv.Client(fileverity.WithJournal(journal)).CreateAnalysis(t.Context(), photo, fileverity.WithIntent("a"))
	assert.ErrorContains(t, err, "dropped a write")
	assert.Empty(t, srv.Requests())
}
