package intent

import (
	"cmp"
	"slices"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// This file has the journal's rules. Each is a pure function from one record to the next.

// Request describes a POST to the journal, by hashes alone.
type Request struct {
	route  string
	upload string
	// hashWith gives the request's hash, which for a submission depends on the id of its file.
	hashWith func(fileID string) string
}

// Post describes a single POST.
func Post(route, hash string) Request {
	return Request{route: route, hashWith: func(string) string { return hash }}
}

// Submission describes an upload and the create that follows it. hashCreate gives the create's hash for a file id.
func Submission(route, uploadHash string, hashCreate func(fileID string) string) Request {
	// Format 1 hashes this text in place of the id while a record has none.
	const noFileYet = "to be uploaded"
	hashWith := func(fileID string) string { return hashCreate(cmp.Or(fileID, noFileYet)) }
	return Request{route: route, upload: uploadHash, hashWith: hashWith}
}

// isFor reports whether r is the record of that request. A single POST matches a submission whose create it repeats,
// so that a job can be finished without its file.
func (r record) isFor(req Request) bool {
	sameFile := req.upload == "" || req.upload == r.Upload
	return sameFile && r.Request == req.hashWith(r.FileID)
}

// Decision is the journal's reply to a request.
type Decision int

const (
	// Send means that the request may go out.
	Send Decision = iota
	// UseAnswer means that the request has been answered before.
	UseAnswer
	// OtherRequest means that another request under this name was billed, or may have been.
	OtherRequest
	// OtherKey means that the user gave a key, but the intent is in doubt under another.
	OtherKey
	// KeyOfUnknownAge means that the user gave a key, but not its first use.
	KeyOfUnknownAge
	// KeyExpired means that the intent is in doubt, and its key no longer prevents a second charge.
	KeyExpired
)

// keys are those that a call brings: the one derived from its name, and the user's own if there is one.
type keys struct {
	derived string
	given   idemkey.Key
}

// decide says whether req may be sent, and returns the record that binds the intent to it.
func (r record) decide(req Request, k keys, now time.Time) (record, Decision) {
	next := r
	switch same := r.isFor(req); {
	case !same && r.state() != Open:
		return r, OtherRequest
	case r.state() == Answered:
		return r, UseAnswer
	case !same: // nothing was billed, so the name is free for this request
		next = record{Key: cmp.Or(r.Key, k.derived), HandedOver: r.HandedOver}
		next.Route, next.Upload, next.Request = req.route, req.upload, req.hashWith("")
	}

	isNewKey := k.given.Value != "" && k.given.Value != next.Key
	hasAge := !k.given.FirstUsed.IsZero()
	switch {
	case isNewKey && next.state() == InDoubt:
		return r, OtherKey
	case isNewKey && !hasAge:
		return r, KeyOfUnknownAge
	case isNewKey || hasAge && !next.HandedOver:
		// The user hands a key over. Nothing is known of its earlier sends, so they are a permanent doubt.
		next.Key, next.HandedOver = k.given.Value, true
		next = next.withDoubt(doubt{FirstUsed: k.given.FirstUsed})
	}

	if next.key().ExpiredAt(now) {
		return next, KeyExpired
	}
	return next, Send
}

// withFile records the id of a submission's file. An id that is already there stays,
// since a create that names it may have been billed.
func (r record) withFile(req Request, fileID string) record {
	if r.FileID == "" {
		r.FileID = fileID
		r.Request = req.hashWith(fileID)
	}
	return r
}

func (r record) withDoubt(d doubt) record {
	d.FirstUsed = d.FirstUsed.UTC()
	r.Doubts = append(slices.Clip(r.Doubts), d)
	return r
}

// withAnswer stores the answer to the request that sent describes. A call that was held up for days may write late:
// it replaces no answer, and no doubt about another request.
func (r record) withAnswer(sent record, answer Answer) record {
	if r.state() == Answered || r.state() == InDoubt && r.Request != sent.Request {
		return r
	}
	sent.Doubts = nil
	sent.Status, sent.RequestID, sent.body = answer.Status, answer.RequestID, answer.Body
	return sent
}

// withoutDoubt takes back the doubt of one call, whose sends were all proven unbilled.
// A create that was refused for good may have been refused for its file, so the next call uploads that again.
func (r record) withoutDoubt(call string, refusedForGood bool) record {
	mine := slices.IndexFunc(r.Doubts, func(d doubt) bool { return d.Call == call })
	if mine < 0 {
		return r
	}
	r.Doubts = slices.Delete(slices.Clone(r.Doubts), mine, mine+1)
	if refusedForGood && r.state() == Open {
		r.FileID = ""
	}
	return r
}

// withPermanentDoubt is for a call that ends in doubt. Only the oldest doubt sets the key's age, so those that are
// younger than a permanent one can never matter. Dropping them keeps the record small however often a job is retried.
func (r record) withPermanentDoubt(call string) record {
	if len(r.Doubts) < 2 {
		return r // nobody else takes a lone doubt back, so this saves a write
	}
	var kept []doubt
	for _, d := range slices.SortedStableFunc(slices.Values(r.Doubts), oldestFirst) {
		if d.Call == call {
			d.Call = ""
		}
		kept = append(kept, d)
		if d.Call == "" {
			break
		}
	}
	r.Doubts = kept
	return r
}

func (r record) released() record {
	r.Doubts = nil
	return r
}
