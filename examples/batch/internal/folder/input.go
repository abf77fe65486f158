package folder

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxTextBytes = 16 << 20
	chunkBytes   = 1 << 20
)

var (
	// This list is fixed, because a file that changed endpoints between two runs would be billed at both.
	textExtensions = []string{".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".csv", ".tsv", ".log", ".srt", ".html", ".htm", ".xml", ".json"}
	pemPrivateKey  = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY`)

	errEmpty    = errors.New("it is empty")
	errChanging = errors.New("it is being written to: run again when that has finished")
)

// Content is what reading a file showed.
type Content struct {
	Sum             [sha256.Size]byte
	holdsPrivateKey bool
}

// Inspect hashes a file, and refuses one that could not be sent.
func (f *Folder) Inspect(ctx context.Context, file string) (Content, error) {
	in, err := f.open(file)
	if err != nil {
		return Content{}, err
	}
	defer in.Close()

	var content Content
	if in.IsText(file) {
		text, err := in.Text()
		if err != nil {
			return Content{}, err
		}
		content.holdsPrivateKey = pemPrivateKey.MatchString(text)
	}
	content.Sum, err = in.hash(ctx)
	return content, err
}

// Open opens a file for sending. It fails unless the file still has the hash that Inspect gave.
func (f *Folder) Open(ctx context.Context, file string, sum [sha256.Size]byte) (*Input, error) {
	in, err := f.open(file)
	if err != nil {
		return nil, err
	}
	now, err := in.hash(ctx)
	if err != nil || now != sum {
		in.Close()
		return nil, cmp.Or(err, errChanging)
	}
	return in, nil
}

// Input is an open file.
type Input struct {
	file  unchangedFile
	start []byte // the first chunk, which is all of most files
}

func (f *Folder) open(file string) (*Input, error) {
	full := f.fullPath(file)
	info, err := os.Stat(full) // before it is opened, since opening a named pipe would block for ever
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() == 0:
		return nil, errEmpty
	}
	opened, err := os.Open(full)
	if err != nil {
		return nil, err
	}
	in := &Input{file: unchangedFile{opened, info}, start: make([]byte, min(info.Size(), chunkBytes))}
	if err := in.file.fill(in.start, 0); err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// Close closes the file.
func (in *Input) Close() { _ = in.file.Close() }

func (in *Input) size() int64 { return in.file.before.Size() }

func (in *Input) isHeldWhole() bool { return int64(len(in.start)) == in.size() }

func (in *Input) hash(ctx context.Context) (sum [sha256.Size]byte, err error) {
	hash := sha256.New()
	hash.Write(in.start)
	chunk := make([]byte, min(in.size()-int64(len(in.start)), chunkBytes))
	for offset := int64(len(in.start)); offset < in.size(); offset += chunkBytes {
		chunk = chunk[:min(in.size()-offset, chunkBytes)]
		if err := cmp.Or(ctx.Err(), in.file.fill(chunk, offset)); err != nil {
			return sum, err
		}
		hash.Write(chunk)
	}
	return [sha256.Size]byte(hash.Sum(nil)), nil
}

// IsText tells whether the content, under that name, goes to the endpoint for texts.
func (in *Input) IsText(name string) bool {
	if extension := extensionOf(name); extension != "" {
		return slices.Contains(textExtensions, extension)
	}
	return strings.HasPrefix(http.DetectContentType(in.start), "text/plain")
}

// Text returns the content without its byte order mark.
func (in *Input) Text() (string, error) {
	if in.size() > maxTextBytes {
		return "", fmt.Errorf("it is a text of more than %d MiB: split it", maxTextBytes>>20)
	}
	content := in.start
	if !in.isHeldWhole() {
		content = make([]byte, in.size())
		if err := in.file.fill(content, 0); err != nil {
			return "", err
		}
	}
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	switch {
	case len(content) == 0:
		return "", errEmpty
	case bytes.IndexByte(content, 0) >= 0:
		return "", errors.New("it has NUL bytes, as UTF-16 does: save it as UTF-8")
	case !utf8.Valid(content):
		return "", errors.New("it is not valid UTF-8: save it as UTF-8")
	}
	return string(content), nil
}

// Reader returns the content for an upload.
func (in *Input) Reader() io.Reader {
	if in.isHeldWhole() {
		return bytes.NewReader(in.start)
	}
	return in.file
}

// unchangedFile fails Stat once the file has changed. The client calls Stat before it reads a file
// and again before it lets the last byte go, so no other content is ever sent under the file's hash.
type unchangedFile struct {
	*os.File
	before os.FileInfo
}

func (f unchangedFile) Stat() (os.FileInfo, error) {
	now, err := f.File.Stat()
	if err == nil && (!os.SameFile(now, f.before) || now.Size() != f.before.Size() || !now.ModTime().Equal(f.before.ModTime())) {
		err = errChanging
	}
	return now, err
}

func (f unchangedFile) fill(buffer []byte, offset int64) error {
	_, readErr := f.ReadAt(buffer, offset)
	_, statErr := f.Stat()
	return cmp.Or(statErr, readErr)
}
