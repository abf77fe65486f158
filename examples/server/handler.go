package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"log"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/fileverity/fileverity-go"
)

const maxFormBytes = 50 << 20

var errOtherPhoto = errors.New("this claim has another photo")

type claims struct {
	client *fileverity.Client
	store  store
}

func newHandler(client *fileverity.Client, s store) http.Handler {
	c := claims{client: client, store: s}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /claims/{id}/photo", c.submit)
	mux.HandleFunc("GET /claims/{id}/photo", c.result)
	return mux
}

// claimKey is the same for every request about one claim, which is what makes a double click harmless.
func claimKey(r *http.Request) string {
	return fileverity.DeriveIdempotencyKey("claim-photo", r.PathValue("id"))
}

func (c claims) submit(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	photo, header, err := r.FormFile("photo")
	if err != nil || header.Size == 0 {
		http.Error(w, `send a form of at most 50 MiB with a file named "photo"`, http.StatusBadRequest)
		return
	}
	defer photo.Close()

	hash := sha256.New()
	if _, err = io.Copy(hash, io.NewSectionReader(photo, 0, header.Size)); err == nil {
		err = c.submitOnce(r.Context(), claimKey(r), fileverity.FromReader(header.Filename, photo), hex.EncodeToString(hash.Sum(nil)))
	}
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Location", r.URL.EscapedPath())
	w.WriteHeader(http.StatusAccepted)
}

func (c claims) submitOnce(ctx context.Context, key string, photo fileverity.Source, hash string) error {
	// A claim has one photo: another must never be answered with the first one's result.
	if first, err := c.store.setOnce(key, "photo-sha256", hash); err != nil {
		return err
	} else if first != hash {
		return errOtherPhoto
	}
	if id, err := c.store.get(key, "analysis-id"); id != "" || err != nil {
		return err
	}
	// Stored before anything is sent, so that no crash can leave a key in use without its age.
	stored, err := c.store.setOnce(key, "first-used", time.Now().Format(time.RFC3339))
	if err != nil {
		return err
	}
	firstUsed, err := time.Parse(time.RFC3339, stored)
	if err != nil {
		return err
	}

	analysis, err := c.client.SubmitFile(ctx,
		fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: photo}, Model: "fvimg-2"},
		fileverity.WithIdempotencyKey(key), fileverity.WithKeyFirstUsed(firstUsed))
	if err != nil {
		return err
	}
	_, err = c.store.setOnce(key, "analysis-id", analysis.ID)
	return err
}

// result serves the analysis as it stands: its status tells whether it has finished.
func (c claims) result(w http.ResponseWriter, r *http.Request) {
	id, err := c.store.get(claimKey(r), "analysis-id")
	if err != nil {
		fail(w, err)
		return
	}
	if id == "" {
		http.Error(w, "this claim has no photo", http.StatusNotFound)
		return
	}
	analysis, err := c.client.GetAnalysis(r.Context(), id)
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(analysis.Response.Body) // fails only if the caller has left
}

func fail(w http.ResponseWriter, err error) {
	log.Println(err)
	var failure *fileverity.Error
	switch {
	case errors.Is(err, errOtherPhoto):
		http.Error(w, err.Error(), http.StatusConflict)
	case errors.Is(err, fileverity.ErrKeyExpired):
		http.Error(w, "an earlier check of this claim may have run, so a person must look at it", http.StatusConflict)
	case !errors.As(err, &failure):
		http.Error(w, "internal error", http.StatusInternalServerError)
	case failure.Retryable():
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(failure.RetryAfter.Seconds())))))
		http.Error(w, "send the same request again", http.StatusServiceUnavailable)
	default:
		http.Error(w, "the photo could not be checked", http.StatusBadGateway)
	}
}
