package fileverity

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
)

// Do calls a JSON endpoint that has no method here. path is relative to the base URL, is already escaped,
// and may have a query. in is sent as JSON unless it is nil; the answer is decoded into out unless that is nil.
//
// A POST gets an idempotency key and is safe to repeat with it, like every other. A GET is retried too.
// Any other method is sent once and without a key, since the service documents no protection for it.
func (c *Client) Do(ctx context.Context, method, path string, in, out any, opts ...CallOption) (*Response, error) {
	result, err := invoke(ctx, c, customRequest(method, path, in, out), opts, &customResult{out: out})
	if err != nil {
		return nil, err
	}
	return &result.response, nil
}

func customRequest(method, path string, in, out any) (req request) {
	req.target, req.problem = parseTarget(strings.ToUpper(method), path)
	switch v := reflect.ValueOf(out); {
	case req.problem != nil:
	case out != nil && (v.Kind() != reflect.Pointer || v.IsNil()):
		req.problem = errors.New("out cannot be decoded into: pass a non-nil pointer, or nil")
	case in != nil:
		req.json, req.problem = encodeValue("in", in)
	}
	return req
}

// customResult decodes for Do.
type customResult struct {
	out      any
	response Response
}

func (r *customResult) decode(response Response) error {
	r.response = response
	switch {
	case r.out != nil:
		return response.decodeInto(r.out)
	case len(response.Body) > 0 && !json.Valid(response.Body):
		return errors.New("it is not JSON")
	}
	return nil
}
