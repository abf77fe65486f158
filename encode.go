package fileverity

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// field is a required text field of a request.
type field struct {
	param string // its name in the caller's code
	name  string // its name in the JSON
	value string
}

// encodeObject writes the fields in order, then extra sorted by name, with no white space.
// A key that a user stored works only with the same bytes, so this format is fixed for good.
func encodeObject(extra map[string]any, fields ...field) ([]byte, error) {
	var rest []byte
	if len(extra) > 0 {
		var err error
		if rest, err = encodeValue("Extra", extra); err != nil {
			return nil, err
		}
	}
	size := len(rest) + len("{}")
	for _, f := range fields {
		if err := f.check(extra); err != nil {
			return nil, err
		}
		size += len(f.name) + len(`"":"",`) + len(f.value) + len(f.value)/16 // with room for some escapes
	}

	body := append(make([]byte, 0, size), '{')
	for _, f := range fields {
		body = append(appendString(body, f.name), ':')
		body = append(appendString(body, f.value), ',')
	}
	if rest != nil {
		return append(body, rest[1:]...), nil
	}
	body[len(body)-1] = '}'
	return body, nil
}

func appendString(body []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always encodes
	return append(body, quoted...)
}

func (f field) check(extra map[string]any) error {
	if f.value == "" {
		return fmt.Errorf("%s is empty: set it", f.param)
	}
	if !utf8.ValidString(f.value) {
		return notUTF8(f.param)
	}
	for name := range extra {
		if strings.EqualFold(name, f.name) {
			return fmt.Errorf("the key %q in Extra collides with %s: set that field, and remove the key", name, f.param)
		}
	}
	return nil
}

// encodeValue is json.Marshal, but refuses the invalid UTF-8 that it would silently replace.
func encodeValue(param string, value any) ([]byte, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be sent as JSON: %w", param, err)
	}
	if !utf8.Valid(body) || hasInvalidText(reflect.ValueOf(value)) {
		return nil, notUTF8("text in " + param)
	}
	return body, nil
}

func notUTF8(subject string) error {
	return fmt.Errorf("%s is not valid UTF-8: convert it from its encoding first", subject)
}

// hasInvalidText looks where json.Marshal has already been, so it meets no cycle.
func hasInvalidText(v reflect.Value) bool {
	if !v.IsValid() || encodesItself(v.Type()) {
		return false
	}
	switch v.Kind() {
	case reflect.String:
		return !utf8.ValidString(v.String())
	case reflect.Interface, reflect.Pointer:
		return hasInvalidText(v.Elem())
	case reflect.Map, reflect.Slice, reflect.Array:
		if v.Kind() != reflect.Map && v.Type().Elem().Kind() == reflect.Uint8 {
			return false
		}
		for key, element := range v.Seq2() {
			if hasInvalidText(key) || hasInvalidText(element) {
				return true
			}
		}
	case reflect.Struct:
		for _, f := range reflect.VisibleFields(v.Type()) {
			element, err := v.FieldByIndexErr(f.Index)
			if err == nil && f.IsExported() && !f.Anonymous && f.Tag.Get("json") != "-" && hasInvalidText(element) {
				return true
			}
		}
	}
	return false
}

func encodesItself(t reflect.Type) bool {
	return t.Kind() != reflect.Interface && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]())
}
