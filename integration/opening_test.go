//go:build unix

package integration

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
	"github.com/fileverity/fileverity-go/sqljournal"
)

func valueOf[T any](t *testing.T, db *sql.DB, query string) (value T) {
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}

// hold runs a statement in a transaction that stays open until the test ends it.
func hold(t *testing.T, db *sql.DB, statement string) *sql.Tx {
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, errorOf(tx.ExecContext(t.Context(), statement)))
	return tx
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

const journalSchemas = "SELECT string_agg(schemaname, ' ' ORDER BY schemaname) FROM pg_tables WHERE tablename = 'fileverity_journal'"

func TestAJournalThatCannotBeReadIsNotCreatedAgain(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	c := crowd.New(t, journalIn(t, admin))
	c.Run("", 4, 20)
	execute(t, admin, `CREATE USER app; CREATE SCHEMA app AUTHORIZATION app;
		ALTER USER app SET search_path = "$user", missing, "odd, ""name", PUBLIC; ALTER USER app SET lock_timeout = 50`)
	app := connect(t, viaPgx, strings.Replace(postgres.URL, "test@", "app@", 1))

	assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), app)), "permission denied for table")
	execute(t, admin, "GRANT ALL ON ALL TABLES IN SCHEMA public TO app; REVOKE USAGE ON SCHEMA public FROM public")
	assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), app)), "permission denied for schema public")
	execute(t, admin, "GRANT USAGE ON SCHEMA public TO app")
	lock := hold(t, admin, "LOCK fileverity_journal_format")
	assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), app)), "lock timeout")
	require.NoError(t, lock.Rollback())
	assert.Equal(t, "public", valueOf[string](t, admin, journalSchemas))

	again := crowd.New(t, journalIn(t, app))
	execute(t, app, "CREATE TABLE app.fileverity_journal (LIKE public.fileverity_journal INCLUDING ALL)")
	again.Run("", 4, 20)
	assert.Empty(t, again.Server.Requests(), "an open journal keeps to its table")
}

func TestEachSchemaMayHaveAJournal(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	execute(t, admin, `CREATE SCHEMA one; CREATE SCHEMA "Hồ $1 ""{entry}"`)
	for _, path := range []string{"one", "%22H%E1%BB%93%20$1%20%22%22{entry}%22"} {
		c := crowd.New(t, journalIn(t, connect(t, viaPgx, postgres.URL+"&search_path="+path)))
		c.Run("", 2, 4)
		c.AssertPaidOnce(4)
	}
	assert.Equal(t, `Hồ $1 "{entry} one`, valueOf[string](t, admin, journalSchemas))
	for _, path := range []string{"missing", "%22%22"} {
		assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), connect(t, viaPgx, postgres.URL+"&search_path="+path))), "search_path names no schema")
	}
}

func TestAMissingFormatIsRestoredBesideTheJournal(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	crowd.New(t, journalIn(t, admin)).Run("", 1, 1)
	for _, damage := range []string{"CREATE SCHEMA app; DELETE FROM fileverity_journal_format", "DROP TABLE fileverity_journal_format"} {
		execute(t, admin, damage)
		c := crowd.New(t, journalIn(t, connect(t, viaPgx, postgres.URL+"&search_path=app,public")))
		c.Run("", 1, 1)
		c.AssertPaidOnce(0)
	}
}

func TestReplicasMayOpenAnEmptyDatabaseTogetherAtAnyIsolation(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	db := connect(t, viaPgx, newDatabase(t, postgres, postgres.Address, "default_transaction_isolation = 'repeatable read'"))
	crowd.New(t).Do(8, 8, func(ctx context.Context, _ int) error { return errorOf(sqljournal.Postgres(ctx, db)) })
}

func TestOpeningNamesTheSettingThatIsWrong(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	journalIn(t, connect(t, viaPgx, postgres.URL))
	standby := rig.Started(t, postgres.StartStandby)
	for driver, setting := range map[string]string{viaPgx: "default_query_exec_mode=exec", viaPgxpool: "default_query_exec_mode=exec", viaPq: "binary_parameters=yes"} {
		assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), connect(t, driver, standby.URL))), "target_session_attrs=read-write", driver)
		pooled := rig.PostgresURL(rig.Started(t, postgres.StartPgBouncer).Address)
		assert.ErrorContains(t, errorOf(sqljournal.Postgres(t.Context(), connect(t, driver, pooled))), setting, driver)
	}
}

func TestAnExhaustedPoolIsNamed(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		db.SetMaxOpenConns(1)
		c := crowd.New(t, journal)
		taken := hold(t, db, "SELECT 1")
		err := c.Call(within(t, 200*time.Millisecond), 0, "0")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "SetMaxOpenConns")
		assert.ErrorContains(t, errorOf(journal.Get(within(t, 200*time.Millisecond), "a")), "SetMaxOpenConns")
		require.NoError(t, taken.Rollback())
		c.Run("", 1, 1)
		assert.Len(t, c.Server.Charges(), 1)
	})
	db := connect(t, viaPgxpool, rig.Started(t, rig.StartPostgres).URL+"&pool_max_conns=1")
	c := crowd.New(t, journalIn(t, db))
	defer hold(t, db, "SELECT 1").Rollback() //nolint:errcheck // the server goes next
	assert.ErrorContains(t, c.Call(within(t, 200*time.Millisecond), 0, "0"), "pool_max_conns")
}

func TestAUserWhoMayOnlyReadCanLookEntriesUp(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	crowd.New(t, journalIn(t, admin)).Run("", 1, 1)
	execute(t, admin, "CREATE USER auditor; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor")
	journal := journalIn(t, connect(t, viaPgx, strings.Replace(postgres.URL, "test@", "auditor@", 1)))
	entry, err := journal.Get(t.Context(), idOf("0"))
	require.NoError(t, err)
	assert.NotEmpty(t, entry.Answer)
	assert.ErrorContains(t, crowd.New(t, journal).Call(t.Context(), 0, "1"), "permission denied")
}

func TestASearchPathIsReadAsPostgreSQLReadsIt(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	for item, schema := range map[string]string{"acme.eu": `"acme.eu"`, "2024": `"2024"`, "My-App": `"my-app"`, "%C3%89A": `"Éa"`} {
		execute(t, admin, "CREATE SCHEMA "+schema)
		crowd.New(t, journalIn(t, connect(t, viaPgx, postgres.URL+"&search_path="+item))).Run("", 1, 1)
		again := crowd.New(t, journalIn(t, connect(t, viaPgx, postgres.URL+"&search_path=public,"+item)))
		again.Run("", 1, 1)
		assert.Empty(t, again.Server.Requests(), item)
	}
}
