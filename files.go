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

	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/upload"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// UploadFileParams is the input of [Client.UploadFile].
type UploadFileParams struct {
	Source Source
	// ContentType overrides the type that is detected from the content and the file name.
	ContentType string
	// Progress, if set, is told how many of the file's bytes have gone out, from 0 again with each attempt.
	// It runs on another goroutine, one call at a time, and must not block.
	Progress func(sent, total int64)
	// PartName names the form part that holds the file. The default is "file".
	PartName string
	// Fields are more form fields, sent before the file.
	Fields map[string]string
}

// File is an uploaded file.
type File struct {
	// ID is never empty. Pass it as [CreateAnalysisParams.File].
	ID       string   `json:"id"`
	Response Response `json:"fileverity_response,omitzero"`
}

// UploadFile streams a file to the service, with the same bytes in every attempt.
// It starts no check. Repeated with its key and the same content, it stores one file and returns the same ID.
//
// If the source fails or changes during the call, the service never gets a whole request. That is [ErrInvalidArgument],
// unless the cause is temporary, such as a full disk or a lost connection: then the error is retryable.
func (c *Client) UploadFile(ctx context.Context, params UploadFileParams, opts ...CallOption) (*File, error) {
	return c.invoke(ctx, params.request(), opts, &File{})
}

func (p UploadFileParams) request() wire.Request {
	layout := upload.Layout{Fields: p.Fields, PartName: p.PartName, FileName: p.Source.name, ContentType: p.ContentType}
	return wire.UploadFile(p.Source.content, layout, p.Progress)
}

func (f *File) decode(response Response) error {
	*f = File{}
	err := wire.ReadIdentified(response.Body, f, &f.ID)
	f.Response = response
	return err
}

func (f *File) fieldNames() []string { return namesUnlessNil(f, "id") }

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

// openFile makes the call's file ready to be sent. If it succeeds, the caller closes the file.
func (c *call) openFile(ctx context.Context) error {
	stop := c.checkStop(ctx) // before a stream is used up for nothing
	if stop != notStopped {
		return c.errorOf(ctx, &callState{stop: stop})
	}
	err := c.File.Open(ctx, c.maxSpoolBytes, c.intent != nil)
	if err == nil {
		return nil
	}
	if stop := c.checkStop(ctx); stop != notStopped {
		return c.errorOf(ctx, &callState{stop: stop})
	}
	// A file is often gone because its intent is answered or erased, and the error should say so.
	if c.intent != nil && c.intent.Read(ctx) == nil && c.intent.Status().State == intent.Erased {
		return c.refusal(ctx, erasedResult)
	}
	return c.refusal(ctx, sourceFailed(err, &c.settings))
}

// sourceFailed tells a source that is wrong from one that is only out of reach for now.
func sourceFailed(err error, s *settings) attemptResult {
	if errors.Is(err, upload.ErrTooLarge) {
		err = fmt.Errorf("%w: the limit is %d bytes; upload it from a file, or raise WithMaxSpoolBytes", err, s.maxSpoolBytes)
	}
	if !upload.IsTransient(err) {
		return invalid(fmt.Errorf("the file in Source cannot be uploaded: %w", err))
	}
	return attemptResult{outcome: OutcomeNotRun, cause: err,
		message: "the file in Source cannot be read for now (a stream must be opened again, for a new Source)"}
}
