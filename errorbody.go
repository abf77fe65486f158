package fileverity

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

var (
	// Codes reach logs and metric labels, so a sentence in a code's place is taken as a message.
	codePattern = regexp.MustCompile(`^[\w.:-]{1,64}$`)
	// Where a message is as likely as a code, only words joined by underscores count as a code.
	joinedWords = regexp.MustCompile(`^[a-z0-9]+(_[a-z0-9]+)+$`)
	// RFC 9457 names a problem by a URI, such as https://example.com/problems/out-of-credit.
	problemName = regexp.MustCompile(`[/:#]([a-z]+(?:[_-][a-z]+)*)/?$`)
	htmlMarkup  = regexp.MustCompile(`(?is)<(?:style|script)\b.*?(?:</(?:style|script)>|$)|<[^>]*>`)
)

// errorBody is what an error answer says.
type errorBody struct {
	code    Code
	message string
}

// isServicesOwn takes a JSON error with a code as the service's. A gateway's {"error":"Forbidden"} only repeats its status.
func (b errorBody) isServicesOwn(status int) bool {
	return b.code != "" && string(b.code) != http.StatusText(status) && string(b.code) != strconv.Itoa(status)
}

// parseErrorBody finds the code and message of an error answer. The shape {"error":{"code","message"}} is assumed,
// so the other common ones are read too: "detail", "errors" and RFC 9457.
func parseErrorBody(body []byte) errorBody {
	var top map[string]any
	if len(body) <= exchange.MaxErrorBody {
		_ = json.Unmarshal(body, &top) // what is not an object says nothing
	}
	objects, sentences := []map[string]any{}, []any{}
	for _, place := range []any{top["error"], top["errors"], top["detail"], top} {
		elements, isList := place.([]any)
		if !isList {
			elements = []any{place}
		}
		for _, element := range elements {
			if object, ok := element.(map[string]any); ok {
				objects = append(objects, object)
			} else {
				sentences = append(sentences, element)
			}
		}
	}

	var b errorBody
	for _, object := range objects {
		b.offer(object["code"], codePattern)
		b.message = cmp.Or(b.message, textOf(object["message"]), textOf(object["msg"]))
	}
	for _, object := range objects[:len(objects)-1] {
		b.offer(object["type"], codePattern)
		b.message = cmp.Or(b.message, textOf(object["detail"]), textOf(object["title"]))
	}
	b.offer(top["error"], codePattern)
	if kind := textOf(top["type"]); joinedWords.MatchString(kind) {
		b.offer(kind, codePattern)
	} else if name := problemName.FindStringSubmatch(kind); name != nil && kind != "about:blank" {
		b.offer(strings.ReplaceAll(name[1], "-", "_"), codePattern)
	}
	for _, sentence := range append(sentences, top["title"]) {
		b.offer(sentence, joinedWords)
	}

	if slices.Contains(clientCodes, b.code) {
		b.code = "server_" + b.code
	}
	if b.code == "" && b.message == "" {
		b.message = excerpt(body)
	}
	return b
}

// offer takes value as the code if it looks like one, and otherwise as the message. The first of each stands,
// but a documented code replaces a vaguer one, such as "conflict".
func (b *errorBody) offer(value any, looksLikeCode *regexp.Regexp) {
	rank := func(code Code) int {
		return slices.Index([]Code{ErrInternal, ErrServiceUnavailable, ErrIdempotencyInProgress, ErrIdempotencyMismatch}, code)
	}
	switch text := textOf(value); {
	case !looksLikeCode.MatchString(text) || !codePattern.MatchString(text):
		if text != string(b.code) {
			b.message = cmp.Or(b.message, text)
		}
	case b.code == "" || rank(Code(text)) > rank(b.code):
		b.code = Code(text)
	}
}

func textOf(value any) string {
	text, _ := value.(string)
	return text
}

// excerpt is the start of a body's text, such as a proxy's error page.
func excerpt(body []byte) string {
	const scanned, shown = 16 << 10, 160
	return oneLine(string(htmlMarkup.ReplaceAll(body[:min(len(body), scanned)], []byte(" "))), shown)
}
