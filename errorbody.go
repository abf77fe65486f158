package fileverity

import (
	"cmp"
	"encoding/json"
	"regexp"
)

var (
	// Codes reach logs and metric labels, so a sentence in a code's place is taken as a message.
	codePattern = regexp.MustCompile(`^[\w.:-]{1,64}$`)
	htmlMarkup  = regexp.MustCompile(`(?is)<(?:style|script)\b.*?(?:</(?:style|script)>|$)|<[^>]*>`)
)

// parseErrorBody finds the code and message of an error answer. The shape {"error":{"code","message"}} is assumed,
// so the other places where a code commonly sits are read too.
func parseErrorBody(body []byte) (Code, string) {
	var outer struct {
		Error   json.RawMessage `json:"error"`
		Code    string          `json:"code"`
		Message string          `json:"message"`
	}
	var inner struct {
		Code    string `json:"code"`
		Type    string `json:"type"`
		Message string `json:"message"`
	}
	var plain string
	// Whatever is missing or of another type stays empty.
	_ = json.Unmarshal(body, &outer)
	_ = json.Unmarshal(outer.Error, &inner)
	_ = json.Unmarshal(outer.Error, &plain)

	var code Code
	message := cmp.Or(inner.Message, outer.Message)
	for _, candidate := range []string{inner.Code, outer.Code, inner.Type, plain} {
		switch c := Code(candidate); {
		case !codePattern.MatchString(candidate):
			message = cmp.Or(message, candidate)
		case code == "" || c == ErrIdempotencyMismatch || c == ErrIdempotencyInProgress && code != ErrIdempotencyMismatch:
			code = c
		}
	}
	if code == "" && message == "" {
		message = excerpt(body)
	}
	return code, message
}

// excerpt is the start of a body's text, such as a proxy's error page.
func excerpt(body []byte) string {
	const scanned, shown = 16 << 10, 160
	return oneLine(string(htmlMarkup.ReplaceAll(body[:min(len(body), scanned)], []byte(" "))), shown)
}
