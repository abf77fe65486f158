package results

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go"
)

// format is the version of the lines below. Users keep these files, so every later release must read this one.
const format = 1

// Settings are what a results file is for. A dry run leaves out those that it does not know.
type Settings struct {
	Label string `json:"run"`
	// Model is the first run's. It stands for the model of every line that names none.
	Model   string `json:"model"`
	BaseURL string `json:"base_url"`
	Mode    string `json:"mode"` // "live" or "test"
}

// header is the first line.
type header struct {
	Format int `json:"fileverity_batch"`
	Settings
}

// conflict returns an error if results under s must not be mixed with those under want. Models may be mixed.
func (s Settings) conflict(want Settings) error {
	for _, setting := range []struct{ name, has, wants string }{
		{"mode", s.Mode, want.Mode}, {"base URL", s.BaseURL, want.BaseURL}, {"run label", s.Label, want.Label},
	} {
		if setting.wants != "" && setting.has != setting.wants {
			return fmt.Errorf("its results are for the %s %q, and must not be mixed with those for %q: resume with the same %[1]s, or give another -out",
				setting.name, setting.has, setting.wants)
		}
	}
	return nil
}

// State says where a file stands.
type State string

// The states of a line.
const (
	Started   State = "started"   // it is being sent
	Submitted State = "submitted" // its analysis has an id
	Done      State = "done"
	Failed    State = "failed"
	Edited    State = "edited"  // it is no longer the file that was sent
	Unknown   State = "unknown" // it may have been billed, and its key has expired
)

var states = []State{Started, Submitted, Done, Failed, Edited, Unknown}

// Line is any line but the first. The last one for a path says where that file stands.
type Line struct {
	Path  string `json:"path,omitempty"`
	State State  `json:"state,omitempty"`
	Intent
	Replayed bool            `json:"replayed,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Failure
	Journal *fileverity.JournalEntry `json:"journal,omitempty"`
}

// Intent is the check of some bytes, as far as it has come.
type Intent struct {
	SHA256 string `json:"sha256,omitempty"`
	Model  string `json:"model,omitempty"`
	// Replaces is the id of the failed analysis that this check pays for again.
	Replaces string `json:"replaces,omitempty"`
	AsText   bool   `json:"as_text,omitempty"`
	// Key is empty until the check may have been billed.
	Key        string    `json:"key,omitempty"`
	FirstUsed  time.Time `json:"first_used,omitzero"`
	AnalysisID string    `json:"analysis_id,omitempty"`
}

// Name is the intent's name in the journal. Keys derive from it, so it is fixed for good.
func (i Intent) Name(label string) []string {
	name := []string{"fileverity-batch", label, i.Model, i.SHA256}
	if i.Replaces != "" {
		name = append(name, i.Replaces)
	}
	return name
}

// Unsent returns the intent as it was before it could be billed.
func (i Intent) Unsent() Intent {
	return Intent{SHA256: i.SHA256, Model: i.Model, Replaces: i.Replaces, AsText: i.AsText}
}

// Failure says why a file has no result.
type Failure struct {
	Error string `json:"error,omitempty"`
	// Body is the answer behind the error, when the check ran but gave no result.
	Body string `json:"body,omitempty"`
	// FileID is the upload with which the check can go on without the file.
	FileID string `json:"file_id,omitempty"`
	// WrongURL means that no request for these bytes has found an endpoint.
	WrongURL bool `json:"wrong_url,omitempty"`
}

// storedLine adds the exact bytes of what JSON would change.
type storedLine struct {
	Line
	PathBytes   []byte `json:"path_bytes,omitempty"`
	RecordBytes []byte `json:"record_bytes,omitempty"`
}

func (l Line) encode() ([]byte, error) {
	stored := storedLine{Line: l}
	if !utf8.ValidString(l.Path) {
		stored.PathBytes = []byte(l.Path)
	}
	const droppedOrEscaped = " \t\r\n<>&\u2028\u2029"
	if l.Journal != nil && bytes.ContainsAny(l.Journal.Record, droppedOrEscaped) {
		stored.RecordBytes = l.Journal.Record
	}
	return json.Marshal(&stored)
}

// decodeLine reports whether text is a line of a results file.
func decodeLine(text []byte) (Line, bool) {
	var stored storedLine
	if json.Unmarshal(text, &stored) != nil {
		return Line{}, false
	}
	if stored.PathBytes != nil {
		stored.Path = string(stored.PathBytes)
	}
	if stored.Journal != nil && stored.RecordBytes != nil {
		stored.Journal.Record = stored.RecordBytes
	}
	if stored.Path == "" {
		return stored.Line, stored.Journal != nil
	}
	return stored.Line, slices.Contains(states, stored.State)
}

// Findings are what the report shows of a result. An analysis is not known to have either field.
type Findings struct {
	Verdict    string      `json:"verdict"`
	AIFraction json.Number `json:"ai_fraction"`
}

// Findings reads the line's result.
func (l Line) Findings() Findings {
	var findings Findings
	_ = json.Unmarshal(l.Result, &findings) // a field of another type stays empty
	return findings
}
