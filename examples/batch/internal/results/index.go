package results

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unique"

	"github.com/fileverity/fileverity-go"
)

// Sum is the SHA-256 of a file's bytes.
type Sum = [sha256.Size]byte

// Check is where the check of some bytes stands.
type Check struct {
	// Result is the first line with its result.
	Result Position
	// Handover is set for a key that is in use but not in the journal. Its options make the journal take the key over.
	Handover []fileverity.CallOption

	// MayBeBilled means that a paid request has its answer, or is in doubt.
	MayBeBilled bool
	// Answered means that the paid request has its answer, so finishing the check costs nothing.
	Answered bool
	// AnalysisFailed means that its analysis ended as failed or cancelled.
	AnalysisFailed bool
	// WrongURL means that none of its requests has found an endpoint.
	WrongURL bool

	inJournal bool     // a line has had a journal entry for it
	sent      Position // the line that has its intent
}

// History is where a path stands.
type History struct {
	Last Position // its last line
	Sum  Sum
	// Done means that the last line has a result, with this Verdict.
	Done    bool
	Verdict string
	// Bound means that the path was sent with the bytes of Sum, and may have been billed for them.
	Bound bool
	// Unfinished means that it is Bound, has never had the result, and may still get it.
	Unfinished bool
	// Uploaded means that the service has the file, so its check can go on without it.
	Uploaded bool
}

// IsPending reports whether a run must see to the path even if its file is gone.
func (h History) IsPending() bool { return h.Unfinished || h.Uploaded }

// index is what is kept in memory of the lines. It holds positions and flags, so that a large folder takes little room.
type index struct {
	paths   map[string]pathState
	checks  map[Sum]*checkState
	entries map[entryKey]entryState
	// hasOtherEntries means that the journal has entries that are about no file.
	hasOtherEntries bool
}

type checkState struct {
	Check
	sum Sum
}

type pathState struct {
	last    Position
	check   *checkState           // nil if the last line names no content
	verdict unique.Handle[string] // shared, since there are few verdicts and many paths

	done, hasKey, uploaded bool // of the last line
	hadResult              bool // of any line for these bytes: an edited file has had one, but is not done
}

func newIndex() *index {
	return &index{paths: map[string]pathState{}, checks: map[Sum]*checkState{}, entries: map[entryKey]entryState{}}
}

func (x *index) remember(line Line, at Position) {
	if entry := line.Journal; entry != nil {
		x.entries[keyOf(entry.ID)] = entryState{revision: entry.Revision, at: at}
	}
	if line.Path == "" {
		x.hasOtherEntries = true
		return
	}
	now := pathState{last: at, check: x.checkOf(line.SHA256), done: line.State == Done, hasKey: line.Key != "", uploaded: line.FileID != ""}
	if now.check != nil {
		now.check.learn(line, at)
	}
	if now.done {
		now.verdict = unique.Make(line.Findings().Verdict)
	}
	before := x.paths[line.Path]
	now.hadResult = now.done || before.hadResult && before.check == now.check
	x.paths[line.Path] = now
}

// checkOf finds or adds the check of the bytes with that hash. It returns nil for a line that has no hash.
func (x *index) checkOf(hexSum string) *checkState {
	decoded, err := hex.DecodeString(hexSum)
	if err != nil || len(decoded) != sha256.Size {
		return nil
	}
	sum := Sum(decoded)
	if x.checks[sum] == nil {
		x.checks[sum] = &checkState{sum: sum}
	}
	return x.checks[sum]
}

func (c *Check) learn(line Line, at Position) {
	switch {
	case c.Result != 0: // a result is final
		return
	case line.State == Done:
		*c = Check{sent: at, Result: at, MayBeBilled: true, Answered: true}
	case line.Journal != nil:
		*c = Check{sent: at, MayBeBilled: line.Key != "", Answered: line.Journal.State == fileverity.EntryAnswered, inJournal: true}
	}
	if line.WrongURL {
		c.WrongURL = true
	}
	if line.AnalysisID != "" && saysAnalysisFailed(line.Error) {
		c.AnalysisFailed = true
	}
}

// saysAnalysisFailed looks for the error's code in a message, since no field of a line has it.
func saysAnalysisFailed(message string) bool {
	return strings.Contains(message, string(fileverity.ErrAnalysisFailed)) || strings.Contains(message, string(fileverity.ErrAnalysisCanceled))
}

// mayBeBilled reports whether anything in the file may have been billed.
func (x *index) mayBeBilled() bool {
	for _, c := range x.checks {
		if c.MayBeBilled && !c.WrongURL {
			return true
		}
	}
	return x.hasOtherEntries
}

// Check returns where the check of some bytes stands now.
func (f *File) Check(sum Sum) Check {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c := f.index.checks[sum]; c != nil {
		return c.Check
	}
	return Check{}
}

// Sent returns the line that has the intent of some bytes. For bytes that were never sent, it has only their hash.
func (f *File) Sent(sum Sum) (Line, error) {
	check := f.Check(sum)
	line, err := f.Read(check.sent)
	line.SHA256 = hex.EncodeToString(sum[:])
	if !check.Answered {
		line.AnalysisID = ""
	}
	return line, err
}

// History returns where a path stands now.
func (f *File) History(path string) History {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.index.paths[path].history()
}

func (p pathState) history() History {
	check := cmp.Or(p.check, &checkState{})
	h := History{Last: p.last, Sum: check.sum, Done: p.done, Bound: p.hasKey && check.MayBeBilled, Uploaded: p.uploaded}
	h.Unfinished = h.Bound && !p.hadResult && !check.AnalysisFailed
	if p.done {
		h.Verdict = p.verdict.Value()
	}
	return h
}

// PendingPaths returns the set of paths whose [History.IsPending].
func (f *File) PendingPaths() map[string]bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	paths := map[string]bool{}
	for path, state := range f.index.paths {
		if state.history().IsPending() {
			paths[path] = true
		}
	}
	return paths
}

// CountPaths returns the number of files that the results file knows of.
func (f *File) CountPaths() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.index.paths)
}
