//go:build unix

package main

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// The released programs wrote testdata. 0.1.0 finished one claim, and was killed with three billed and unanswered.
// Then 0.2.0 imported that folder, settled one of them, lost the answer to another again, and took two claims of its own.
var (
	claimsOf = map[string][]string{
		"0.1.0": {"finished", "lost", "settled", "lost-twice"},
		"0.2.0": {"finished", "lost", "settled", "lost-twice", "new-finished", "new-lost"},
	}
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
)

// withRelease restores what a release had stored, and bills its claims in the same order, all age ago.
func (w world) withRelease(release string, age time.Duration) []string {
	then := []byte(time.Now().Add(-age).UTC().Format(time.RFC3339))
	read := func(path string) []byte {
		content, err := os.ReadFile(path)
		require.NoError(w.t, err)
		return timestamp.ReplaceAll(content, then)
	}
	require.NoError(w.t, os.MkdirAll(w.dir, 0o700))
	paths, _ := filepath.Glob("testdata/0.1.0/*")
	for _, path := range paths {
		require.NoError(w.t, os.WriteFile(filepath.Join(w.dir, filepath.Base(path)), read(path), 0o600))
	}
	if release == "0.2.0" {
		file := filepath.Join(w.t.TempDir(), "claims.db")
		db, err := sql.Open("sqlite", file)
		require.NoError(w.t, err)
		// Rows that are written twice leave copies in the file's free space, as they did in that release.
		const churn = "CREATE TABLE copies AS SELECT a.* FROM fileverity_journal a, claims, claims b; DROP TABLE copies"
		_, err = db.ExecContext(w.t.Context(), string(read("testdata/0.2.0.sql"))+churn)
		require.NoError(w.t, err)
		require.NoError(w.t, db.Close())
		require.NoError(w.t, os.Rename(file, filepath.Join(w.dir, "claims.db")))
	}

	for _, id := range claimsOf[release] {
		params := fileverity.SubmitFileParams{Model: "fvimg-2"}
		params.Upload.Source = fileverity.FromBytes("bumper.jpg", []byte("photo of "+id))
		key := fileverity.WithIdempotencyKey(fileverity.DeriveIdempotencyKey("claim-photo", id))
		_, err := w.Client(fileverity.WithAPIKey(liveKey)).SubmitFile(w.t.Context(), params, key)
		require.NoError(w.t, err)
	}
	w.Advance(age)
	return claimsOf[release]
}

// onEarlierData has 0.2.0 on SQLite alone, since its fixture is a dump of that.
func onEarlierData(t *testing.T, age time.Duration, test func(t *testing.T, w world, ids []string)) {
	t.Parallel()
	t.Run("0.1.0", func(t *testing.T) {
		onBothDatabases(t, func(t *testing.T, w world) { test(t, w, w.withRelease("0.1.0", age)) })
	})
	t.Run("0.2.0", func(t *testing.T) {
		w := newWorld(t)
		test(t, w, w.withRelease("0.2.0", age))
	})
}

func TestEarlierClaimsAreServedAndNotBilledAgain(t *testing.T) {
	onEarlierData(t, time.Hour, func(t *testing.T, w world, ids []string) {
		for range 2 {
			server := w.start()
			assert.Contains(t, server.get("finished").Body.String(), w.Charges()[0].ID, "it needs no photo")
			for i, id := range ids {
				assert.Equal(t, http.StatusConflict, server.post(id, "another photo"), id)
				assert.Equal(t, http.StatusAccepted, server.post(id, "photo of "+id), id)
				server.waitUntilCollected()
				assert.Contains(t, server.get(id).Body.String(), `"finding":"edited","id":"`+w.Charges()[i].ID)
			}
			w.Close() // the journal has it all now
		}
		assert.Len(t, w.Charges(), len(ids))
	})
}

func TestEarlierDoubtsWaitForAPerson(t *testing.T) {
	onEarlierData(t, 48*time.Hour, func(t *testing.T, w world, ids []string) {
		server := w.start()
		assert.Equal(t, http.StatusAccepted, server.post("finished", "photo of finished"))
		assert.Equal(t, http.StatusConflict, server.post("lost-twice", "photo of lost-twice"))
		assert.Contains(t, server.operate("GET", "/doubts", "").Body.String(), `"claim":"lost-twice"`)

		paid := w.Charges()[1].ID
		assert.Equal(t, http.StatusNoContent, server.operate("PUT", "/doubts/lost", fmt.Sprintf(`{"id":%q}`, paid)).Code)
		assert.Equal(t, http.StatusConflict, server.post("lost", "another photo"))
		assert.Equal(t, http.StatusAccepted, server.post("lost", "photo of lost"))
		assert.Contains(t, server.get("lost").Body.String(), paid)
		assert.Len(t, w.Charges(), len(ids))

		assert.Equal(t, http.StatusNoContent, server.operate("DELETE", "/doubts/lost-twice", "").Code)
		for range 2 {
			assert.Equal(t, http.StatusAccepted, w.start().post("lost-twice", "another photo"))
		}
		assert.Len(t, w.Charges(), len(ids)+1)
	})
}

func TestAnErasureReachesEarlierCopiesAndOutlivesAnImport(t *testing.T) {
	onEarlierData(t, time.Hour, func(t *testing.T, w world, ids []string) {
		assertGone := func(server replica) {
			for i, id := range ids {
				for _, secret := range []string{`"` + id + `"`, w.Charges()[i].ID, fmt.Sprintf("%x", sha256.Sum256([]byte("photo of "+id)))} {
					assert.False(t, w.holds(server, secret), secret)
				}
				assert.Equal(t, http.StatusGone, server.post(id, "photo of "+id))
				assert.Equal(t, http.StatusGone, server.get(id).Code)
			}
		}
		server := w.start()
		for _, id := range ids {
			require.Equal(t, http.StatusNoContent, server.operate("DELETE", "/claims/"+id, "").Code)
		}
		assertGone(server)

		w.Advance(48 * time.Hour)
		require.NoError(t, os.CopyFS(w.dir, os.DirFS("testdata/0.1.0")), "the folder comes back from a backup")
		assertGone(w.start())
		assert.Len(t, w.Charges(), len(ids))
	})
}

func TestAnErasureUnderATestKeyDoesNotOpenALiveClaim(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	ids := w.withRelease("0.1.0", 48*time.Hour)
	trial := w.start(fileverity.WithAPIKey(fileveritytest.APIKey))
	require.Equal(t, http.StatusNoContent, trial.operate("DELETE", "/claims/finished", "").Code)
	assert.Equal(t, http.StatusGone, w.start().post("finished", "photo of finished"))
	assert.Len(t, w.Charges(), len(ids))
}

func TestARowOfTheLastReleaseCountsOnlyInItsOwnMode(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	ids := w.withRelease("0.2.0", 48*time.Hour)
	server, paid := w.start(), w.Charges()[5].ID
	_, err := server.db.ExecContext(t.Context(), "INSERT INTO claims VALUES ($1, $2, '', '')", claimKey("new-lost"), paid)
	require.NoError(t, err, "the row was written, though the journal's answer was not")
	assert.Contains(t, server.get("new-lost").Body.String(), paid)
	assert.Equal(t, http.StatusAccepted, server.post("new-lost", "photo of new-lost"))
	assert.Len(t, w.Charges(), len(ids))

	trial := w.start(fileverity.WithAPIKey(fileveritytest.APIKey))
	assert.Equal(t, http.StatusNotFound, trial.get("new-finished").Code)
}
