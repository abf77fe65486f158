package upload

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Layout is everything in a multipart body but its boundary and the file's bytes.
type Layout struct {
	Fields      map[string]string
	PartName    string
	FileName    string
	ContentType string // detected when empty
}

// Form is a multipart body: some fields, then one file.
// It is framed here, not by mime/multipart, whose escaping differs between Go releases.
type Form struct {
	head, tail string
	content    *Content
}

// NewForm frames content.
func NewForm(layout Layout, boundary string, content *Content) *Form {
	contentType := layout.ContentType
	if contentType == "" {
		contentType = content.detectType(layout.FileName)
	}
	opening := "--" + boundary + "\r\nContent-Disposition: form-data; name="
	var head strings.Builder
	for _, name := range slices.Sorted(maps.Keys(layout.Fields)) {
		head.WriteString(opening + quote(name) + "\r\n\r\n" + layout.Fields[name] + "\r\n")
	}
	head.WriteString(opening + quote(layout.PartName) + "; filename=" + quote(layout.FileName) +
		"\r\nContent-Type: " + contentType + "\r\n\r\n")
	return &Form{head: head.String(), tail: "\r\n--" + boundary + "--\r\n", content: content}
}

// Size is the length of the whole body.
func (f *Form) Size() int64 {
	return int64(len(f.head)+len(f.tail)) + f.content.size
}

// quote writes a name in UTF-8, as browsers do: a quotation mark, and bytes that a header cannot hold, are percent-encoded.
// A backslash is doubled, or many parsers would take it as escaping whatever follows, even the closing quote.
func quote(s string) string {
	quoted := append(make([]byte, 0, len(s)+2), '"')
	for len(s) > 0 {
		r, width := utf8.DecodeRuneInString(s)
		switch {
		case r == '\\':
			quoted = append(quoted, '\\', s[0])
		case r == '"' || r < ' ' || r == 0x7f || r == utf8.RuneError && width == 1:
			quoted = fmt.Appendf(quoted, "%%%02X", s[0])
		default:
			quoted = append(quoted, s[:width]...)
		}
		s = s[width:]
	}
	return string(append(quoted, '"'))
}
