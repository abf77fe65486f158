package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go/internal/idemkey"
	"github.com/fileverity/fileverity-go/internal/upload"
)

const filePartName = "file" // assumed

// File is the body of an upload. Open it before the request is hashed or sent.
type File struct {
	source   *upload.Source
	layout   upload.Layout
	progress func(sent, total int64)
	content  *upload.Content // nil until it is opened
}

// UploadFile is the request that stores a file. progress may be nil.
func UploadFile(source *upload.Source, layout upload.Layout, progress func(sent, total int64)) Request {
	layout.PartName = cmp.Or(layout.PartName, filePartName)
	file := &File{source: source, layout: layout, progress: progress}
	return Request{Target: uploadFileEndpoint.target(), File: file, Err: file.check()}
}

func (f *File) check() error {
	switch contentType := f.layout.ContentType; {
	case f.source == nil:
		return errors.New("the file in Source is missing: set it with FromPath, FromBytes, or FromReader and a reader that is not nil")
	case f.layout.FileName == "":
		return errors.New(`the file in Source has no name: give it one, such as "photo.jpg"`)
	case contentType != "" && !isMediaType(contentType):
		return fmt.Errorf(`the ContentType %q is not a media type: use one such as "image/jpeg", or leave it empty`, contentType)
	}
	for name, value := range f.layout.Fields {
		if name == "" || name == f.layout.PartName {
			return fmt.Errorf("the name %q in Fields is empty or is that of the file's part: rename it", name)
		}
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return notUTF8("text in Fields")
		}
	}
	return nil
}

func isMediaType(s string) bool {
	mediaType, _, err := mime.ParseMediaType(s)
	return err == nil && strings.Contains(mediaType, "/") && printableASCII(s)
}

// Open makes the file ready to be sent any number of times. With withHash, it reads the file once for [Request.Hash].
func (f *File) Open(ctx context.Context, maxSpoolBytes int64, withHash bool) (err error) {
	f.content, err = f.source.Open(ctx, maxSpoolBytes, withHash)
	return err
}

// Close releases what a successful Open acquired.
func (f *File) Close() { f.content.Close() }

// hash covers what the service compares: the fields and the content, but not the file's name or type.
func (f *File) hash() string {
	parts := []string{f.content.SHA256, f.layout.PartName}
	for _, name := range slices.Sorted(maps.Keys(f.layout.Fields)) {
		parts = append(parts, name, f.layout.Fields[name])
	}
	return idemkey.Hash(parts...)
}
