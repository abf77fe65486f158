//go:build unix

package integration

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// distantJournal is 20 ms away, on a *sql.DB with no settings.
func distantJournal(t *testing.T) (*rig.Relay, *sqljournal.Journal) {
	relay := startRelay(t, rig.Started(t, rig.StartPostgres).Address, 20*time.Millisecond)
	return relay, journalIn(t, connect(t, viaPgx, rig.PostgresURL(relay.Address)))
}

func TestTenThousandIntentsAtOnceLeaveNoDoubt(t *testing.T) {
	const intents = 10_000
	_, journal := distantJournal(t)
	c := crowd.New(t, journal)
	c.Run("", intents, intents)
	c.AssertPaidOnce(intents)
}

// createOnce makes one call, and runs meanwhile between the answer's arrival and the write that records it.
func createOnce(t *testing.T, journal fileverity.Journal, meanwhile func(), faults ...fvt.Fault) error {
	srv := newServer(t)
	srv.Inject(faults...)
	client := srv.Client(fileverity.WithJournal(journal), fileverity.WithAttemptTimeout(time.Minute),
		fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { meanwhile() }))
	params := fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}
	return errorOf(client.CreateAnalysis(t.Context(), params, fileverity.WithIntent("once")))
}

var rowOfOnce = fmt.Sprintf(" FROM fileverity_journal WHERE id = '%s'", idOf("once"))

func TestTheEndOfACallGoesBeforeNewWork(t *testing.T) {
	const backlog = 1000
	for state, faults := range map[string][]fvt.Fault{"answered": nil, "open": {fvt.Status(400)}} {
		db, journal := mustOpen(t, rig.Started(t, rig.StartPostgres).URL)
		db.SetMaxOpenConns(1)
		// These are the first two writes of submissions. The second one finds its row there already.
		submit := func(old int64, state fileverity.EntryState) {
			crowd.New(t).Do(backlog, backlog, func(ctx context.Context, n int) error {
				return errorOf(journal.Swap(ctx, old, entryOf(strconv.Itoa(n), old+1, state)))
			})
		}
		submit(0, fileverity.EntryOpen)

		var submitting sync.WaitGroup
		_ = createOnce(t, journal, func() {
			taken := hold(t, db, "SELECT 1")
			submitting.Go(func() { submit(1, fileverity.EntryInDoubt) })
			time.Sleep(300 * time.Millisecond)
			time.AfterFunc(time.Second, func() { _ = taken.Rollback() })
		}, faults...)
		submitting.Wait()

		assert.Equal(t, state, valueOf[string](t, db, "SELECT state"+rowOfOnce))
		writtenEarlier := "SELECT count(*) FROM fileverity_journal WHERE age(xmin) > (SELECT age(xmin)" + rowOfOnce + ")"
		assert.Less(t, valueOf[int](t, db, writtenEarlier), backlog/2, state)
	}
}

func TestADoubtIsTakenBackAfterItsCallHasReturned(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		db.SetMaxOpenConns(1)
		var taken *sql.Tx
		err := createOnce(t, journal, func() { taken = hold(t, db, "SELECT 1") }, fvt.Status(400))
		require.ErrorIs(t, err, fileverity.Code("bad_request"))

		require.NoError(t, taken.Rollback())
		assert.Eventually(t, func() bool { return valueOf[string](t, db, "SELECT state"+rowOfOnce) == "open" }, 15*time.Second, 20*time.Millisecond)
	})
}

func TestThreeHundredCallersShareOneIntent(t *testing.T) {
	const callers = 300
	_, journal := distantJournal(t)
	for _, clients := range []int{1, callers} {
		c := crowd.New(t, slices.Repeat([]fileverity.Journal{journal}, clients)...)
		c.Do(callers, callers, func(ctx context.Context, n int) error { return c.Call(ctx, n, fmt.Sprint(clients, " clients")) })
		c.AssertPaidOnce(1)
	}
}

func TestSwapsOfOneEntryShareARoundTrip(t *testing.T) {
	const callers = 300
	relay, journal := distantJournal(t)
	before := relay.Sends()
	winners := make([]int64, callers)
	crowd.New(t).Do(callers, callers, func(ctx context.Context, n int) error {
		stored, err := journal.Swap(ctx, 0, entryOf("one", int64(n+1), fileverity.EntryInDoubt))
		winners[n] = stored.Revision
		return err
	})
	assert.Len(t, slices.Compact(winners), 1)
	assert.Less(t, relay.Sends()-before, callers/4)
}

func TestALoneCallerCostsTwoRoundTripsOrOne(t *testing.T) {
	relay := startRelay(t, rig.Started(t, rig.StartPostgres).Address, 0)
	c := crowd.New(t, journalIn(t, connect(t, viaPq, rig.PostgresURL(relay.Address)+"&binary_parameters=yes"))) // it neither pings nor prepares
	for _, want := range []int{2, 1} {
		before := relay.Sends()
		c.Run("", 1, 50)
		assert.InDelta(t, want, float64(relay.Sends()-before)/50, 0.2)
	}
}

func TestTheJournalKeepsFewConnectionsAndGivesThemBack(t *testing.T) {
	relay := startRelay(t, rig.Started(t, rig.StartPostgres).Address, 20*time.Millisecond)
	db := connect(t, viaPgx, rig.PostgresURL(relay.Address))
	journal := journalIn(t, db)
	c := crowd.New(t, journal)
	c.Run("", 40, 800)
	c.Do(500, 500, func(ctx context.Context, n int) error { return errorOf(journal.Get(ctx, idOf(strconv.Itoa(n)))) })
	opened, peak := relay.Connections()
	assert.LessOrEqual(t, peak, 100/4+2, "a quarter of max_connections, and the pool's idle ones")
	assert.Less(t, opened, 75)
	assert.Eventually(t, func() bool { return db.Stats().InUse == 0 }, 10*time.Second, 10*time.Millisecond)
}

func TestTheApplicationGetsItsTurnOnASmallPool(t *testing.T) {
	relay := startRelay(t, rig.Started(t, rig.StartPostgres).Address, 4*time.Millisecond)
	db := connect(t, viaPgxpool, rig.PostgresURL(relay.Address)+"&pool_max_conns=2")
	c := crowd.New(t, journalIn(t, db))
	busy, stop := context.WithCancel(t.Context())
	c.Do(33, 33, func(ctx context.Context, n int) (err error) {
		if n == 0 {
			defer stop()
			time.Sleep(500 * time.Millisecond)
			return errorOf(db.ExecContext(ctx, "SELECT 1"))
		}
		for i := 0; busy.Err() == nil && err == nil; i++ {
			err = c.Call(ctx, n, fmt.Sprint(n, " ", i))
		}
		return err
	})
}

func TestAFirstWriteThatLandsLateLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	const intents = 100
	postgres := rig.Started(t, rig.StartPostgres)
	// In these modes a statement is one message, so the stall delivers it after its caller has left.
	for driver, parameters := range map[string]string{viaPgx: "&default_query_exec_mode=exec", viaPq: "&binary_parameters=yes"} {
		relay := startRelay(t, postgres.Address, 2*time.Millisecond)
		db := connect(t, driver, newDatabase(t, postgres, relay.Address)+parameters)
		c := crowd.New(t, journalIn(t, db))
		c.Run("before ", 32, intents)
		relay.Stall(3 * time.Second)
		c.Do(intents, intents, func(_ context.Context, n int) error {
			assert.ErrorIs(t, c.Call(within(t, 200*time.Millisecond), n, strconv.Itoa(n)), context.DeadlineExceeded)
			return nil
		})
		assert.Eventually(t, func() bool {
			return valueOf[int](t, db, "SELECT count(*) FROM fileverity_journal WHERE state = 'open'") == intents
		}, 15*time.Second, 100*time.Millisecond, driver)
		c.AssertPaidOnce(intents)
	}
}

func TestASQLiteFileThatIsLockedForSecondsLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "journal.db")
	_, journal := mustOpen(t, file)
	neighbour := crowd.Open(t, "sqlite", "file:"+file+"?_pragma=busy_timeout(30000)&_txlock=immediate")
	c := crowd.New(t, journal)
	runThrough(c, func() {
		lock := hold(t, neighbour, "SELECT 1")
		time.AfterFunc(3*time.Second, func() { _ = lock.Rollback() })
		assert.ErrorIs(t, c.Call(within(t, 100*time.Millisecond), 0, "left early"), context.DeadlineExceeded)
	})
}
