package main

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go"
)

// formatVersion covers the lines below. Users keep these files, so a later release must read this one.
const formatVersion = 1

// header is the first line of a results file.
type header struct {
	Format  int    `json:"fileverity_batch"`
	Run     string `json:"run"`
	Model   string `json:"model"`
	BaseURL string `json:"base_url"`
	Mode    string `json:"mode"`
}

func (h header) admits(want header) error {
	if h.Format != want.Format {
		return fmt.Errorf("it has format %d and this program knows format %d: use a newer release", h.Format, want.Format)
	}
	for _, f := range []struct{ what, has, wants string }{
		{"mode", h.Mode, want.Mode}, {"base URL", h.BaseURL, want.BaseURL}, {"run label", h.Run, want.Run}, {"model", h.Model, want.Model},
	} {
		if f.has != f.wants && f.wants != "" { // a dry run has no mode or base URL
			return fmt.Errorf("its results are for the %s %q, and must not be mixed with those for %q: resume with the same %[1]s, or give another -out",
				f.what, f.has, f.wants)
		}
	}
	return nil
}

type state string

const (
	started   state = "started"   // about to be sent, so it may have been billed
	submitted state = "submitted" // its analysis has an id
	done      state = "done"
	failed    state = "failed"
	edited    state = "edited"  // it is no longer the file that was sent
	unknown   state = "unknown" // it may have been billed, and its key has expired
)

// record is any other line. The last one for a path says where that file stands.
type record struct {
	Path string `json:"path"`
	// PathBytes holds the exact path when it is not UTF-8, which JSON text cannot carry.
	PathBytes []byte `json:"path_bytes,omitempty"`
	State     state  `json:"state"`
	intent
	Replayed bool            `json:"replayed,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    string          `json:"error,omitempty"`
	// Body is the answer behind an error, when the check ran but gave no result.
	Body string `json:"body,omitempty"`
	// Journal is the client's entry for the file's content, and AsText the endpoint that it goes to.
	Journal *fileverity.JournalEntry `json:"journal,omitempty"`
	AsText  bool                     `json:"as_text,omitempty"`
}

// intent names a file's check. It has no Key until the file may have been billed.
type intent struct {
	SHA256     string    `json:"sha256,omitempty"`
	Key        string    `json:"key,omitempty"`
	FirstUsed  time.Time `json:"first_used,omitzero"`
	AnalysisID string    `json:"analysis_id,omitempty"`
	// Spoiled was set by release 0.1.0 when the file changed while it was being sent, so that SHA256 may not be what was checked.
	Spoiled bool `json:"spoiled,omitempty"`
}

func (r *record) setPath(path string) {
	r.Path, r.PathBytes = path, nil
	if !utf8.ValidString(path) {
		r.PathBytes = []byte(path)
	}
}

func (r *record) path() string {
	if r.PathBytes != nil {
		return string(r.PathBytes)
	}
	return r.Path
}
