package fileveritytest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// body is a request's body, and what stands for it when two requests are compared.
type body struct {
	raw         []byte
	upload      *Upload
	fingerprint [sha256.Size]byte
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// readBody compares JSON byte for byte, which is the strictest reading of "the same body".
func readBody(r *http.Request) (body, error) {
	if form, err := r.MultipartReader(); err == nil {
		return readForm(form)
	}
	raw, err := io.ReadAll(r.Body)
	return body{raw: raw, fingerprint: sha256.Sum256(raw)}, err
}

// readForm compares by fields and file content, so the boundary, the order and the file's name do not matter.
func readForm(form *multipart.Reader) (body, error) {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	var upload *Upload
	var parts []string
	fields := map[string]string{}
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a form that is cut short gives a wrapped one
			slices.Sort(parts)
			return body{upload: upload, fingerprint: sha256.Sum256([]byte(strings.Join(parts, "\n")))}, nil
		}
		if err != nil {
			return body{}, err
		}

		var value strings.Builder
		hash := sha256.New()
		sink := io.Writer(hash)
		if part.FileName() == "" {
			sink = io.MultiWriter(hash, &value)
		}
		size, err := io.CopyBuffer(sink, part, buffer[:])
		if err != nil {
			return body{}, err
		}
		sum := hex.EncodeToString(hash.Sum(nil))
		parts = append(parts, fmt.Sprintf("%q %s", part.FormName(), sum))
		if part.FileName() == "" {
			fields[unescapeName(part.FormName())] = value.String()
			continue
		}
		upload = &Upload{
			PartName: unescapeName(part.FormName()), FileName: unescapeName(part.FileName()),
			ContentType: part.Header.Get("Content-Type"),
			Size:        size, SHA256: sum, Fields: fields,
		}
	}
}

// unescapeName undoes how browsers write a quotation mark, which mime/multipart leaves as it is.
func unescapeName(name string) string { return strings.ReplaceAll(name, "%22", `"`) }
