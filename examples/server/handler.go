package main

import (
	"context"
	"errors"
	"log"
	"math"
	"mime/multipart"
	"net/http"
	"slices"
	"strconv"

	"github.com/fileverity/fileverity-go"
)

const (
	maxFormBytes = 50 << 20
	intentKind   = "claim-photo"
	model        = "fvimg-2"
)

type claims struct {
	client *fileverity.Client
	store  store
	// background is the context of the work that outlives a request.
	background context.Context
}

func (c claims) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /claims/{id}/photo", route(c.submit))
	mux.Handle("GET /claims/{id}/photo", route(c.result))
	mux.Handle("DELETE /claims/{id}", route(c.erase))
	mux.Handle("GET /doubts", route(c.listDoubts))
	mux.Handle("PUT /doubts/{id}", route(c.resolve))
	mux.Handle("DELETE /doubts/{id}", route(c.release))
	return mux
}

// submit answers as soon as the analysis has started. To answer with the findings instead, call AnalyzeFile.
func (c claims) submit(w http.ResponseWriter, r *http.Request) error {
	photo, fileName, err := formPhoto(w, r)
	if err != nil {
		return err
	}
	defer photo.Close()

	// The name is the same for every request about one claim, which is what makes a double click harmless.
	intent := fileverity.WithIntent(intentKind, r.PathValue("id"))
	upload := fileverity.UploadFileParams{Source: fileverity.FromReader(fileName, photo)}
	if _, err := c.client.SubmitFile(r.Context(), fileverity.SubmitFileParams{Upload: upload, Model: model}, intent); err != nil {
		return err
	}
	return c.accept(w, r)
}

func formPhoto(w http.ResponseWriter, r *http.Request) (photo multipart.File, fileName string, err error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	photo, header, err := r.FormFile("photo")
	if err != nil || header.Size == 0 {
		return nil, "", badRequest(`send a form of at most 50 MiB with a file named "photo"`)
	}
	return photo, header.Filename, nil
}

func (c claims) accept(w http.ResponseWriter, r *http.Request) error {
	if err := c.startCollecting(r.Context(), r.PathValue("id")); err != nil {
		return err
	}
	w.Header().Set("Location", r.URL.EscapedPath())
	w.WriteHeader(http.StatusAccepted)
	return nil
}

// result serves the analysis as it stands: its status tells whether it has finished.
// Under the intent, a finished one comes from the journal, with no request.
func (c claims) result(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	analysisID, err := c.analysisID(r.Context(), id)
	if err != nil {
		return err
	}
	analysis, err := c.client.GetAnalysis(r.Context(), analysisID, fileverity.WithIntent(intentKind, id))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(analysis.Response.Body) // fails only if the caller has left
	return nil
}

// analysisID asks the journal which analysis a claim has paid for.
func (c claims) analysisID(ctx context.Context, id string) (string, error) {
	intent, err := c.client.LookupIntent(ctx, intentKind, id)
	switch {
	case err != nil:
		return "", err
	case intent.State == fileverity.EntryErased:
		return "", fileverity.ErrIntentErased
	case intent.State != fileverity.EntryAnswered:
		return "", fileverity.ErrIntentNotFound
	}
	var analysis fileverity.Analysis
	err = intent.Answer.Decode(&analysis)
	return analysis.ID, err
}

// route is a handler that returns its error, so that one place says what each error means to a caller.
type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := serve(w, r); err != nil {
		fail(w, err)
	}
}

// badRequest tells a caller what to send instead.
type badRequest string

func (b badRequest) Error() string { return string(b) }

func fail(w http.ResponseWriter, err error) {
	log.Println(err)
	aboutThePhoto := []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity}
	failure, isFromClient := errors.AsType[*fileverity.Error](err)
	switch {
	case errors.As(err, new(badRequest)):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case isFromClient && failure.Code == fileverity.ErrInvalidArgument:
		http.Error(w, failure.Message, http.StatusBadRequest)
	case errors.Is(err, fileverity.ErrIntentNotFound):
		http.Error(w, "this claim has no accepted photo", http.StatusNotFound)
	case errors.Is(err, fileverity.ErrIntentErased):
		http.Error(w, "this claim was erased", http.StatusGone)
	case errors.Is(err, fileverity.ErrIdempotencyMismatch):
		http.Error(w, "this claim has another photo", http.StatusConflict)
	case errors.Is(err, fileverity.ErrKeyExpired):
		http.Error(w, "an earlier check of this claim may have run, so a person must resolve or release it: see /doubts", http.StatusConflict)
	case !isFromClient:
		http.Error(w, "internal error", http.StatusInternalServerError)
	case failure.Retryable():
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(failure.RetryAfter.Seconds())))))
		http.Error(w, "send the same request again", http.StatusServiceUnavailable)
	case failure.Outcome == fileverity.OutcomeNotRun && slices.Contains(aboutThePhoto, failure.StatusCode):
		http.Error(w, "the photo was refused: send another", http.StatusUnprocessableEntity)
	default:
		http.Error(w, "the photo could not be checked", http.StatusBadGateway)
	}
}
