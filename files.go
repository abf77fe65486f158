package fileverity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go/internal/upload"
)

const filePartName = "file" // assumed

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
// unless the cause may pass, as a full disk or a lost connection may: then the error is retryable.
func (c *Client) UploadFile(ctx context.Context, params UploadFileParams, opts ...CallOption) (*File, error) {
	return invoke(ctx, c, params.request(), opts, &File{})
}

func (p UploadFileParams) request() request {
	layout, err := p.layout()
	return request{target: uploadFileEndpoint.target(), file: &filePart{source: p.Source.content, layout: layout, progress: p.Progress}, problem: err}
}

func (p UploadFileParams) layout() (upload.Layout, error) {
	layout := upload.Layout{
		Fields: p.Fields, PartName: cmp.Or(p.PartName, filePartName), FileName: p.Source.name, ContentType: p.ContentType,
	}
	switch {
	case p.Source.content == nil:
		return layout, errors.New("the file in Source is missing: set it with FromPath, FromBytes, or FromReader and a reader that is not nil")
	case layout.FileName == "":
		return layout, errors.New(`the file in Source has no name: give it one, such as "photo.jpg"`)
	case p.ContentType != "" && !isMediaType(p.ContentType):
		return layout, fmt.Errorf(`the ContentType %q is not a media type: use one such as "image/jpeg", or leave it empty`, p.ContentType)
	}
	for name, value := range p.Fields {
		if name == "" || name == layout.PartName {
			return layout, fmt.Errorf("the name %q in Fields is empty or is that of the file's part: rename it", name)
		}
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return layout, notUTF8("text in Fields")
		}
	}
	return layout, nil
}

func isMediaType(s string) bool {
	mediaType, _, err := mime.ParseMediaType(s)
	return err == nil && strings.Contains(mediaType, "/") && printableASCII(s)
}

func (f *File) decode(response Response) error {
	*f = File{}
	err := decodeIdentified(response.Body, f, &f.ID)
	f.Response = response
	return err
}

func (f *File) fieldNames() []string { return namesUnlessNil(f, "id") }
