package main

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// setUp gives each test a server and a store of its own.
func setUp(t *testing.T) (*fileveritytest.Server, store) {
	t.Parallel()
	srv := fileveritytest.NewServer()
	t.Cleanup(srv.Close)
	return srv, store{t.TempDir()}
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

func get(t *testing.T, handler http.Handler, path string) *httptest.ResponseRecorder {
	resp := httptest.NewRecorder()
	handler.ServeHTTP(resp, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return resp
}

func TestAPhotoIsAcceptedAndItsResultServedLater(t *testing.T) {
	srv, db := setUp(t)
	srv.SetAnalysisResult(`{"finding":"edited"}`)
	handler := newHandler(srv.Client(), db)
	assert.Equal(t, http.StatusNotFound, get(t, handler, "/claims/42/photo").Code)
	assert.Equal(t, http.StatusBadRequest, post(t, handler, "42", "").Code)

	accepted := post(t, handler, "42", "a dent")
	require.Equal(t, http.StatusAccepted, accepted.Code)
	location := accepted.Header().Get("Location")
	assert.Contains(t, get(t, handler, location).Body.String(), `"status":"processing"`)
	assert.Contains(t, get(t, handler, location).Body.String(), `"finding":"edited"`)
	assert.Len(t, srv.Charges(), 1)
}

func TestAClaimIsBilledOnceAcrossALostResponseAndARestart(t *testing.T) {
	srv, db := setUp(t)
	srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	lost := post(t, newHandler(srv.Client(fileverity.WithRetrySchedule()), db), "42", "a dent")
	assert.Equal(t, http.StatusServiceUnavailable, lost.Code)

	restarted := newHandler(srv.Client(), db)
	assert.Equal(t, http.StatusAccepted, post(t, restarted, "42", "a dent").Code)
	srv.Advance(48 * time.Hour)
	assert.Equal(t, http.StatusAccepted, post(t, restarted, "42", "a dent").Code)
	assert.Equal(t, http.StatusConflict, post(t, restarted, "42", "another photo").Code)
	assert.Len(t, srv.Charges(), 1)

	assert.Equal(t, http.StatusAccepted, post(t, restarted, "43", "a dent").Code)
	assert.Len(t, srv.Charges(), 2, "another claim is another intent")
}

func TestAClaimOfUnknownFateIsNotSentAgainAfterADay(t *testing.T) {
	srv, db := setUp(t)
	_, err := db.setOnce(fileverity.DeriveIdempotencyKey("claim-photo", "42"), "first-used", time.Now().Add(-25*time.Hour).Format(time.RFC3339))
	require.NoError(t, err)
	assert.Equal(t, http.StatusConflict, post(t, newHandler(srv.Client(), db), "42", "a dent").Code)
	assert.Empty(t, srv.Requests())
}
