package fileverity

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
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
	if isNil(r) {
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

// filePart is the file in a request.
type filePart struct {
	source   *upload.Source
	layout   upload.Layout
	progress func(sent, total int64)
	content  *upload.Content // nil until it is opened
}

// openFile makes the call's file, if it has one, ready to be sent. The trail has an ending if the call cannot go on.
func (c call) openFile(ctx context.Context) (call, trail) {
	if c.file == nil || c.file.content != nil {
		return c, trail{}
	}
	var err error
	opened, ending := *c.file, c.lapse(ctx) // before a stream is used up for nothing
	if ending == goesOn {
		if opened.content, err = opened.source.Open(ctx, c.maxSpoolBytes, c.intent != nil); err == nil {
			c.file = &opened
			return c, trail{}
		}
		ending = c.lapse(ctx)
	}
	if ending != goesOn {
		return c, trail{step: step{ending: ending}}
	}
	return c, unsent(sourceFailed(err, c.settings))
}

func (f *filePart) close() {
	if f != nil {
		f.content.Close()
	}
}

// sourceFailed tells a source that is wrong from one that is only out of reach for now.
func sourceFailed(err error, s settings) verdict {
	if errors.Is(err, upload.ErrTooLarge) {
		err = fmt.Errorf("%w: the limit is %d bytes; upload it from a file, or raise WithMaxSpoolBytes", err, s.maxSpoolBytes)
	}
	if !upload.MayPass(err) {
		return invalid(fmt.Errorf("the file in Source cannot be uploaded: %w", err))
	}
	return verdict{outcome: OutcomeNotRun, retryable: true, cause: err,
		message: "the file in Source cannot be read for now (a stream must be opened again, for a new Source)"}
}
