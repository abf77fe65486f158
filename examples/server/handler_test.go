//go:build unix

package main

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// service is the test server and a database, on which any number of handlers can be started.
type service struct {
	*fileveritytest.Server
	t                *testing.T
	dir, databaseURL string
}

func onBothDatabases(t *testing.T, test func(*testing.T, service)) {
	t.Parallel()
	for _, name := range []string{"SQLite", "PostgreSQL"} {
		t.Run(name, func(t *testing.T) {
			s := service{Server: fileveritytest.NewServer(), t: t, dir: filepath.Join(t.TempDir(), "dữ liệu #1?")}
			t.Cleanup(s.Close)
			if name == "PostgreSQL" {
				s.databaseURL = rig.Started(t, rig.StartPostgres).URL
			}
			test(t, s)
		})
	}
}

func (s service) start() http.Handler {
	db, err := openStore(s.t.Context(), s.dir, s.databaseURL)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = db.Close() })
	return newHandler(s.Client(fileverity.WithJournal(db.journal), fileverity.WithRetrySchedule()), db)
}

func post(t *testing.T, handler http.Handler, claim, photo string) *httptest.ResponseRecorder {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreateFormFile("photo", "bumper.jpg")
	require.NoError(t, err)
	_, _ = part.Write([]byte(photo))
	require.NoError(t, form.Close())

	req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/claims/"+claim+"/photo", &body)
	req.Header.Set("Content-Type", form.FormDataContentType())
	resp := httptest.NewRecorder()
	handler.ServeHTTP(resp, req)
	return resp
}

func ask(t *testing.T, handler http.Handler, method, path string) *httptest.ResponseRecorder {
	resp := httptest.NewRecorder()
	handler.ServeHTTP(resp, httptest.NewRequestWithContext(t.Context(), method, path, nil))
	return resp
}

func TestAPhotoIsAcceptedAndItsResultServedLater(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s service) {
		s.SetAnalysisResult(`{"finding":"edited"}`)
		handler := s.start()
		assert.Equal(t, http.StatusNotFound, ask(t, handler, "GET", "/claims/42/photo").Code)
		assert.Equal(t, http.StatusBadRequest, post(t, handler, "42", "").Code)
		s.Inject(fileveritytest.Status(422).On("/analyses"))
		assert.Equal(t, http.StatusUnprocessableEntity, post(t, handler, "42", "a blur").Code)

		accepted := post(t, handler, "42", "a dent")
		require.Equal(t, http.StatusAccepted, accepted.Code, "a refused photo does not lock its claim")
		location := accepted.Header().Get("Location")
		assert.Contains(t, ask(t, handler, "GET", location).Body.String(), `"status":"processing"`)
		assert.Contains(t, ask(t, handler, "GET", location).Body.String(), `"finding":"edited"`)
		assert.Len(t, s.Charges(), 1)
	})
}

func TestAClaimIsBilledOnceAcrossALostResponseAndARestart(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s service) {
		s.Inject(fileveritytest.DropAfter().On("/analyses"))
		assert.Equal(t, http.StatusServiceUnavailable, post(t, s.start(), "42", "a dent").Code)

		restarted := s.start()
		assert.Equal(t, http.StatusAccepted, post(t, restarted, "42", "a dent").Code)
		s.Advance(48 * time.Hour)
		assert.Equal(t, http.StatusAccepted, post(t, restarted, "42", "a dent").Code)
		assert.Equal(t, http.StatusConflict, post(t, restarted, "42", "another photo").Code)
		assert.Len(t, s.Charges(), 1)

		assert.Equal(t, http.StatusAccepted, post(t, restarted, "43", "a dent").Code)
		assert.Len(t, s.Charges(), 2, "another claim is another intent")
	})
}

// withReleasedClaims copies a folder that release 0.1.0 wrote: claim 1 has its analysis, and claim 2 got no answer.
// Both were billed, age ago.
func (s service) withReleasedClaims(age time.Duration) {
	require.NoError(s.t, os.CopyFS(s.dir, os.DirFS("testdata/0.1.0")))
	for _, id := range []string{"1", "2"} {
		require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, claimKey(id)+".first-used"), []byte(time.Now().Add(-age).Format(time.RFC3339)), 0o600))
		upload := fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", []byte("a dent"))}
		_, err := s.Client().SubmitFile(s.t.Context(), fileverity.SubmitFileParams{Upload: upload, Model: "fvimg-2"}, fileverity.WithIdempotencyKey(claimKey(id)))
		require.NoError(s.t, err)
	}
	s.Advance(age)
}

func TestReleasedClaimsAreServedAndNotBilledAgain(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s service) {
		s.withReleasedClaims(time.Hour)
		for range 2 {
			handler := s.start()
			for i, id := range []string{"1", "2"} {
				assert.Equal(t, http.StatusConflict, post(t, handler, id, "another photo").Code)
				assert.Equal(t, http.StatusAccepted, post(t, handler, id, "a dent").Code)
				assert.Contains(t, ask(t, handler, "GET", "/claims/"+id+"/photo").Body.String(), s.Charges()[i].ID)
			}
			s.Advance(48 * time.Hour)
		}
		assert.Len(t, s.Charges(), 2)
	})
}

func TestAnOldDoubtWaitsForAPerson(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s service) {
		s.withReleasedClaims(48 * time.Hour)
		handler := s.start()
		assert.Equal(t, http.StatusConflict, post(t, handler, "2", "a dent").Code)
		assert.Contains(t, ask(t, handler, "GET", "/doubts").Body.String(), `"claim":"2"`)
		assert.Len(t, s.Charges(), 2)

		assert.Equal(t, http.StatusNoContent, ask(t, handler, "DELETE", "/doubts/2").Code)
		assert.Equal(t, http.StatusAccepted, post(t, s.start(), "2", "a dent").Code)
		assert.JSONEq(t, "[]", ask(t, handler, "GET", "/doubts").Body.String())
		assert.Len(t, s.Charges(), 3)
	})
}
