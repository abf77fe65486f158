package fileverity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
)

// Response is the HTTP answer behind a result. Marshalled as JSON it keeps Body alone,
// so a stored result holds all that the service said, and no header or key.
type Response struct {
	StatusCode int         `json:"-"`
	Header     http.Header `json:"-"`
	// Body is the service's JSON, with every field, known to this package or not.
	Body json.RawMessage `json:"body,omitempty"`
	// RequestID names the last attempt. A replay has its own, not that of the request that ran.
	RequestID string `json:"-"`
	// IdempotencyKey is the key that was sent. Only a POST has one.
	IdempotencyKey string `json:"-"`
	// Replayed is true when this is the recorded answer to an earlier request with this key, as it was then.
	// It does not mean that the call was free: that request may be this call's own first attempt.
	// A call is known to be free only if Replayed is set and Attempts is at most 1.
	Replayed bool `json:"-"`
	// Attempts counts the requests that were tried, the successful one included.
	Attempts int `json:"-"`
}

// result is what a successful answer is decoded into.
type result interface {
	decode(Response) error
}

// resource is an Analysis, a File or a TextDetection, or a user's struct that embeds one.
type resource interface {
	result
	// fieldNames lists the JSON fields that it reads. It is empty on a nil pointer.
	fieldNames() []string
}

func namesUnlessNil[T any](r *T, names ...string) []string {
	if r == nil {
		return nil
	}
	return names
}

// Decode reads Body into v, as json.Unmarshal does. If v is an [Analysis], a [File] or a [TextDetection], or embeds
// one, that is filled as a method would fill it, and keeps the whole body.
//
// So Response{Body: stored}.Decode(&analysis) loads a result from the service's JSON, which is how release 0.1.0
// marshalled results. It also loads what json.Marshal makes of a result now.
func (r Response) Decode(v any) error {
	if err := r.decodeInto(v); err != nil {
		return fmt.Errorf("fileverity: the body cannot be decoded into %T: %w", v, err)
	}
	return nil
}

func (r Response) decodeInto(v any) error {
	err := json.Unmarshal(r.Body, v)
	into, isResource := resourceIn(v)
	var fields map[string]json.RawMessage
	if !isResource || json.Unmarshal(r.Body, &fields) != nil {
		return err
	}
	if errors.As(err, new(*json.UnmarshalTypeError)) {
		// One of our fields may have any type, but one of the user's may not.
		// encoding/json reports only the first mismatch, so decode again without ours.
		for _, name := range into.fieldNames() {
			delete(fields, name)
		}
		rest, _ := json.Marshal(fields) // they were JSON a moment ago
		err = json.Unmarshal(rest, v)
	}
	if err != nil {
		return err
	}
	if _, marshalled := fields["fileverity_response"]; marshalled {
		return nil // json.Unmarshal has filled it all
	}
	r.Body = bytes.Clone(r.Body) // a database driver may reuse it
	return into.decode(r)
}

// resourceIn finds the resource that v points to, directly or as in: var a *Analysis; Decode(&a).
func resourceIn(v any) (resource, bool) {
	if p := reflect.ValueOf(v); p.Kind() == reflect.Pointer && p.Elem().Kind() == reflect.Pointer && !p.Elem().IsNil() {
		v = p.Elem().Interface()
	}
	found, ok := v.(resource)
	return found, ok && found.fieldNames() != nil
}
