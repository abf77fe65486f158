package main

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"
)

// formatVersion covers the lines below and the parts of the idempotency key. Users keep these files:
// a later version must read this one.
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
		if f.has != f.wants {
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
}

// intent is what must be known of a file to avoid paying for it again. It is empty until the file may have been billed.
type intent struct {
	SHA256     string    `json:"sha256,omitempty"`
	Key        string    `json:"key,omitempty"`
	FirstUsed  time.Time `json:"first_used,omitzero"`
	AnalysisID string    `json:"analysis_id,omitempty"`
	// Spoiled is set when the file changed while it was being sent, so that SHA256 may not be what was checked.
	Spoiled bool `json:"spoiled,omitempty"`
}

func (r *record) setPath(path string) {
	r.Path = path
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

// history is what is kept in memory of a file's lines. Results stay on disk.
type history struct {
	intent
	state    state
	problem  string
	doneLine span // zero if it never had a result
}

type span struct {
	offset int64
	length int
}
