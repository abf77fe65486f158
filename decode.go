package fileverity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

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
	if p := reflect.ValueOf(v); p.Kind() == reflect.Pointer && p.Elem().Kind() == reflect.Pointer && !p.Elem().IsNil() {
		v = p.Elem().Interface() // as in: var a *Analysis; Decode(&a)
	}
	into, isResource := v.(resource)
	if !isResource || into.fieldNames() == nil {
		return err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(r.Body, &fields) != nil {
		return err
	}
	if errors.As(err, new(*json.UnmarshalTypeError)) {
		// A field of ours may have any type. Only the first mismatch is reported, so look again without ours.
		for _, name := range into.fieldNames() {
			delete(fields, name)
		}
		rest, _ := json.Marshal(fields) // they were JSON a moment ago
		err = json.Unmarshal(rest, v)
	}
	if _, marshalled := fields["fileverity_response"]; err != nil || marshalled {
		return err
	}
	r.Body = bytes.Clone(r.Body) // a database driver may reuse it
	return into.decode(r)
}

// unlessTypeError lets a field of another type than expected stay empty.
func unlessTypeError(err error) error {
	if err != nil && errors.As(err, new(*json.UnmarshalTypeError)) {
		return nil
	}
	return err
}

func lacks(what string) error { return errors.New("it has no " + what) }

// decodeIdentified decodes an object that is of no use without the id that lands in *id.
func decodeIdentified(body []byte, into any, id *string) error {
	if err := unlessTypeError(json.Unmarshal(body, into)); err != nil || *id != "" {
		return err
	}
	return lacks(`text in "id"`)
}
