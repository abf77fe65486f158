package fileverity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

// decodeObject fills the fields of into that have the expected type, and leaves the others empty.
func decodeObject(body []byte, into any) error {
	err := json.Unmarshal(body, into)
	if err == nil {
		return nil
	}
	if errors.As(err, new(*json.UnmarshalTypeError)) {
		return nil
	}
	return fmt.Errorf("it is not JSON: %q", excerpt(body))
}

func lacks(what string) error { return errors.New("it has no " + what) }

// number tells a 0 that the service sent from one that stands for null, a missing field or another type.
type number struct {
	value   float64
	present bool
}

func (n *number) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseFloat(string(data), 64)
	*n = number{value: value, present: err == nil}
	return nil
}

// marshalResult gives the service's body or, for a result that was built by hand, its fields.
func marshalResult(response Response, fields any) ([]byte, error) {
	if len(response.Body) > 0 {
		return response.Body, nil
	}
	return json.Marshal(fields)
}

// unmarshalResult is the way back from marshalResult.
func unmarshalResult(data []byte, into result) error {
	if string(data) == "null" {
		return nil
	}
	if err := into.decode(Response{Body: bytes.Clone(data)}); err != nil {
		return fmt.Errorf("fileverity: the JSON is not the expected result: %w", err)
	}
	return nil
}

// decodeIdentified decodes an object that is of no use without the id that lands in *id.
func decodeIdentified(body []byte, into any, id *string) error {
	if err := decodeObject(body, into); err != nil || *id != "" {
		return err
	}
	return lacks(`text in "id"`)
}
