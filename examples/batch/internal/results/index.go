package results

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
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

	MayBeBilled bool
	// Answered means that the paid request has its answer, so finishing the check costs nothing.
	Answered bool
	// AnalysisFailed means that its analysis ended as failed or cancelled.
	AnalysisFailed bool
	// WrongURL means that none of its requests has found an endpoint.
	WrongURL bool

	inJournal bool
	sent      Position
}

// History is where a path stands.
type History struct {
	Last Position // its last line
	Sum  Sum
	// Done means that the last line has a result, with this Verdict.
	Done    bool
	Verdict string
	// Bound means that the path stands for bytes that may have been billed.
	Bound bool
	// Unfinished means that those bytes may yet get a result, and that the path has not had it.
	Unfinished bool
	// Uploaded means that its check could go on without the file.
	Uploaded bool
}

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
	last                              Position
	check                             *checkState // nil if the last line names no content
	verdict                           unique.Handle[string]
	done, hadResult, hasKey, uploaded bool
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

// checkOf returns nil unless it is given a hash.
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
	if line.AnalysisID != "" && hasCode(line.Error, fileverity.ErrAnalysisFailed, fileverity.ErrAnalysisCanceled) {
		c.AnalysisFailed = true
	}
}

func hasCode(message string, codes ...fileverity.Code) bool {
	return slices.ContainsFunc(codes, func(code fileverity.Code) bool { return strings.Contains(message, string(code)) })
}

// holdsSettings reports whether anything may have been billed under the file's settings.
func (x *index) holdsSettings() bool {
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

// Sent returns the line on which the check of some bytes was last sent, or one with their hash alone.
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

// Paths returns, in order, the paths whose history fits.
func (f *File) Paths(fits func(History) bool) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var paths []string
	for path, state := range f.index.paths {
		if fits(state.history()) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// CountPaths returns the number of files that the results file knows of.
func (f *File) CountPaths() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.index.paths)
}
