package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// The error codes that the service documents.
const (
	CodeMismatch    = "idempotency_mismatch"
	CodeInProgress  = "idempotency_in_progress"
	CodeUnavailable = "service_unavailable"
	CodeInternal    = "internal_error"
)

// If a body has several of documentedCodes, the one that comes later here wins.
var documentedCodes = []string{CodeInternal, CodeUnavailable, CodeInProgress, CodeMismatch}

var (
	// Codes reach logs and metric labels, so a sentence in a code's place is taken as a message.
	codePattern = regexp.MustCompile(`^[\w.:-]{1,64}$`)
	// Where a message is as likely as a code, only words joined by underscores count as a code.
	joinedWords = regexp.MustCompile(`^[a-z0-9]+(_[a-z0-9]+)+$`)
	// RFC 9457 names a problem by a URI, such as https://example.com/problems/out-of-credit.
	problemName = regexp.MustCompile(`[/:#]([a-z]+(?:[_-][a-z]+)*)/?$`)
	htmlMarkup  = regexp.MustCompile(`(?is)<(?:style|script)\b.*?(?:</(?:style|script)>|$)|<[^>]*>`)
)

// ErrorBody is what an error answer says. Either field may be empty.
type ErrorBody struct{ Code, Message string }

// HasOwnCode reports whether the body has a code that says more than the status. A gateway's {"error":"Forbidden"} has none.
func (b ErrorBody) HasOwnCode(status int) bool {
	return b.Code != "" && b.Code != http.StatusText(status) && b.Code != strconv.Itoa(status)
}

// ParseErrorBody finds the code and message of an error answer. The shape {"error":{"code","message"}} is assumed,
// so the other common ones are read too: "detail", "errors" and RFC 9457. The likeliest places come first.
func ParseErrorBody(body []byte) ErrorBody {
	var top map[string]any
	if len(body) <= exchange.MaxErrorBody {
		_ = json.Unmarshal(body, &top) // what is not an object says nothing
	}
	nested, sentences := flatten(top["error"], top["errors"], top["detail"])

	var b ErrorBody
	for _, object := range append(nested, top) {
		b.offer(object["code"], codePattern)
		b.Message = cmp.Or(b.Message, textOf(object["message"]), textOf(object["msg"]))
	}
	for _, object := range nested {
		b.offer(object["type"], codePattern)
		b.Message = cmp.Or(b.Message, textOf(object["detail"]), textOf(object["title"]))
	}
	b.offer(top["error"], codePattern)
	b.offer(codeInProblemType(textOf(top["type"])), codePattern)
	for _, sentence := range append(sentences, top["title"]) {
		b.offer(sentence, joinedWords)
	}

	if b.Code == "" && b.Message == "" {
		b.Message = Excerpt(body)
	}
	return b
}

// IsErrorInSuccess reports whether the body of a 2xx is an error: it has a documented error code, or nothing but "error".
// A body with an id is a result whatever else it holds, since an analysis that failed may say why.
func IsErrorInSuccess(body []byte) bool {
	mentions := func(word string) bool { return bytes.Contains(body, []byte(word)) }
	if len(body) > exchange.MaxErrorBody || !mentions(`"error"`) && !slices.ContainsFunc(documentedCodes, mentions) {
		return false // with no parsing, for nearly every answer
	}
	var top map[string]any
	if json.Unmarshal(body, &top) != nil || top["id"] != nil {
		return false
	}
	onlyError := len(top) == 1 && top["error"] != nil
	return onlyError || slices.Contains(documentedCodes, ParseErrorBody(body).Code)
}

// flatten sorts values, and the elements of those that are lists, into objects and everything else.
func flatten(values ...any) (objects []map[string]any, others []any) {
	for _, value := range values {
		elements, isList := value.([]any)
		if !isList {
			elements = []any{value}
		}
		for _, element := range elements {
			if object, ok := element.(map[string]any); ok {
				objects = append(objects, object)
			} else {
				others = append(others, element)
			}
		}
	}
	return objects, others
}

// codeInProblemType reads a top-level "type", which is a code or the URI of a problem.
func codeInProblemType(kind string) string {
	if joinedWords.MatchString(kind) {
		return kind
	}
	if name := problemName.FindStringSubmatch(kind); name != nil && kind != "about:blank" {
		return strings.ReplaceAll(name[1], "-", "_")
	}
	return ""
}

// offer takes value as the code if it looks like one, and otherwise as the message. The first of each stands,
// but a documented code replaces a vaguer one, such as "conflict".
func (b *ErrorBody) offer(value any, looksLikeCode *regexp.Regexp) {
	text := textOf(value)
	isCode := looksLikeCode.MatchString(text) && codePattern.MatchString(text)
	tellsMore := b.Code == "" || slices.Index(documentedCodes, text) > slices.Index(documentedCodes, b.Code)
	switch {
	case isCode && tellsMore:
		b.Code = text
	case !isCode && text != b.Code:
		b.Message = cmp.Or(b.Message, text)
	}
}

func textOf(value any) string {
	text, _ := value.(string)
	return text
}

// Excerpt is the start of a body's text, such as a proxy's error page.
func Excerpt(body []byte) string {
	const scanned, shown = 16 << 10, 160
	return OneLine(string(htmlMarkup.ReplaceAll(body[:min(len(body), scanned)], []byte(" "))), shown)
}

// OneLine makes text from outside safe for a log line or a terminal, and cuts it to limit characters.
func OneLine(text string, limit int) string {
	var line []rune
	gap := false
	for _, r := range text {
		if unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			gap = len(line) > 0
			continue
		}
		if len(line) >= limit {
			return string(line) + "…"
		}
		if gap {
			line = append(line, ' ')
			gap = false
		}
		line = append(line, r)
	}
	return string(line)
}
