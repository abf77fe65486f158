package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fileverity/fileverity-go"
)

const (
	maxFormBytes = 50 << 20
	intentKind   = "claim-photo"
)

type claims struct {
	client *fileverity.Client
	store  store
}

func newHandler(client *fileverity.Client, s store) http.Handler {
	c, mux := claims{client: client, store: s}, http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"POST /claims/{id}/photo": c.submit,
		"GET /claims/{id}/photo":  c.result,
		"GET /doubts":             c.listDoubts,
		"DELETE /doubts/{id}":     c.release,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				fail(w, err)
			}
		})
	}
	return mux
}

func (c claims) submit(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	photo, header, err := r.FormFile("photo")
	if err != nil || header.Size == 0 {
		http.Error(w, `send a form of at most 50 MiB with a file named "photo"`, http.StatusBadRequest)
		return nil
	}
	defer photo.Close()
	if err := c.check(r.Context(), r.PathValue("id"), header.Filename, io.NewSectionReader(photo, 0, header.Size)); err != nil {
		return err
	}
	w.Header().Set("Location", r.URL.EscapedPath())
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func (c claims) check(ctx context.Context, id, fileName string, photo *io.SectionReader) error {
	stored, err := c.store.get(ctx, id)
	if err != nil {
		return err
	}
	var opts []fileverity.CallOption
	if stored.imported != (imported{}) {
		if opts, err = stored.handOver(id, io.NewSectionReader(photo, 0, photo.Size())); err != nil || stored.analysisID != "" {
			return err
		}
	}

	// The name is the same for every request about one claim, which is what makes a double click harmless.
	params := fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromReader(fileName, photo)}, Model: "fvimg-2"}
	analysis, err := c.client.SubmitFile(ctx, params, append(opts, fileverity.WithIntent(intentKind, id))...)
	if err != nil {
		return err
	}
	return c.store.setAnalysis(ctx, id, analysis.ID)
}

// result serves the analysis as it stands: its status tells whether it has finished.
func (c claims) result(w http.ResponseWriter, r *http.Request) error {
	stored, err := c.store.get(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	if stored.analysisID == "" {
		http.Error(w, "this claim has no photo", http.StatusNotFound)
		return nil
	}
	analysis, err := c.client.GetAnalysis(r.Context(), stored.analysisID)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(analysis.Response.Body) // fails only if the caller has left
	return nil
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

func (c claims) release(w http.ResponseWriter, r *http.Request) error {
	err := c.client.ReleaseIntent(r.Context(), intentKind, r.PathValue("id"))
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func fail(w http.ResponseWriter, err error) {
	log.Println(err)
	aboutThePhoto := []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity}
	var failure *fileverity.Error
	switch {
	case errors.Is(err, fileverity.ErrIdempotencyMismatch):
		http.Error(w, "this claim has another photo", http.StatusConflict)
	case errors.Is(err, fileverity.ErrKeyExpired):
		http.Error(w, "an earlier check of this claim may have run, so a person must release it: see /doubts", http.StatusConflict)
	case !errors.As(err, &failure):
		http.Error(w, "internal error", http.StatusInternalServerError)
	case failure.Code == fileverity.ErrInvalidArgument:
		http.Error(w, failure.Message, http.StatusBadRequest)
	case failure.Retryable():
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(failure.RetryAfter.Seconds())))))
		http.Error(w, "send the same request again", http.StatusServiceUnavailable)
	case failure.Outcome == fileverity.OutcomeNotRun && slices.Contains(aboutThePhoto, failure.StatusCode):
		http.Error(w, "the photo was refused: send another", http.StatusUnprocessableEntity)
	default:
		http.Error(w, "the photo could not be checked", http.StatusBadGateway)
	}
}
