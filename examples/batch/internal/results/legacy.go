package results

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go"
)

// release010 reads the lines of release 0.1.0. That release had no journal: it gave each path a key of its own,
// and noted the key on the path's lines. The lines of release 0.2.0 need nothing, since they are today's.
type release010 struct {
	*scan
	// doubts has the keys under which each content was sent, until it has an answer.
	doubts map[*checkState][]doubt010
	// spoiled has the keys of files that changed while they were being sent.
	spoiled map[string]bool
}

type doubt010 struct {
	path, key string
	firstUsed time.Time
	at        Position
}

// withRelease010 wraps remember, so that it also understands the lines of release 0.1.0.
func withRelease010(s *scan, remember rememberFunc) rememberFunc {
	r := release010{scan: s, doubts: map[*checkState][]doubt010{}, spoiled: map[string]bool{}}
	return func(line Line, text []byte, at Position) {
		if line.Journal == nil {
			line = r.take(line, text, at)
		}
		remember(line, text, at)
	}
}

// take notes what a line says of its check, and returns the line as today's reader is to see it.
func (r release010) take(line Line, text []byte, at Position) Line {
	isSpoiled := r.isSpoiled(line, text)
	if isSpoiled || line.SHA256 == "" { // a line with no hash says that the path's send was not billed
		r.dropDoubt(line.Path)
	}
	if isSpoiled {
		line = withUnknownContent(line)
	}
	switch check := r.index.checkOf(line.SHA256); {
	case check == nil:
	case check.inJournal, check.Result != 0, line.State == Done:
		delete(r.doubts, check)
	case line.AnalysisID != "":
		delete(r.doubts, check)
		check.Check = Check{sent: at, MayBeBilled: true, Answered: true, AnalysisFailed: check.AnalysisFailed && line.State != Submitted}
	case isSpoiled, line.Key == r.keyOf(line):
		r.doubts[check] = append(r.doubts[check], doubt010{line.Path, line.Key, line.FirstUsed, at})
		r.handOver(check)
	}
	return line
}

func (r release010) keyOf(line Line) string {
	return fileverity.DeriveIdempotencyKey("fileverity-batch", r.header.Label, r.header.Model, line.Path, line.SHA256)
}

func (r release010) isSpoiled(line Line, text []byte) bool {
	var mark struct {
		Spoiled bool `json:"spoiled"`
	}
	if line.State != Done && bytes.Contains(text, []byte(`"spoiled"`)) && json.Unmarshal(text, &mark) == nil && mark.Spoiled {
		r.spoiled[line.Key] = true
	}
	return r.spoiled[line.Key]
}

// withUnknownContent gives a spoiled line a hash that no file has. Its path then counts as edited, and its result is never used.
func withUnknownContent(line Line) Line {
	sum := sha256.Sum256([]byte("spoiled " + line.Key))
	line.SHA256 = hex.EncodeToString(sum[:])
	line.AnalysisID = ""
	return line
}

func (r release010) dropDoubt(path string) {
	check := r.index.paths[path].check
	if doubts, ok := r.doubts[check]; ok {
		r.doubts[check] = slices.DeleteFunc(doubts, func(d doubt010) bool { return d.path == path })
		r.handOver(check)
	}
}

// handOver gives the check the youngest key under which its bytes were sent, which is the last to expire.
func (r release010) handOver(check *checkState) {
	switch doubts := r.doubts[check]; {
	case check.inJournal, check.Answered:
	case len(doubts) == 0:
		check.Check = Check{}
	default:
		youngest := slices.MaxFunc(doubts, func(a, b doubt010) int { return a.firstUsed.Compare(b.firstUsed) })
		check.Check = Check{sent: youngest.at, MayBeBilled: true, Handover: []fileverity.CallOption{
			fileverity.WithIdempotencyKey(youngest.key), fileverity.WithKeyFirstUsed(youngest.firstUsed),
		}}
	}
}
