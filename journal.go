package fileverity

import (
	"slices"
	"time"
)

// This file has the journal's rules, as pure functions from one record to the next.

// record is what the journal knows of an intent.
type record struct {
	Key string `json:"key"`
	// HandedOver is set once Key was taken over from the user's own store, so that a release is not undone by the next call.
	HandedOver bool `json:"handed_over,omitempty"`

	Route string `json:"route"`
	// Request is the hash of the POST that is billed. For SubmitFile that is the create,
	// Upload is the hash of its file, and FileID is what the upload was answered with.
	Request string `json:"request"`
	Upload  string `json:"upload,omitempty"`
	FileID  string `json:"file_id,omitempty"`

	Doubts []doubt `json:"doubts,omitempty"`

	Status    int    `json:"status,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	answer    []byte
}

// doubt is a call whose sends may have been billed. Only that call can take it back. One with no Call stays for good.
type doubt struct {
	Call      string    `json:"call,omitempty"`
	FirstUsed time.Time `json:"first_used"`
}

func oldestFirst(a, b doubt) int { return a.FirstUsed.Compare(b.FirstUsed) }

func (r record) answered() bool { return r.Status != 0 }
func (r record) inDoubt() bool  { return len(r.Doubts) > 0 }

// firstUsed leaves out sends that were proven unbilled, since the service freed the key after each of those.
func (r record) firstUsed() time.Time {
	if !r.inDoubt() {
		return time.Time{}
	}
	return slices.MinFunc(r.Doubts, oldestFirst).FirstUsed
}

func (r record) key() idempotencyKey { return keyFirstUsedAt(r.Key, r.firstUsed()) }

// petition is a call's request to send under an intent.
type petition struct {
	// call names the doubt that the call adds. It is empty when SubmitFile only looks, before its upload.
	call       string
	derivedKey string
	// givenKey is the key of WithIdempotencyKey, if there is one.
	givenKey idempotencyKey

	route, upload, fileID string
	// hash gives the request's hash. That of SubmitFile depends on the file's id, and the journal's id comes first.
	hash func(fileID string) string
}

func (r record) isFor(p petition) bool {
	return (p.upload == "" || p.upload == r.Upload) && r.Request == p.hash(r.FileID)
}

type ruling int

const (
	maySend ruling = iota
	hasAnswer
	otherRequest
	otherKey
	keyOfUnknownAge
	keyExpired
)

// admit rules on a petition, and returns the record that must be stored before anything is sent.
func (r record) admit(p petition, now time.Time) (record, ruling) {
	stored := r
	switch same := r.isFor(p); {
	case !same && (r.answered() || r.inDoubt()):
		return stored, otherRequest
	case r.answered():
		return stored, hasAnswer
	case !same: // nothing was billed, so the name is free for this request
		r = record{Key: r.Key, HandedOver: r.HandedOver, Route: p.route, Upload: p.upload}
	}
	if r.Key == "" {
		r.Key = p.derivedKey
	}

	given := p.givenKey
	switch isNew := given.value != "" && given.value != r.Key; {
	case isNew && r.inDoubt():
		return stored, otherKey
	case isNew && given.firstUsed.IsZero():
		return stored, keyOfUnknownAge
	case isNew || !r.HandedOver && !given.firstUsed.IsZero():
		r.Key, r.HandedOver = given.value, true
		r = r.doubting(doubt{FirstUsed: given.firstUsed}) // nothing is known of the sends before
	}

	if r.FileID == "" && p.upload != "" {
		r.FileID = p.fileID
	}
	r.Request = p.hash(r.FileID)
	if r.key().expiredAt(now) {
		return r, keyExpired
	}
	if p.call != "" {
		r = r.doubting(doubt{Call: p.call, FirstUsed: now})
	}
	return r, maySend
}

func (r record) doubting(d doubt) record {
	d.FirstUsed = d.FirstUsed.UTC()
	r.Doubts = append(slices.Clip(r.Doubts), d)
	return r
}

// withAnswer stores the answer to the request in sent. A late writer replaces no answer, and no doubt of another request.
func (r record) withAnswer(sent record, answer Response) record {
	if r.answered() || r.inDoubt() && r.Request != sent.Request {
		return r
	}
	sent.Doubts, sent.Status, sent.RequestID, sent.answer = nil, answer.StatusCode, answer.RequestID, answer.Body
	return sent
}

// withoutDoubt takes back the doubt of a call whose sends were all proven unbilled, and no other.
// A create that was refused for good may have been refused for its file, so the next call uploads again.
func (r record) withoutDoubt(call string, refusedForGood bool) record {
	mine := slices.IndexFunc(r.Doubts, func(d doubt) bool { return d.Call == call })
	if mine < 0 {
		return r
	}
	if r.Doubts = slices.Delete(slices.Clone(r.Doubts), mine, mine+1); refusedForGood && !r.inDoubt() {
		r.FileID = ""
	}
	return r
}

// keepingDoubt is for a call that ends in doubt. Doubts younger than one that stays for good add nothing,
// and dropping them keeps the record small however often a job is retried.
func (r record) keepingDoubt(call string) record {
	if len(r.Doubts) < 2 {
		return r
	}
	var kept []doubt
	for _, d := range slices.SortedStableFunc(slices.Values(r.Doubts), oldestFirst) {
		if d.Call == call {
			d.Call = ""
		}
		if kept = append(kept, d); d.Call == "" {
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
