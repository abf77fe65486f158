package fileverity

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/fileverity/fileverity-go/internal/upload"
)

// Source is the content of an upload and its file name. Make one with [FromPath], [FromBytes] or [FromReader].
//
// A Source stands for the bytes that it first gave. Used again, it sends those bytes or fails with [ErrInvalidArgument];
// it never sends an empty, partial or changed file.
type Source struct {
	name    string
	content *upload.Source
}

// FromPath uploads the file at path, under its base name. Each call opens the file, streams it and closes it.
func FromPath(path string) Source {
	return Source{name: filepath.Base(path), content: upload.FromPath(path)}
}

// FromBytes uploads data under the file name name. data is not copied: leave it alone until the call returns.
func FromBytes(name string, data []byte) Source {
	return FromReader(name, bytes.NewReader(data))
}

// FromReader uploads what is left of r under the file name name, and never closes r.
//
// A reader that can seek, such as a file or a multipart.File, is read in place. Any other is read to its end before
// anything is sent: into memory below 256 KiB, and otherwise into a private temporary file that is gone when the call
// returns, up to [WithMaxSpoolBytes]. To repeat a call with a stream that large, open it again for a new Source.
func FromReader(name string, r io.Reader) Source {
	if v := reflect.ValueOf(r); r == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return Source{}
	}
	return Source{name: baseName(name), content: upload.FromReader(r)}
}

// Some browsers send a whole Windows path as a file's name. Elsewhere a backslash is part of the name.
var windowsPath = regexp.MustCompile(`^([A-Za-z]:|\.{0,2})\\`)

// baseName is the same on every host, unlike filepath.Base.
func baseName(name string) string {
	separators := "/"
	if windowsPath.MatchString(name) {
		separators = `/\`
	}
	return name[strings.LastIndexAny(name, separators)+1:]
}

func sourceProblem(err error, s settings) error {
	if errors.Is(err, upload.ErrTooLarge) {
		err = fmt.Errorf("%w: the limit is %d bytes; upload it from a file, or raise WithMaxSpoolBytes", err, s.maxSpoolBytes)
	}
	return fmt.Errorf("the file in Source cannot be uploaded: %w", err)
}
