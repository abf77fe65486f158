package wire

import (
	"bytes"
	"encoding"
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
	const usualSize = 128
	body := bytes.NewBuffer(make([]byte, 0, usualSize))
	separator := byte('{')
	for _, f := range fields {
		body.WriteByte(separator)
		if err := f.writeTo(body); err != nil {
			return nil, err
		}
		separator = ','
	}
	ending, err := encodeEnding(extra, fields...)
	return append(body.Bytes(), ending...), err
}

func (f field) writeTo(body *bytes.Buffer) error {
	if f.value == "" {
		return fmt.Errorf("%s is empty: set it", f.param)
	}
	body.WriteByte('"')
	body.WriteString(f.name)
	body.WriteString(`":`)
	if strings.ContainsFunc(f.value, mayNeedEscaping) {
		return writeValue(body, f.param, f.value)
	}
	// A model or an id needs no encoder, and so no allocation.
	body.WriteByte('"')
	body.WriteString(f.value)
	body.WriteByte('"')
	return nil
}

func mayNeedEscaping(r rune) bool {
	return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r)
}

// encodeEnding returns what follows the fields of an object: the members of extra, and the closing brace.
func encodeEnding(extra map[string]any, fields ...field) (string, error) {
	if len(extra) == 0 {
		return "}", nil
	}
	for name := range extra {
		for _, f := range fields {
			if strings.EqualFold(name, f.name) {
				return "", fmt.Errorf("the key %q in Extra collides with %s: set that field, and remove the key", name, f.param)
			}
		}
	}
	object, err := encodeValue("Extra", extra)
	if err != nil {
		return "", err
	}
	return "," + string(object[len("{"):]), nil
}

func encodeValue(param string, value any) ([]byte, error) {
	var body bytes.Buffer
	if err := writeValue(&body, param, value); err != nil {
		return nil, err
	}
	if !utf8.Valid(body.Bytes()) { // a json.RawMessage passes through unchecked
		return nil, notUTF8(param)
	}
	return body.Bytes(), nil
}

// writeValue writes value as JSON, but refuses the invalid UTF-8 that encoding/json silently replaces.
func writeValue(body *bytes.Buffer, param string, value any) error {
	start := body.Len()
	if err := json.NewEncoder(body).Encode(value); err != nil {
		return fmt.Errorf("%s cannot be sent as JSON: %w", param, err)
	}
	body.Truncate(body.Len() - len("\n"))
	// Looking for a replacement character is much quicker than validating, and there is seldom one.
	written := body.Bytes()[start:]
	mayBeReplaced := bytes.Contains(written, []byte(`\ufffd`)) || bytes.Contains(written, []byte("\ufffd"))
	if mayBeReplaced && (visited{}).hasInvalidText(reflect.ValueOf(value)) {
		return notUTF8(param)
	}
	return nil
}

func notUTF8(subject string) error {
	return fmt.Errorf("%s is not valid UTF-8: convert it from its encoding first", subject)
}

// visited holds the pointers, maps and slices that a search has been through, so that it does not follow a cycle for ever.
type visited map[visit]bool

type visit struct {
	kind    reflect.Type
	address uintptr
	length  int
}

// hasInvalidText searches all the text in v that encoding/json would write.
func (seen visited) hasInvalidText(v reflect.Value) bool {
	if !v.IsValid() || implements[json.Marshaler](v.Type()) {
		return false
	}
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		here := visit{kind: v.Type(), address: v.Pointer()}
		if kind == reflect.Slice {
			here.length = v.Len()
		}
		if v.IsNil() || seen[here] {
			return false
		}
		seen[here] = true
	}
	if v.CanAddr() && implements[encoding.TextMarshaler](v.Type()) {
		v = v.Addr()
	}
	if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](v); ok && v.Kind() != reflect.Interface {
		text, _ := marshaler.MarshalText() // the encoder has met any error
		return !utf8.Valid(text)
	}
	switch v.Kind() {
	case reflect.String:
		return !utf8.ValidString(v.String())
	case reflect.Interface, reflect.Pointer:
		return seen.hasInvalidText(v.Elem())
	case reflect.Map, reflect.Slice, reflect.Array:
		if v.Kind() != reflect.Map && v.Type().Elem().Kind() == reflect.Uint8 {
			return false
		}
		for key, element := range v.Seq2() {
			if seen.hasInvalidText(key) || seen.hasInvalidText(element) {
				return true
			}
		}
	case reflect.Struct:
		for _, f := range reflect.VisibleFields(v.Type()) {
			element, err := v.FieldByIndexErr(f.Index)
			if err == nil && f.IsExported() && !f.Anonymous && f.Tag.Get("json") != "-" && seen.hasInvalidText(element) {
				return true
			}
		}
	}
	return false
}

func implements[I any](t reflect.Type) bool {
	wanted := reflect.TypeFor[I]()
	return t.Kind() != reflect.Interface && (t.Implements(wanted) || reflect.PointerTo(t).Implements(wanted))
}
