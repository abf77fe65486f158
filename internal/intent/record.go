package intent

import (
	"slices"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// record is what the journal knows of an intent. Its JSON is a stored format.
type record struct {
	Key string `json:"key"`
	// HandedOver is set once Key was taken over from the user's own store.
	// Without it, the next call would hand the key over again, and so undo a release.
	HandedOver bool `json:"handed_over,omitempty"`

	Route string `json:"route"`
	// Request is the hash of the POST that is billed. For a submission that is the create.
	Request string `json:"request"`
	// Upload is the hash of a submission's file, and FileID is the id that its upload got.
	Upload string `json:"upload,omitempty"`
	FileID string `json:"file_id,omitempty"`
	// RefusedFileID is what FileID was until a create that named it was refused for good.
	RefusedFileID string `json:"refused_file_id,omitempty"`
	// Mismatched identifies the requests that the service has answered with idempotency_mismatch. If there are any,
	// the key has paid for some other request on Route, and the four fields above are empty.
	Mismatched []string `json:"mismatched,omitempty"`

	Doubts []doubt `json:"doubts,omitempty"`

	// Status is the HTTP status of the answer, and is 0 until there is one.
	Status int `json:"status,omitempty"`
	// UnexpectedStatus is that of a 2xx which was not the expected result. Its body is kept with the doubt.
	UnexpectedStatus int    `json:"unexpected_status,omitempty"`
	RequestID        string `json:"request_id,omitempty"`
	body             []byte // stored in Entry.Answer
	// Final is set once the answer is a finished analysis.
	Final bool `json:"final,omitempty"`

	Erased bool `json:"erased,omitempty"`
	// Unbilled is set if the intent was erased while it was open. The query that counts spending reads it.
	Unbilled bool `json:"unbilled,omitempty"`

	history
}

// history is the part of a record that outlives a change of request.
type history struct {
	// RefusedFiles counts the files whose create was refused for good.
	RefusedFiles int       `json:"refused_files,omitempty"`
	Releases     []release `json:"releases,omitempty"`
}

// release is a doubt that a person dropped. The query that counts spending reads Sent, for the month of the charge.
type release struct {
	Sent time.Time `json:"sent"`
}

// doubt stands for one call whose sends may have been billed.
type doubt struct {
	// Call is the id of the call, which alone may take the doubt back. With no id, the doubt is permanent.
	Call      string    `json:"call,omitempty"`
	FirstUsed time.Time `json:"first_used"`
}

func oldestFirst(a, b doubt) int { return a.FirstUsed.Compare(b.FirstUsed) }

func (r record) state() State {
	switch {
	case r.Erased:
		return Erased
	case r.Status != 0:
		return Answered
	case len(r.Doubts) > 0:
		return InDoubt
	}
	return Open
}

// isClosed reports whether nothing will ever be sent under this name again.
func (r record) isClosed() bool { return r.state() == Answered || r.state() == Erased }

// isUnbound reports whether the key has paid for a request that the journal does not know.
func (r record) isUnbound() bool { return len(r.Mismatched) > 0 }

// firstUsed is the time of the oldest doubt. Sends that were proven unbilled do not count,
// since the service freed the key after each of them.
func (r record) firstUsed() time.Time {
	if len(r.Doubts) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(r.Doubts, oldestFirst).FirstUsed
}

func (r record) key() idemkey.Key { return idemkey.FirstUsedAt(r.Key, r.firstUsed()) }
