package main

import (
	"encoding/json"

	"github.com/fileverity/fileverity-go"
)

// past is what is kept in memory of a results file. Results and journal entries stay on disk.
type past struct {
	paths    map[string]history
	contents map[string]*content // by SHA-256
	// sentByPath has the files that release 0.1.0 sent, each under a key of its own.
	sentByPath map[string]intent
}

// history is a path's last line.
type history struct {
	intent
	state   state
	problem string
	result  *result
}

// content is what is known of the check of some bytes.
type content struct {
	intent
	result *result
	entry  entryLine
	asText bool
	// handedOverFrom is the path under which release 0.1.0 sent these bytes, while the journal has not taken over its key.
	handedOverFrom string
}

type entryLine struct {
	revision int64
	at       span
}

// result is a line with the state done, and what the summary and the spreadsheet show of it.
type result struct {
	at         span
	analysisID string
	Verdict    string      `json:"verdict"`
	AIFraction json.Number `json:"ai_fraction"`
}

type span struct {
	offset int64
	length int
}

func newPast() *past {
	return &past{paths: map[string]history{}, contents: map[string]*content{}, sentByPath: map[string]intent{}}
}

func (c *content) mayBeBilled() bool { return c.Key != "" }

func (p *past) contentOf(sha256 string) *content {
	if p.contents[sha256] == nil {
		p.contents[sha256] = &content{intent: intent{SHA256: sha256}}
	}
	return p.contents[sha256]
}

// binds reports whether the path stands for content that may have been billed.
func (p *past) binds(h history) bool {
	return h.Key != "" && p.contents[h.SHA256] != nil && p.contents[h.SHA256].mayBeBilled()
}

// isUnfinished leaves out a path that had its result, and has only been edited or lost since.
func (p *past) isUnfinished(h history) bool { return p.binds(h) && h.result == nil }

func (p *past) remember(line record, at span, h header) {
	now := history{intent: line.intent, state: line.State, problem: line.Error}
	if before := p.paths[line.path()]; before.SHA256 == line.SHA256 {
		now.result = before.result
	}
	switch {
	case line.SHA256 == "", line.Spoiled:
		delete(p.sentByPath, line.path())
	case line.Journal == nil && line.Key == fileverity.DeriveIdempotencyKey(intentKind, h.Run, h.Model, line.path(), line.SHA256):
		p.sentByPath[line.path()] = line.intent
		fallthrough
	default:
		if r := p.contentOf(line.SHA256).learn(line, at); r != nil {
			now.result = r
		}
	}
	p.paths[line.path()] = now
}

// learn takes in a line about c, and returns its result if it has one.
func (c *content) learn(line record, at span) *result {
	if entry := line.Journal; entry != nil {
		c.entry, c.asText, c.handedOverFrom = entryLine{entry.Revision, at}, line.AsText, ""
	}
	if c.result == nil && (line.Journal != nil || line.AnalysisID != "" || line.State == done) {
		c.intent = line.intent
	}
	if line.State != done {
		return nil
	}
	r := &result{at: at, analysisID: line.AnalysisID}
	_ = json.Unmarshal(line.Result, r) // an analysis is not known to have either field
	if c.result == nil {
		c.result = r
	}
	return r
}

// adoptKeys gives each content that release 0.1.0 left in doubt the youngest key under which it was sent.
func (p *past) adoptKeys() {
	for path, sent := range p.sentByPath {
		c := p.contentOf(sent.SHA256)
		if c.entry.revision == 0 && c.result == nil && c.AnalysisID == "" && sent.FirstUsed.After(c.FirstUsed) {
			c.intent, c.handedOverFrom = sent, path
		}
	}
	p.sentByPath = nil
}
