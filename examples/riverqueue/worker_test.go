//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// TestMain turns the test binary into the real program, for the test that kills it.
func TestMain(m *testing.M) {
	if os.Getenv("RIVERQUEUE_TEST_RUN_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

const liveKey = "fv_live_acme"

// newService starts the test server, and points the environment at it.
func newService(t *testing.T) *fileveritytest.Server {
	srv := fileveritytest.NewServer()
	t.Cleanup(srv.Close)
	t.Setenv("FILEVERITY_BASE_URL", srv.URL)
	t.Setenv("FILEVERITY_API_KEY", liveKey)
	return srv
}

// emptyDatabase starts a server, and points the environment at it.
func emptyDatabase(t *testing.T) *pgxpool.Pool {
	t.Setenv("DATABASE_URL", rig.Started(t, rig.StartPostgres).URL)
	db, err := pgxpool.New(t.Context(), os.Getenv("DATABASE_URL"))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

func newDatabase(t *testing.T) (*pgxpool.Pool, checks) {
	db := emptyDatabase(t)
	for range 2 {
		require.NoError(t, cli(t, "migrate"))
	}
	table, err := openChecks(db, &river.Config{})
	require.NoError(t, err)
	return db, table
}

func cli(t *testing.T, args ...string) error { return run(t.Context(), args, time.Minute) }

func newWorker(t *testing.T, db *pgxpool.Pool, srv *fileveritytest.Server, apiKey string) *checkWorker {
	journal, err := openJournal(t.Context(), db)
	require.NoError(t, err)
	return &checkWorker{db: db, client: srv.Client(fileverity.WithAPIKey(apiKey), fileverity.WithJournal(journal), fileverity.WithRetrySchedule())}
}

func jobFor(id int64, attempt int) *river.Job[checkArgs] {
	return &river.Job[checkArgs]{JobRow: &rivertype.JobRow{Attempt: attempt, MaxAttempts: 25}, Args: checkArgs{CheckID: id}}
}

func execute(t *testing.T, db *pgxpool.Pool, sql string, args ...any) {
	_, err := db.Exec(context.WithoutCancel(t.Context()), sql, args...)
	require.NoError(t, err)
}

func query[T any](t *testing.T, db *pgxpool.Pool, sql string, args ...any) (value T) {
	assert.NoError(t, db.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

func TestAKilledWorkersJobsAreBilledOnce(t *testing.T) {
	const jobs, perWorker = 30, 10
	db, table := newDatabase(t)
	srv := newService(t)
	for i := range jobs {
		_, err := table.enqueue(t.Context(), "photo.jpg", fmt.Append(nil, "photo ", i))
		require.NoError(t, err)
	}
	startWorker := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-job-timeout", "10s", "work")
		cmd.Env = append(os.Environ(), "RIVERQUEUE_TEST_RUN_MAIN=1")
		cmd.Stderr = os.Stderr
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd
	}
	creates := func() []fileveritytest.Request {
		return slices.DeleteFunc(srv.Requests(), func(r fileveritytest.Request) bool { return r.Route != "/analyses" })
	}
	waitFor := func(condition func() bool) { require.Eventually(t, condition, 2*time.Minute, 10*time.Millisecond) }

	// The first worker dies while the service is running its analyses, so it never learns their ids.
	srv.Inject(slices.Repeat([]fileveritytest.Fault{fileveritytest.Slow(5 * time.Second).On("/analyses")}, perWorker)...)
	doomed := startWorker()
	waitFor(func() bool { return len(creates()) >= perWorker })
	startWorker()
	waitFor(func() bool { return len(creates()) > perWorker })
	require.NoError(t, doomed.Process.Kill())

	waitFor(func() bool {
		return query[int](t, db, `SELECT count(*) FROM river_job WHERE state = 'completed'`) == jobs
	})
	assert.Equal(t, jobs, query[int](t, db, `SELECT count(DISTINCT analysis_id) FROM checks WHERE result->>'status' = 'completed'`))
	assert.Len(t, srv.Charges(), jobs)
	assert.True(t, slices.ContainsFunc(creates(), func(r fileveritytest.Request) bool { return r.Replayed }), "the kill came mid-job")
}

func TestWhatEachFailureDoesToTheJobAndTheRecord(t *testing.T) {
	db, table := newDatabase(t)
	lost, noPoll := fileveritytest.DropAfter().On("/analyses"), fileveritytest.Status(503).On("/analyses/{id}")
	const snooze, cancel, retry = "*rivertype.JobSnoozeError", "*rivertype.JobCancelError", "*fileverity.Error"
	for name, tc := range map[string]struct {
		fault        fileveritytest.Fault
		attempt      int
		want         string
		secondRunIn  time.Duration
		state        string
		chargesInAll int
	}{
		"retry-after snoozes":            {fileveritytest.Status(503).RetryAfter("600"), 1, snooze, 0, "done", 1},
		"a lost answer retries":          {lost, 1, retry, time.Hour, "done", 1},
		"a lost answer, a week later":    {lost, 1, retry, 7 * 24 * time.Hour, "needs_review", 1},
		"a stored id, a week later":      {noPoll, 1, retry, 7 * 24 * time.Hour, "done", 1},
		"a week of 503s":                 {fileveritytest.Status(503).On("/analyses"), 1, retry, 7 * 24 * time.Hour, "done", 1},
		"a refused API key snoozes":      {fileveritytest.Status(401).On("/analyses/{id}"), 25, snooze, 0, "done", 1},
		"so does a lack of credit":       {fileveritytest.Status(402), 25, snooze, 0, "done", 1},
		"a refusal is for a person":      {fileveritytest.Status(400), 1, cancel, 0, "needs_review", 0},
		"so is the last attempt's error": {lost, 25, cancel, 0, "needs_review", 1},
	} {
		t.Run(name, func(t *testing.T) {
			srv := newService(t)
			id, err := table.enqueue(t.Context(), "photo.jpg", []byte("photo"))
			require.NoError(t, err)
			worker, job := newWorker(t, db, srv, liveKey), jobFor(id, tc.attempt)

			srv.Inject(tc.fault)
			require.Equal(t, tc.want, fmt.Sprintf("%T", worker.Work(t.Context(), job)))

			srv.Advance(tc.secondRunIn)
			then := fmt.Sprintf(`"first_used":%q`, time.Now().Add(-tc.secondRunIn).Format(time.RFC3339))
			execute(t, db, `UPDATE fileverity_journal SET record = regexp_replace(record, '"first_used":"[^"]*"', $1, 'g')`, then)
			_ = worker.Work(t.Context(), job)
			require.NoError(t, worker.Work(t.Context(), job), "a job enqueued again finds nothing to do")
			assert.Equal(t, tc.state, query[string](t, db, `SELECT state FROM checks WHERE id = $1`, id))
			assert.Len(t, srv.Charges(), tc.chargesInAll)

			if tc.state == "needs_review" {
				require.NoError(t, cli(t, "release", fmt.Sprint(id)))
				require.NoError(t, worker.Work(t.Context(), job))
				assert.Equal(t, "done", query[string](t, db, `SELECT state FROM checks WHERE id = $1`, id))
				assert.LessOrEqual(t, len(srv.Charges()), tc.chargesInAll+1)
			}
		})
	}
}

func TestTheLastAttemptIsNotSpentOnAShutdownOrTheDatabase(t *testing.T) {
	db, table := newDatabase(t)
	srv := newService(t)
	id, err := table.enqueue(t.Context(), "photo.jpg", []byte("photo"))
	require.NoError(t, err)
	worker, job := newWorker(t, db, srv, liveKey), jobFor(id, 25)

	ctx, shutDown := context.WithCancel(t.Context())
	stopping := *worker
	stopping.client, err = worker.client.With(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { shutDown() }))
	require.NoError(t, err)
	require.ErrorAs(t, stopping.Work(ctx, job), new(*rivertype.JobSnoozeError))

	execute(t, db, `ALTER TABLE checks ADD CONSTRAINT broken CHECK (state = 'pending')`)
	require.ErrorAs(t, worker.Work(t.Context(), job), new(*rivertype.JobSnoozeError))
	execute(t, db, `ALTER TABLE checks DROP CONSTRAINT broken`)
	require.NoError(t, worker.Work(t.Context(), job))
	assert.Equal(t, "done", query[string](t, db, `SELECT state FROM checks`))
	assert.Len(t, srv.Charges(), 1)
}

func TestASampleIsNoResult(t *testing.T) {
	db, table := newDatabase(t)
	srv := newService(t)
	id, err := table.enqueue(t.Context(), "photo.jpg", []byte("photo"))
	require.NoError(t, err)
	require.NoError(t, newWorker(t, db, srv, fileveritytest.APIKey).Work(t.Context(), jobFor(id, 1)))
	assert.True(t, query[bool](t, db, `SELECT state = 'sampled' AND result IS NULL AND analysis_id IS NULL AND sample IS NOT NULL FROM checks`))

	execute(t, db, `DELETE FROM river_job`)
	live := newWorker(t, db, srv, liveKey)
	for range 2 {
		require.NoError(t, table.queueOrphans(t.Context(), live.client))
	}
	assert.Equal(t, 1, query[int](t, db, `SELECT count(*) FROM river_job`))
	require.NoError(t, live.Work(t.Context(), jobFor(id, 1)))
	assert.Equal(t, srv.Charges()[1].ID, query[string](t, db, `SELECT result->>'id' FROM checks`))
}

func TestAResolvedCheckIsNotBilledAgain(t *testing.T) {
	db, table := newDatabase(t)
	srv := newService(t)
	id, err := table.enqueue(t.Context(), "photo.jpg", []byte("photo"))
	require.NoError(t, err)
	worker, job := newWorker(t, db, srv, liveKey), jobFor(id, 25)
	srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	require.ErrorAs(t, worker.Work(t.Context(), job), new(*rivertype.JobCancelError))
	srv.Advance(48 * time.Hour)

	paid := srv.Charges()[0].ID
	require.ErrorContains(t, cli(t, "resolve", fmt.Sprint(id), "mistyped"), "404")
	require.NoError(t, cli(t, "resolve", fmt.Sprint(id), paid))
	require.NoError(t, worker.Work(t.Context(), job))
	assert.Equal(t, paid, query[string](t, db, `SELECT result->>'id' FROM checks WHERE result->>'status' = 'completed'`))
	assert.Len(t, srv.Charges(), 1)
}

func TestAReleaseThatCannotHelpSaysSo(t *testing.T) {
	db, table := newDatabase(t)
	srv := newService(t)
	id, err := table.enqueue(t.Context(), "photo.jpg", []byte("photo"))
	require.NoError(t, err)
	require.ErrorContains(t, cli(t, "release", fmt.Sprint(id)), "no check with the id")

	srv.SetStatuses("queued", "failed")
	require.ErrorAs(t, newWorker(t, db, srv, liveKey).Work(t.Context(), jobFor(id, 1)), new(*rivertype.JobCancelError))
	require.ErrorContains(t, cli(t, "release", fmt.Sprint(id)), "enqueue the file")
	assert.Equal(t, "needs_review", query[string](t, db, `SELECT state FROM checks`))
	assert.Len(t, srv.Charges(), 1)
}
