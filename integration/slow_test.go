//go:build unix

package integration

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// slowDown makes each write of an answer take that long. The sequence "attempts" counts them, cancelled ones too.
func slowDown(t *testing.T, db *sql.DB, each time.Duration) {
	execute(t, db, fmt.Sprintf(`CREATE SEQUENCE attempts;
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''attempts''), pg_sleep(%f); RETURN NEW; END';
		CREATE TRIGGER slow BEFORE UPDATE ON fileverity_journal FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION slow()`, each.Seconds()))
}

func TestASlowStatementIsNotTakenForASilentOne(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	setUps := []struct {
		driver string
		pool   int
	}{{viaPgx, 0}, {viaPgx, 1}, {viaPq, 0}, {viaPgxpool, 0}}
	var dbs []*sql.DB
	var journals []fileverity.Journal
	for _, setUp := range setUps {
		db := connect(t, setUp.driver, newDatabase(t, postgres, postgres.Address))
		db.SetMaxOpenConns(setUp.pool)
		journals = append(journals, journalIn(t, db))
		slowDown(t, db, 2500*time.Millisecond)
		dbs = append(dbs, db)
	}
	c := crowd.New(t, journals...)
	c.Run("", len(setUps), len(setUps))
	for i, db := range dbs {
		assert.Equal(t, "answered", valueOf[string](t, db, "SELECT state FROM fileverity_journal"), setUps[i])
		assert.Equal(t, 1, valueOf[int](t, db, "SELECT last_value FROM attempts"), setUps[i])
	}
}

func TestAnAnswerIsStoredAfterItsCallerHasLeft(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		require.NoError(t, errorOf(journal.Swap(t.Context(), 0, entryOf("paid", 1, fileverity.EntryInDoubt))))
		db.SetMaxOpenConns(1)
		taken := hold(t, db, "SELECT 1")
		require.ErrorIs(t, errorOf(journal.Swap(within(t, 200*time.Millisecond), 1, entryOf("paid", 2, fileverity.EntryAnswered))), context.DeadlineExceeded)
		require.NoError(t, taken.Rollback())
		assert.Eventually(t, func() bool {
			entry, _ := journal.Get(t.Context(), "paid")
			return entry.State == fileverity.EntryAnswered
		}, 10*time.Second, 10*time.Millisecond)
	})
}

func TestOnlyAnAnswerIsStoredOnceItsContextHasEnded(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		ended := within(t, 0)
		require.ErrorIs(t, errorOf(journal.Swap(ended, 0, entryOf("unsent", 1, fileverity.EntryInDoubt))), context.DeadlineExceeded)
		_, _ = journal.Swap(ended, 0, entryOf("paid", 1, fileverity.EntryAnswered))
		require.Eventually(t, func() bool {
			return valueOf[int](t, db, "SELECT count(*) FROM fileverity_journal WHERE id = 'paid'") == 1
		}, 15*time.Second, 20*time.Millisecond)
		assert.Zero(t, valueOf[int](t, db, "SELECT count(*) FROM fileverity_journal WHERE id = 'unsent'"))
	})
}

func TestARestartInMidWriteLeavesNoDoubtAboutWhatWasNotSent(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	db := connect(t, viaPgx, newDatabase(t, postgres, postgres.Address))
	c := crowd.New(t, journalIn(t, db))
	name := valueOf[string](t, db, "SELECT current_database()")
	// A commit that waits for a standby is on disk, and its caller has not heard of it.
	execute(t, admin, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	require.NoError(t, postgres.Crash())
	admin = connect(t, viaPgx, postgres.URL+"&synchronous_commit=local")

	called := make(chan error, 1)
	go func() { called <- c.Call(t.Context(), 0, "0") }()
	const waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	require.Eventually(t, func() bool { return valueOf[int](t, admin, waiting) > 0 }, time.Minute, 10*time.Millisecond)
	execute(t, admin, "ALTER DATABASE "+name+" ALLOW_CONNECTIONS false")
	execute(t, admin, "ALTER SYSTEM RESET synchronous_standby_names")
	require.NoError(t, postgres.Crash())
	time.Sleep(time.Second)
	execute(t, connect(t, viaPgx, postgres.URL), "ALTER DATABASE "+name+" ALLOW_CONNECTIONS true")

	assert.NoError(t, <-called)
	c.AssertPaidOnce(1)
}

func TestSQLiteDropsAFirstWriteWhoseCallerLeftWhileTheFileWasLocked(t *testing.T) {
	t.Parallel()
	for i, parameters := range []string{"", "?_pragma=busy_timeout(30000)"} {
		file := filepath.Join(t.TempDir(), strconv.Itoa(i))
		db, journal := mustOpen(t, "file:"+file+parameters)
		lock := hold(t, crowd.Open(t, "sqlite", "file:"+file+"?_txlock=immediate"), "SELECT 1")
		require.Error(t, errorOf(journal.Swap(within(t, 300*time.Millisecond), 0, entryOf("left", 1, fileverity.EntryInDoubt))))
		require.NoError(t, lock.Rollback())
		require.NoError(t, errorOf(journal.Swap(t.Context(), 0, entryOf("next", 1, fileverity.EntryInDoubt))))
		assert.Equal(t, "next", valueOf[string](t, db, "SELECT group_concat(id) FROM fileverity_journal"), parameters)
	}
}

// An attempt that was cancelled can be read before a standby has it. Only writing it again makes sure of it.
func TestAResentWriteIsNotDoneUntilItIsWrittenAgain(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	admin := connect(t, viaPgx, postgres.URL)
	relay := startRelay(t, postgres.Address, 0)
	journal := journalIn(t, connect(t, viaPgx, rig.PostgresURL(relay.Address)))
	require.NoError(t, errorOf(journal.Swap(t.Context(), 0, entryOf("a", 1, fileverity.EntryOpen))))
	lock := hold(t, admin, "SELECT FROM fileverity_journal FOR KEY SHARE") // it stops the journal, but not the UPDATE below
	awaitAttempts := func() {
		before := relay.Sends()
		require.Eventually(t, func() bool { return relay.Sends() > before+3 }, 10*time.Second, time.Millisecond)
	}

	swapped := make(chan error, 1)
	go func() { swapped <- errorOf(journal.Swap(t.Context(), 1, entryOf("a", 2, fileverity.EntryInDoubt))) }()
	awaitAttempts()
	execute(t, admin, "UPDATE fileverity_journal SET revision = 2")
	awaitAttempts()
	assert.Empty(t, swapped)
	require.NoError(t, lock.Rollback())
	assert.NoError(t, <-swapped)
}

// narrowLink passes connections on to a server at a megabyte a second, which they all share in both directions.
type narrowLink struct {
	mu      sync.Mutex
	freeAt  time.Time
	carried atomic.Int64
}

func (l *narrowLink) listen(t *testing.T, server string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				return
			}
			go l.carry(near, far)
			go l.carry(far, near)
		}
	}()
	return listener.Addr().String()
}

func (l *narrowLink) carry(from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		l.carried.Add(int64(n))
		time.Sleep(time.Until(l.reserve(n)))
		_, _ = to.Write(buffer[:n])
	}
}

// reserve returns when so many bytes will have passed.
func (l *narrowLink) reserve(bytes int) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.freeAt = time.Now().Add(max(time.Until(l.freeAt), 0) + time.Duration(bytes)*time.Microsecond)
	return l.freeAt
}

func TestLargeAnswersCrossANarrowLinkOnce(t *testing.T) {
	t.Parallel()
	const intents, size = 12, 250_000
	var link narrowLink
	url := rig.PostgresURL(link.listen(t, startRelay(t, rig.Started(t, rig.StartPostgres).Address, 3*time.Millisecond).Address))
	writer := crowd.New(t, journalIn(t, connect(t, viaPgx, url)))
	reader := crowd.New(t, journalIn(t, connect(t, viaPgx, url)))
	writer.Server.SetAnalysisResult(`{"findings":"` + strings.Repeat("x", size) + `"}`)
	writer.Server.SetStatuses("completed")
	for _, c := range []*crowd.Crowd{writer, reader} {
		before := link.carried.Load()
		c.Run("", intents, intents)
		assert.InEpsilon(t, intents*size, link.carried.Load()-before, 0.1)
	}
	writer.AssertPaidOnce(intents)
	reader.AssertPaidOnce(0)
}
