//go:build unix

package main

import (
	"bytes"
	"context"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/internal/rig"
)

const (
	liveKey       = "fv_live_acme" // the test server takes any key of this form
	operatorToken = "s3cret"
)

// world is the test server and a database, on which any number of replicas can be started.
type world struct {
	*fileveritytest.Server
	t                *testing.T
	dir, databaseURL string
}

func newWorld(t *testing.T) world {
	w := world{Server: fileveritytest.NewServer(), t: t, dir: filepath.Join(t.TempDir(), "dữ liệu #1?")}
	t.Cleanup(w.Close)
	w.SetAnalysisResult(`{"finding":"edited"}`)
	return w
}

func onBothDatabases(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { test(t, newWorld(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		w := newWorld(t)
		w.databaseURL = rig.Started(t, rig.StartPostgres).URL
		test(t, w)
	})
}

type replica struct {
	t       *testing.T
	handler http.Handler
	db      store
	stop    context.CancelFunc
}

func (w world) start(opts ...fileverity.Option) replica {
	ctx, stop := context.WithCancel(w.t.Context())
	db, err := openStore(ctx, w.dir, w.databaseURL)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = db.Close() })
	client, err := w.Client(fileverity.WithAPIKey(liveKey), fileverity.WithJournal(db.journal), fileverity.WithRetrySchedule()).With(opts...)
	require.NoError(w.t, err)
	handler, err := start(ctx, client, db, operatorToken)
	require.NoError(w.t, err)
	return replica{t: w.t, handler: handler, db: db, stop: stop}
}

// holds looks for text in every byte of the folder, and in every row of the database.
func (w world) holds(r replica, text string) bool {
	var all strings.Builder
	paths, _ := os.ReadDir(w.dir) // with PostgreSQL there may be no folder
	for _, path := range paths {
		content, err := os.ReadFile(filepath.Join(w.dir, path.Name()))
		require.NoError(w.t, err)
		all.Write(content)
	}
	if w.databaseURL != "" {
		const dump = `SELECT database_to_xml(false, false, '')::text || coalesce(string_agg(encode(answer, 'escape'), ''), '') FROM fileverity_journal`
		var rows string
		require.NoError(w.t, r.db.QueryRowContext(w.t.Context(), dump).Scan(&rows))
		all.WriteString(rows)
	}
	return strings.Contains(all.String(), text)
}

func (r replica) serve(req *http.Request) *httptest.ResponseRecorder {
	resp := httptest.NewRecorder()
	r.handler.ServeHTTP(resp, req)
	return resp
}

// post returns the status with which the photo is answered.
func (r replica) post(claim, photo string) int {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("photo", "bumper.jpg")
	require.NoError(r.t, err)
	_, _ = part.Write([]byte(photo))
	require.NoError(r.t, form.Close())

	req := httptest.NewRequestWithContext(r.t.Context(), http.MethodPost, "/claims/"+claim+"/photo", &body)
	req.Header.Set("Content-Type", form.FormDataContentType())
	return r.serve(req).Code
}

func (r replica) get(claim string) *httptest.ResponseRecorder {
	return r.serve(httptest.NewRequestWithContext(r.t.Context(), http.MethodGet, "/claims/"+claim+"/photo", nil))
}

func (r replica) operate(method, path, body string) *httptest.ResponseRecorder {
	req := httptest.NewRequestWithContext(r.t.Context(), method, path, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+operatorToken)
	return r.serve(req)
}

func (r replica) waitUntilCollected() {
	require.Eventually(r.t, func() bool {
		ids, err := r.db.unfinished(r.t.Context())
		return err == nil && len(ids) == 0
	}, time.Minute, 5*time.Millisecond)
}

func TestFindingsOutliveARestartAndTheVendor(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w world) {
		const claim = "h%E1%BB%93%20s%C6%A1%2F%00%FF" // any bytes are an id
		w.SetStatuses("processing")
		first := w.start()
		assert.Equal(t, http.StatusNotFound, first.get(claim).Code)
		require.Equal(t, http.StatusAccepted, first.post(claim, "a dent"))
		assert.Contains(t, first.get(claim).Body.String(), `"status":"processing"`)
		first.stop()

		w.SetStatus(w.Charges()[0].ID, "completed")
		second := w.start()
		second.waitUntilCollected()
		w.Close()
		assert.Contains(t, second.get(claim).Body.String(), `"finding":"edited"`)
		assert.Equal(t, http.StatusAccepted, second.post(claim, "a dent"))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestARefusedPhotoDoesNotLockItsClaim(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	server := w.start()
	assert.Equal(t, http.StatusBadRequest, server.post("42", ""))
	w.Inject(fileveritytest.Status(422).On("/analyses"))
	assert.Equal(t, http.StatusUnprocessableEntity, server.post("42", "a blur"))
	assert.Equal(t, http.StatusNotFound, server.get("42").Code)
	assert.Equal(t, http.StatusAccepted, server.post("42", "a dent"))
	assert.Len(t, w.Charges(), 1)
}

func TestAClaimIsBilledOnceAcrossALostResponseAndARestart(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w world) {
		w.Inject(fileveritytest.DropAfter().On("/analyses"))
		assert.Equal(t, http.StatusServiceUnavailable, w.start().post("42", "a dent"))

		restarted := w.start()
		assert.Equal(t, http.StatusAccepted, restarted.post("42", "a dent"))
		w.Advance(48 * time.Hour)
		assert.Equal(t, http.StatusAccepted, restarted.post("42", "a dent"))
		assert.Equal(t, http.StatusConflict, restarted.post("42", "another photo"))
		assert.Len(t, w.Charges(), 1)

		assert.Equal(t, http.StatusAccepted, restarted.post("43", "a dent"))
		assert.Len(t, w.Charges(), 2, "another claim is another intent")
	})
}
