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
)

// TestMain turns the test binary into the real program, for the test that kills it.
func TestMain(m *testing.M) {
	if os.Getenv("RIVERQUEUE_TEST_RUN_MAIN") != "" {
		main()
		return
	}
	m.Run()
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
	db, srv := newDatabase(t), fileveritytest.NewServer()
	defer srv.Close()
	for i := range jobs {
		_, err := enqueue(t.Context(), db, "photo.jpg", fmt.Append(nil, "photo ", i))
		require.NoError(t, err)
	}
	startWorker := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-job-timeout", "10s", "work")
		cmd.Env = append(os.Environ(), "RIVERQUEUE_TEST_RUN_MAIN=1", "FILEVERITY_API_KEY="+fileveritytest.APIKey, "FILEVERITY_BASE_URL="+srv.URL)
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
	db := newDatabase(t)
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
		"a refusal is for a person":      {fileveritytest.Status(400), 1, cancel, 0, "needs_review", 0},
		"so is the last attempt's error": {lost, 25, cancel, 0, "needs_review", 1},
	} {
		t.Run(name, func(t *testing.T) {
			srv := fileveritytest.NewServer()
			defer srv.Close()
			id, err := enqueue(t.Context(), db, "photo.jpg", []byte("photo"))
			require.NoError(t, err)
			worker := &checkWorker{db: db, client: srv.Client(fileverity.WithRetrySchedule())}
			job := &river.Job[checkArgs]{JobRow: &rivertype.JobRow{Attempt: tc.attempt, MaxAttempts: 25}, Args: checkArgs{CheckID: id}}

			srv.Inject(tc.fault)
			require.Equal(t, tc.want, fmt.Sprintf("%T", worker.Work(t.Context(), job)))

			srv.Advance(tc.secondRunIn)
			execute(t, db, `UPDATE checks SET key_first_used = key_first_used - $2::interval WHERE id = $1`, id, tc.secondRunIn)
			_ = worker.Work(t.Context(), job)
			require.NoError(t, worker.Work(t.Context(), job), "a job enqueued again finds nothing to do")
			assert.Equal(t, tc.state, query[string](t, db, `SELECT state FROM checks WHERE id = $1`, id))
			assert.Len(t, srv.Charges(), tc.chargesInAll)
		})
	}
}
