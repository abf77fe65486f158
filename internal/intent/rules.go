package intent

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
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
	if r.isUnbound() {
		return r.Route == req.route // the service knows the right one, and refuses the others
	}
	sameFile := req.upload == "" || req.upload == r.Upload
	return sameFile && r.Request == req.hashWith(r.FileID)
}

func (r record) boundTo(req Request) record {
	r.Route, r.Upload, r.Request = req.route, req.upload, req.hashWith("")
	return r
}

// Decision is the journal's reply to a request.
type Decision int

const (
	// Send means that the request may go out.
	Send Decision = iota
	// UseAnswer means that the request has been answered before.
	UseAnswer
	// UseUnexpectedBody means that the key has expired, and all that the service ever gave is a body that did not decode.
	UseUnexpectedBody
	// WasErased means that the intent was erased.
	WasErased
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
	case r.state() == Erased:
		return r, WasErased
	case !same && r.state() != Open:
		return r, OtherRequest
	case r.state() == Answered:
		return r, UseAnswer
	case !same: // nothing was billed, so the name is free for this request
		next = record{Key: cmp.Or(r.Key, k.derived), HandedOver: r.HandedOver, history: r.history}.boundTo(req)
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

	switch {
	case !next.key().ExpiredAt(now):
		return next, Send
	case len(next.body) > 0:
		return next, UseUnexpectedBody
	}
	return next, KeyExpired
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

// beginning adds the doubt of a call that is about to send req. It also returns the record that describes the send.
func (r record) beginning(req Request, fileID string, d doubt) (stored, sent record) {
	if r.isUnbound() { // it stays so, since this request may be a wrong one too
		return r.withDoubt(d), r.boundTo(req).withFile(req, fileID)
	}
	r = r.withFile(req, fileID).withDoubt(d)
	return r, r
}

func (r record) withDoubt(d doubt) record {
	if d.Call != "" && r.indexOfDoubt(d.Call) >= 0 {
		return r // an earlier try of this write has landed
	}
	d.FirstUsed = d.FirstUsed.UTC()
	r.Doubts = append(slices.Clip(r.Doubts), d)
	return r
}

func (r record) indexOfDoubt(call string) int {
	return slices.IndexFunc(r.Doubts, func(d doubt) bool { return d.Call == call })
}

// isInDoubtAbout reports whether r still waits for the answer to the send that sent describes.
func (r record) isInDoubtAbout(sent record) bool {
	return r.state() == InDoubt && (r.Request == sent.Request || r.isUnbound() && r.Route == sent.Route)
}

func (r record) holding(answer Answer) record {
	r.Doubts, r.UnexpectedStatus = nil, 0
	r.Status, r.RequestID, r.body = answer.Status, answer.RequestID, answer.Body
	return r
}

// withAnswer stores the answer to the send that sent describes. A call that was held up for days may write late:
// it replaces no answer, no erasure, and no doubt about another request.
func (r record) withAnswer(sent record, answer Answer) record {
	if r.state() != Open && !r.isInDoubtAbout(sent) {
		return r
	}
	sent.history = r.history
	return sent.holding(answer)
}

// withFindings puts a finished analysis in the place of the answer that started it. isItsStart tells that answer by its body.
func (r record) withFindings(findings Answer, isItsStart func(body []byte) bool) record {
	if r.state() != Answered || r.Final || !isItsStart(r.body) {
		return r
	}
	r.Final = true
	return r.holding(findings)
}

// withUnexpectedBody keeps a 2xx of JSON that is not the expected result. It may be a paid result or a proxy's,
// so the doubt stays. A body that is already there gives way only to one that is more surely the service's.
func (r record) withUnexpectedBody(sent record, answer Answer) record {
	isSurer := answer.Replayed || answer.RequestID != "" && r.RequestID == ""
	if !r.isInDoubtAbout(sent) || len(r.body) > 0 && !isSurer {
		return r
	}
	r.Request, r.Upload, r.FileID = sent.Request, sent.Upload, sent.FileID
	r.UnexpectedStatus, r.RequestID, r.body = answer.Status, answer.RequestID, answer.Body
	return r
}

// unbound is for the service's idempotency_mismatch. The key has paid for another request than the one that was sent,
// so the doubt stays, but it must not keep that other request out.
func (r record) unbound(sent record) record {
	if r.isInDoubtAbout(sent) && len(r.body) == 0 {
		r.Request, r.Upload, r.FileID = "", "", ""
	}
	return r
}

// withoutDoubt takes back the doubt of one call, whose sends were all proven unbilled.
// A create that was refused for good may have been refused for its file, so the next call uploads that again.
func (r record) withoutDoubt(call string, refusedForGood bool) record {
	mine := r.indexOfDoubt(call)
	if mine < 0 {
		return r
	}
	r.Doubts = slices.Delete(slices.Clone(r.Doubts), mine, mine+1)
	if refusedForGood && r.state() == Open && r.FileID != "" {
		r.FileID = ""
		r.RefusedFiles++
	}
	return r
}

// uploadKey is the key for the upload of a submission whose file has that hash.
func (r record) uploadKey(uploadHash string) idemkey.Key {
	if r.HandedOver && r.state() == InDoubt {
		return r.key() // it has served both steps, and only it brings back the same file id
	}
	// An upload leaves no doubt, so the user may still replace the file. That needs a key that changes with the file.
	parts := []string{r.Key, uploadHash}
	if r.RefusedFiles > 0 { // the last key would only bring back the id that was refused
		parts = append(parts, strconv.Itoa(r.RefusedFiles))
	}
	return idemkey.Key{Value: idemkey.Derive(parts...)}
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

// released drops the doubts, and any body that was kept with them.
func (r record) released() record {
	r.Releases = append(slices.Clip(r.Releases), release{Sent: r.firstUsed()})
	r.Doubts, r.UnexpectedStatus, r.RequestID, r.body = nil, 0, "", nil
	return r
}

// erased keeps nothing of the request or its answer. The key becomes the derived one, which the entry's ID holds anyway.
// The status makes release 0.2.0 take the record as the answer to some other request, and so refuse every call.
func (r record) erased(derivedKey string) record {
	if r.Erased {
		return r
	}
	return record{
		Key: derivedKey, Route: r.Route, Status: http.StatusGone, Erased: true,
		Unbilled: r.state() == Open, history: history{Releases: r.Releases},
	}
}
