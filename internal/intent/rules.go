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
	isSame := r.isFor(req)
	isKnownWrong := r.isUnbound() && slices.Contains(r.Mismatched, req.identity())
	switch {
	case r.state() == Erased:
		return r, WasErased
	case r.state() != Open && !isSame:
		return r, OtherRequest
	case isKnownWrong && !r.key().ExpiredAt(now):
		// The service may forget the key sooner than the journal thinks, and would then bill this request.
		return r, OtherRequest
	case r.state() == Answered && r.isUnbound(): // a person has resolved it, and the first request to come takes the answer
		return r.boundTo(req), UseAnswer
	case r.state() == Answered:
		return r, UseAnswer
	}

	next := r
	if !isSame { // nothing was billed, so the name is free for this request
		next = r.boundTo(req).withNoBody()
		next.Key = cmp.Or(r.Key, k.derived)
	}
	next, decision := next.withGivenKey(k.given)
	switch {
	case decision != Send:
		return r, decision
	case !next.key().ExpiredAt(now):
		return next, Send
	case len(next.body) > 0:
		return next, UseUnexpectedBody
	}
	return next, KeyExpired
}

// withGivenKey takes over the user's own key, if the call has one that the record has not taken over yet.
func (r record) withGivenKey(given idemkey.Key) (record, Decision) {
	isOtherKey := given.Value != "" && given.Value != r.Key
	hasAge := !given.FirstUsed.IsZero()
	switch {
	case isOtherKey && r.state() == InDoubt:
		return r, OtherKey
	case isOtherKey && !hasAge:
		return r, KeyOfUnknownAge
	case !hasAge, r.HandedOver && !isOtherKey:
		return r, Send
	}
	// Nothing is known of the key's earlier sends, so they are a permanent doubt.
	r.Key, r.HandedOver = given.Value, true
	return r.withDoubt(doubt{FirstUsed: given.FirstUsed}), Send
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

func (r record) answeredWith(answer Answer) record {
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
	return sent.answeredWith(answer)
}

// withFindings replaces the answer with the finished analysis, if the answer is about that analysis.
func (r record) withFindings(findings Answer, isSameAnalysis func(body []byte) bool) record {
	if r.state() != Answered || r.Final || !isSameAnalysis(r.body) {
		return r
	}
	r.Final = true
	return r.answeredWith(findings)
}

// withUnexpectedBody keeps a 2xx of JSON that is not the expected result. It may be a paid result or a proxy's,
// so the doubt stays.
func (r record) withUnexpectedBody(sent record, answer Answer) record {
	if !r.isInDoubtAbout(sent) {
		return r
	}
	// A body that is already there gives way only to one that is more surely the service's.
	hasFirstRequestID := answer.RequestID != "" && r.RequestID == ""
	if len(r.body) > 0 && !answer.Replayed && !hasFirstRequestID {
		return r
	}
	sent.Doubts, sent.history = r.Doubts, r.history
	sent.UnexpectedStatus, sent.RequestID, sent.body = answer.Status, answer.RequestID, answer.Body
	return sent
}

// withMismatch is for the service's idempotency_mismatch. The key has paid for another request than req,
// so the doubt stays, but it must not keep that other request out.
func (r record) withMismatch(sent record, req Request) record {
	if !r.isInDoubtAbout(sent) || slices.Contains(r.Mismatched, req.identity()) {
		return r
	}
	next := r.withNoRequest().withNoBody()
	next.Mismatched = append(slices.Clip(r.Mismatched), req.identity())
	return next
}

func (r record) withNoBody() record {
	r.UnexpectedStatus, r.RequestID, r.body = 0, "", nil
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
		r.FileID, r.RefusedFileID = "", r.FileID
		r.RefusedFiles++
	}
	return r
}

// uploadKey is the key for the upload of a submission whose file has that hash.
func (r record) uploadKey(uploadHash string) idemkey.Key {
	if r.HandedOver && r.state() == InDoubt {
		return r.key() // the user's own code has uploaded under this key, so it brings back that file's id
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
		return r // there is nothing to drop, and no other call can take this doubt back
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
	r.Doubts, r.Mismatched = nil, nil
	return r.withNoBody()
}

// asErased keeps nothing of the request or its answer. The key becomes the derived one, which the entry's ID holds anyway.
// The status makes release 0.2.0 take the record as the answer to some other request, and so refuse every call.
func (r record) asErased(derivedKey string) record {
	if r.Erased {
		return r
	}
	return record{
		Key: derivedKey, Route: r.Route, Status: http.StatusGone, Erased: true,
		Unbilled: r.state() == Open, Releases: r.Releases,
	}
}
