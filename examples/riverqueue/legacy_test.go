//go:build unix

package main

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// testdata has dumps of what the released programs stored. 0.1.0 finished one check, was killed while it waited for one
// and after two lost answers, and left one queued. 0.2.0 migrated that, lost one of those answers again, and did likewise.

// withRelease restores a dump, and bills its checks in the same order, all age ago.
func withRelease(t *testing.T, release string, age time.Duration) (*pgxpool.Pool, *fileveritytest.Server) {
	db, srv := emptyDatabase(t), newService(t)
	dump, err := os.ReadFile("testdata/" + release + ".sql")
	require.NoError(t, err)
	timestamp := regexp.MustCompile(`\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00)`)
	execute(t, db, timestamp.ReplaceAllString(string(dump), time.Now().Add(-age).UTC().Format(time.RFC3339)))

	rows, _ := db.Query(t.Context(), `SELECT file_name, idempotency_key FROM checks WHERE file_name NOT LIKE '%queued' ORDER BY id`)
	var name, key string
	_, err = pgx.ForEachRow(rows, []any{&name, &key}, func() error {
		if strings.HasPrefix(name, "new-") {
			key = fileverity.DeriveIdempotencyKey("river-check", key)
		}
		client := srv.Client(fileverity.WithAPIKey(liveKey))
		_, err := client.SubmitFile(t.Context(), paramsFor(name, []byte("photo of "+name)), fileverity.WithIdempotencyKey(key))
		return err
	})
	require.NoError(t, err)
	srv.Advance(age)
	return db, srv
}

// workUntilIdle runs a worker until no check is pending, and returns each check's name and state.
func workUntilIdle(t *testing.T, db *pgxpool.Pool) string {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- run(ctx, []string{"work"}, time.Minute) }()
	require.Eventually(t, func() bool {
		return len(stopped) > 0 || query[bool](t, db, `SELECT count(*) = 0 FROM checks WHERE state = 'pending'`)
	}, 2*time.Minute, 10*time.Millisecond)
	stop()
	require.NoError(t, <-stopped)
	return query[string](t, db, `SELECT string_agg(file_name || ':' || state, ' ' ORDER BY id) FROM checks`)
}

func TestEarlierChecksAreNotBilledAgain(t *testing.T) {
	const ofFirst = "finished:done waiting:done lost:done lost-twice:done queued:done"
	const ofFirstLate = "finished:done waiting:done lost:needs_review lost-twice:needs_review queued:done"
	for _, tc := range []struct {
		release string
		age     time.Duration
		want    string
		charges int
	}{
		{"0.1.0", time.Hour, ofFirst, 5},
		{"0.1.0", 48 * time.Hour, ofFirstLate, 5},
		{"0.2.0", time.Hour, ofFirst + " new-finished:done new-waiting:done new-lost:done new-queued:done", 9},
		{"0.2.0", 48 * time.Hour, ofFirstLate + " new-finished:done new-waiting:done new-lost:needs_review new-queued:done", 9},
	} {
		t.Run(tc.release+" after "+tc.age.String(), func(t *testing.T) {
			db, srv := withRelease(t, tc.release, tc.age)
			require.NoError(t, cli(t, "migrate"))
			assert.Equal(t, tc.want, workUntilIdle(t, db))
			assert.Len(t, srv.Charges(), tc.charges)
			assert.Equal(t, srv.Charges()[1].ID, query[string](t, db, `SELECT result->>'id' FROM checks WHERE file_name = 'waiting'`))
		})
	}
}

func TestEarlierDoubtsAreResolvedOrReleased(t *testing.T) {
	db, srv := withRelease(t, "0.1.0", 48*time.Hour)
	execute(t, db, `UPDATE checks SET state = 'needs_review' WHERE file_name LIKE 'lost%'`)
	require.NoError(t, cli(t, "migrate"))
	require.NoError(t, cli(t, "resolve", "3", srv.Charges()[2].ID))
	require.NoError(t, cli(t, "release", "4"))

	assert.Equal(t, "finished:done waiting:done lost:done lost-twice:done queued:done", workUntilIdle(t, db))
	assert.Len(t, srv.Charges(), 6, "the four earlier ones, the queued one and the released one")
}
