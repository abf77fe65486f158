//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// withOldDoubt bills claim 42, loses the answer, and lets two days pass.
func (w world) withOldDoubt() replica {
	server := w.start()
	w.Inject(fileveritytest.DropAfter().On("/analyses"))
	require.Equal(w.t, http.StatusServiceUnavailable, server.post("42", "a dent"))
	require.Equal(w.t, http.StatusBadRequest, server.operate("DELETE", "/doubts/42", "").Code, "a live key needs no release")

	w.Advance(48 * time.Hour)
	const backdate = `UPDATE fileverity_journal SET record = replace(record, '"first_used":"20', '"first_used":"19')`
	_, err := server.db.ExecContext(w.t.Context(), backdate)
	require.NoError(w.t, err)
	require.Equal(w.t, http.StatusConflict, server.post("42", "a dent"))
	require.Contains(w.t, server.operate("GET", "/doubts", "").Body.String(), `"claim":"42"`)
	return server
}

func TestAResolvedDoubtIsNotBilledAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	server := w.withOldDoubt()
	found := fmt.Sprintf(`{"id":%q}`, w.Charges()[0].ID)
	assert.Equal(t, http.StatusBadRequest, server.operate("PUT", "/doubts/42", "no JSON").Code)
	assert.Equal(t, http.StatusBadRequest, server.operate("PUT", "/doubts/42", `{"id":"mistyped"}`).Code)
	assert.Equal(t, http.StatusNotFound, server.operate("PUT", "/doubts/43", found).Code)
	assert.Equal(t, http.StatusNoContent, server.operate("PUT", "/doubts/42", found).Code)

	server.waitUntilCollected()
	w.Close()
	assert.Contains(t, server.get("42").Body.String(), `"finding":"edited"`)
	assert.Equal(t, http.StatusAccepted, server.post("42", "a dent"))
	assert.JSONEq(t, "[]", server.operate("GET", "/doubts", "").Body.String())
	assert.Len(t, w.Charges(), 1)
}

func TestAReleaseCostsOneMoreCharge(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	server := w.withOldDoubt()
	for range 2 {
		assert.Equal(t, http.StatusNoContent, server.operate("DELETE", "/doubts/42", "").Code)
		assert.Equal(t, http.StatusAccepted, server.post("42", "a dent"))
	}
	assert.Len(t, w.Charges(), 2)
}

func TestAnErasedClaimIsGoneAndStaysClosed(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w world) {
		const claim = "private-id"
		trial, server := w.start(fileverity.WithAPIKey(fileveritytest.APIKey)), w.start()
		for _, r := range []replica{trial, server} {
			require.Equal(t, http.StatusAccepted, r.post(claim, "a dent"))
			r.waitUntilCollected()
		}
		secrets := []string{claim, "edited", w.Charges()[1].ID}
		for _, secret := range secrets {
			require.True(t, w.holds(server, secret), secret)
		}

		for range 2 {
			assert.Equal(t, http.StatusNoContent, server.operate("DELETE", "/claims/"+claim, "").Code)
		}
		for _, secret := range secrets {
			assert.False(t, w.holds(server, secret), secret)
		}
		w.Advance(48 * time.Hour)
		restarted := w.start()
		assert.Equal(t, http.StatusGone, restarted.get(claim).Code)
		assert.Equal(t, http.StatusGone, restarted.post(claim, "a dent"))
		assert.Equal(t, http.StatusGone, restarted.operate("DELETE", "/doubts/"+claim, "").Code)
		assert.Len(t, w.Charges(), 2)
	})
}

func TestWhoMayCallWhichRoute(t *testing.T) {
	t.Parallel()
	const local, remote = "127.0.0.1:5000", "192.0.2.1:5000"
	routes := []string{"POST /claims/1/photo", "GET /claims/1/photo", "GET /doubts", "DELETE /doubts/1", "PUT /doubts/1", "DELETE /claims/1"}
	for name, tc := range map[string]struct {
		token, peer string
		header      http.Header
		want        []string
	}{
		"no token is set, and the caller is local": {"", local, nil, routes[:4]},
		"or is remote":             {"", remote, nil, routes[:2]},
		"or comes through a proxy": {"", local, http.Header{"X-Forwarded-For": {"192.0.2.1"}}, routes[:2]},
		"or sends an empty token":  {"", remote, http.Header{"Authorization": {"Bearer "}}, routes[:2]},
		"a token is set, not sent": {"s3cret", local, nil, routes[:2]},
		"another token is sent":    {"s3cret", local, http.Header{"Authorization": {"Bearer guess"}}, routes[:2]},
		"the right token is sent":  {"s3cret", remote, http.Header{"Authorization": {"Bearer s3cret"}}, routes},
	} {
		var reached []string
		guarded := guardOperatorRoutes(tc.token, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			reached = append(reached, r.Method+" "+r.URL.Path)
		}))
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			req := httptest.NewRequestWithContext(t.Context(), method, path, nil)
			req.RemoteAddr, req.Header = tc.peer, tc.header
			guarded.ServeHTTP(httptest.NewRecorder(), req)
		}
		assert.Equal(t, tc.want, reached, name)
	}
}
