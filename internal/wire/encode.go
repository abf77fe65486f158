package wire

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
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
	if bytes.Contains(body.Bytes()[start:], []byte("\ufffd")) && hasInvalidText(value) {
		return notUTF8(param)
	}
	return nil
}

// hasInvalidText encodes value again by the same rules, except that invalid UTF-8 is an error.
func hasInvalidText(value any) bool {
	_, err := jsonv2.Marshal(value, json.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false))
	return err != nil
}

func notUTF8(subject string) error {
	return fmt.Errorf("%s is not valid UTF-8: convert it from its encoding first", subject)
}
