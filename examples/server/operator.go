package main

import (
	"crypto/subtle"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/fileverity/fileverity-go"
)

const maxAnswerBytes = 32 << 20

// guardOperatorRoutes lists the routes that need no token, so one that is added later is closed by default.
func guardOperatorRoutes(token string, next http.Handler) http.Handler {
	hasToken := func(r *http.Request) bool {
		return token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
	}
	only := func(isAllowed func(*http.Request) bool) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if !isAllowed(r) {
				w.Header().Set("WWW-Authenticate", "Bearer")
				http.Error(w, `start the server with OPERATOR_TOKEN, and send that as "Authorization: Bearer …"`, http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		}
	}

	mux := http.NewServeMux()
	mux.Handle("/", only(hasToken))
	mux.Handle("/claims/{id}/photo", next)
	if token == "" {
		// A proxy on this machine can pass for a local caller, so neither resolving nor erasing is among these.
		mux.Handle("GET /doubts", only(isLocal))
		mux.Handle("DELETE /doubts/{id}", only(isLocal))
	}
	return mux
}

func isLocal(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	isForwarded := r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Forwarded") != ""
	return err == nil && peer.Addr().IsLoopback() && !isForwarded
}

type doubt struct {
	Claim          string    `json:"claim"`
	IdempotencyKey string    `json:"idempotency_key"`
	FirstUsed      time.Time `json:"first_used"`
	Expires        time.Time `json:"expires"`
}

func (c claims) listDoubts(w http.ResponseWriter, r *http.Request) error {
	doubts := []doubt{}
	for intent, err := range c.client.IntentsInDoubt(r.Context()) {
		if err != nil {
			return err
		}
		if len(intent.Name) == 2 && intent.Name[0] == intentKind { // other programs may share the journal
			doubts = append(doubts, doubt{intent.Name[1], intent.IdempotencyKey, intent.FirstUsed, intent.Expires})
		}
	}
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(doubts)
}

// resolve takes the JSON of the analysis that the vendor found under the doubt's key. Its id is enough.
func (c claims) resolve(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	answer, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxAnswerBytes))
	if err != nil {
		return badRequest("send the analysis as JSON of at most 32 MiB")
	}
	var given fileverity.Analysis
	if json.Unmarshal(answer, &given) == nil && given.ID != "" && given.Status == "" {
		// The journal never replaces an answer, so a mistyped id must not reach it.
		found, err := c.client.GetAnalysis(r.Context(), given.ID)
		if err != nil {
			return badRequest("the analysis cannot be fetched, so check its id or send all of it: " + err.Error())
		}
		answer = found.Response.Body
	}
	if err := c.client.ResolveIntent(r.Context(), answer, intentKind, id); err != nil {
		return err
	}
	return noContent(w, c.startCollecting(r.Context(), id))
}

func (c claims) release(w http.ResponseWriter, r *http.Request) error {
	return noContent(w, c.client.ReleaseIntent(r.Context(), intentKind, r.PathValue("id")))
}

// erase is safe to repeat. It does not reach backups, logs, or what the vendor keeps.
func (c claims) erase(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	// A trial with a test key has an entry of its own, with the claim's id and the photo's hash. Erasing sends no request.
	trial, err := c.client.With(fileverity.WithAPIKey("fv_test_unused"))
	if err != nil {
		return err
	}
	for _, client := range []*fileverity.Client{c.client, trial} {
		if err := client.EraseIntent(r.Context(), intentKind, id); err != nil {
			return err
		}
	}
	if err := c.store.removeUnfinished(r.Context(), id); err != nil {
		return err
	}
	return noContent(w, c.store.dropOldPages(r.Context()))
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
