//go:build unix

package integration

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
)

func idOf(name string) string { return "test:" + fileverity.DeriveIdempotencyKey(name) }

func entryOf(id string, revision int64, state fileverity.EntryState) fileverity.JournalEntry {
	return fileverity.JournalEntry{ID: id, Revision: revision, Name: `["a"]`, State: state, FirstUsed: time.UnixMilli(1).UTC(), Record: []byte("{}")}
}

// runThrough has trouble strike while 32 callers are at work. No call may fail, and none may stay in doubt.
func runThrough(c *crowd.Crowd, trouble func()) {
	const intents = 600
	c.Do(32, intents, func(ctx context.Context, n int) error {
		if n == intents/2 {
			trouble()
		}
		return c.Call(ctx, n, strconv.Itoa(n))
	})
	c.AssertPaidOnce(intents)
}

func TestAFailoverThatLeavesConnectionsSilent(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	for _, setUp := range []struct {
		driver, parameters string
		pool               int
	}{{viaPgx, "", 0}, {viaPgx, "", 8}, {viaPq, "", 0}, {viaPq, "", 8}, {viaPgxpool, "&pool_max_conns=60", 0}} {
		t.Run(fmt.Sprint(setUp.driver, " with a limit of ", setUp.pool), func(t *testing.T) {
			relay := startRelay(t, postgres.Address, 4*time.Millisecond)
			db := connect(t, setUp.driver, newDatabase(t, postgres, relay.Address)+setUp.parameters)
			db.SetMaxOpenConns(setUp.pool)
			runThrough(crowd.New(t, journalIn(t, db)), relay.Silence)
		})
	}
}

func TestAFailoverInTheMiddleOfAResult(t *testing.T) {
	t.Parallel()
	const size = 200_000
	postgres := rig.Started(t, rig.StartPostgres)
	for _, setUp := range []struct {
		driver string
		pool   int
	}{{viaPgx, 0}, {viaPgx, 1}, {viaPq, 1}} {
		t.Run(fmt.Sprint(setUp.driver, " with a limit of ", setUp.pool), func(t *testing.T) {
			relay := startRelay(t, postgres.Address, 0)
			db := connect(t, setUp.driver, newDatabase(t, postgres, relay.Address))
			db.SetMaxOpenConns(setUp.pool)
			c := crowd.New(t, journalIn(t, db))
			c.Server.SetAnalysisResult(`{"findings":"` + strings.Repeat("x", size) + `"}`)
			c.Server.SetStatuses("completed")
			c.Run("", 1, 1)

			opened, _ := relay.Connections()
			relay.SilenceAfter(size / 4)
			assert.NoError(t, c.Call(within(t, 20*time.Second), 0, "0"))
			relay.SilenceAfter(size / 4)
			assert.NoError(t, errorOf(c.Clients[0].LookupIntent(within(t, 20*time.Second), "0")))
			reopened, _ := relay.Connections()
			assert.GreaterOrEqual(t, reopened-opened, 2, "each silence cost a connection")
			c.AssertPaidOnce(1)
		})
	}
}

func TestALoneCallerGetsPastAPoolOfSilentConnections(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	for _, driver := range []string{viaPgx, viaPq} {
		relay := startRelay(t, postgres.Address, 0)
		db := connect(t, driver, newDatabase(t, postgres, relay.Address))
		db.SetMaxIdleConns(30)
		c := crowd.New(t, journalIn(t, db))
		c.Do(30, 30, func(ctx context.Context, _ int) error { return errorOf(db.ExecContext(ctx, "SELECT pg_sleep(1)")) })
		relay.Silence()
		c.Run("", 1, 1)
		relay.Silence()
		c.AssertPaidOnce(1)
	}
}

func TestAFailoverThatLeavesSessionsReadOnly(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	for _, driver := range postgresDrivers {
		db := connect(t, driver, newDatabase(t, postgres, postgres.Address))
		c := crowd.New(t, journalIn(t, db))
		c.Do(4, 4, func(ctx context.Context, _ int) error {
			return errorOf(db.ExecContext(ctx, "SELECT set_config('default_transaction_read_only', 'on', false), pg_sleep(0.2)"))
		})
		c.Run("", 8, 40)
		c.AssertPaidOnce(40)

		name := valueOf[string](t, db, "SELECT current_database()")
		execute(t, admin, "ALTER DATABASE "+name+" SET default_transaction_read_only = on")
		execute(t, admin, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '"+name+"'")
		assert.ErrorContains(t, c.Call(t.Context(), 0, "with no primary"), "target_session_attrs", driver)
	}
}

func TestAStallOrABrokenConnectionFailsNoCall(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	for _, driver := range []string{viaPgx, viaPq} {
		t.Run(driver+" stalls", func(t *testing.T) {
			relay := startRelay(t, postgres.Address, 2*time.Millisecond)
			c := crowd.New(t, journalIn(t, connect(t, driver, newDatabase(t, postgres, relay.Address))))
			runThrough(c, func() { relay.Stall(2500 * time.Millisecond) })
		})
		t.Run(driver+" is cut off", func(t *testing.T) {
			c := crowd.New(t, journalIn(t, connect(t, driver, newDatabase(t, postgres, startRelay(t, postgres.Address, 2*time.Millisecond).Address))))
			runThrough(c, func() {
				assert.NoError(t, errorOf(admin.ExecContext(t.Context(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'db%'")))
			})
		})
	}
}

func TestEveryDriverGoesOnAfterARestart(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	for _, driver := range postgresDrivers {
		c := crowd.New(t, journalIn(t, connect(t, driver, newDatabase(t, postgres, startRelay(t, postgres.Address, 4*time.Millisecond).Address))))
		c.Run("", 32, 200)
		require.NoError(t, postgres.Crash())
		c.Run("", 32, 400)
		c.AssertPaidOnce(400)
	}
}

func TestLockedRowsHoldUpOnlyTheirOwnIntents(t *testing.T) {
	t.Parallel()
	const locked = 40 // more than the journal has connections
	db, journal := mustOpen(t, rig.Started(t, rig.StartPostgres).URL)
	for i := range locked / 2 {
		require.NoError(t, errorOf(journal.Swap(t.Context(), 0, entryOf(fmt.Sprint("locked ", i), 1, fileverity.EntryOpen))))
	}
	lock := hold(t, db, `SELECT FROM fileverity_journal FOR UPDATE;
		INSERT INTO fileverity_journal SELECT name, state, first_used, 'new ' || id, revision, record FROM fileverity_journal`)

	var blocked sync.WaitGroup
	for i := range locked / 2 {
		for prefix, old := range map[string]int64{"locked ": 1, "new locked ": 0} {
			blocked.Go(func() {
				stored, err := journal.Swap(t.Context(), old, entryOf(fmt.Sprint(prefix, i), 2, fileverity.EntryAnswered))
				assert.NoError(t, err)
				assert.EqualValues(t, 2, stored.Revision)
			})
		}
	}
	c := crowd.New(t, journal)
	c.Run("", 32, 300)
	c.AssertPaidOnce(300)
	require.NoError(t, lock.Rollback())
	blocked.Wait()

	defer hold(t, db, "SELECT FROM fileverity_journal FOR UPDATE").Rollback() //nolint:errcheck // the server goes next
	assert.ErrorContains(t, errorOf(journal.Swap(within(t, time.Second), 2, entryOf("locked 0", 3, fileverity.EntryOpen))), "holds a lock")
}

func TestANameThatTheDatabaseRefusesFailsAlone(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	execute(t, connect(t, viaPgx, postgres.URL), "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
	c := crowd.New(t, journalIn(t, connect(t, viaPq, strings.Replace(postgres.URL, "/postgres?", "/latin?", 1))))
	c.Do(200, 400, func(ctx context.Context, n int) error {
		if n%20 > 0 {
			return c.Call(ctx, n, fmt.Sprint("é", n))
		}
		assert.ErrorContains(t, c.Call(ctx, n, fmt.Sprint("理赔", n)), "LATIN1")
		return nil
	})
	c.AssertPaidOnce(380)
}

func TestNothingIsSentBeforeASynchronousStandbyHasTheDoubt(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	c := crowd.New(t, journalIn(t, connect(t, viaPgx, postgres.URL+"&synchronous_commit=local")), journalIn(t, connect(t, viaPq, postgres.URL)))
	execute(t, admin, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	require.NoError(t, postgres.Crash())
	c.Do(2, 2, func(_ context.Context, n int) error {
		// That is time for the journal to cancel its first attempt, whose write can then be read.
		assert.ErrorIs(t, c.Call(within(t, 3*time.Second), n, strconv.Itoa(n)), context.DeadlineExceeded)
		return nil
	})
	assert.Empty(t, c.Server.Requests())
}

func TestAServerWithFewConnectionsLeftFailsNoCall(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	execute(t, admin, "CREATE USER app; GRANT CREATE ON SCHEMA public TO app")
	url := strings.Replace(rig.PostgresURL(startRelay(t, postgres.Address, 4*time.Millisecond).Address), "test@", "app@", 1)
	journal := journalIn(t, connect(t, viaPgx, url))
	execute(t, admin, "ALTER USER app CONNECTION LIMIT 3")
	runThrough(crowd.New(t, journal), func() {})
}

func TestASwapThatHasWaitedOutlastsABrokenConnection(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	journal := journalIn(t, connect(t, viaPq, postgres.URL+"&application_name=journal"))
	require.NoError(t, errorOf(journal.Swap(t.Context(), 0, entryOf("a", 1, fileverity.EntryOpen))))
	lock := hold(t, admin, "SELECT FROM fileverity_journal FOR UPDATE")
	swapped := make(chan error, 1)
	go func() { swapped <- errorOf(journal.Swap(t.Context(), 1, entryOf("a", 2, fileverity.EntryInDoubt))) }()
	time.Sleep(2500 * time.Millisecond)
	execute(t, admin, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'journal'")
	require.NoError(t, lock.Rollback())
	assert.NoError(t, <-swapped)
}
