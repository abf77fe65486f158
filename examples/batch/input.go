package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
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
	// Fixed, because a file that changed endpoints between two runs would be billed at both.
	textExtensions = []string{".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".csv", ".tsv", ".log", ".srt", ".html", ".htm", ".xml", ".json"}
	byteOrderMark  = []byte("\ufeff")
	privateKey     = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY`)

	errChanging = errors.New("it is being written to: run again when that has finished")
)

// input is what reading a file showed.
type input struct {
	sha256          string
	info            os.FileInfo
	startsAsText    bool
	holdsPrivateKey bool
}

// isText tells which endpoint the content goes to, under that name.
func (in input) isText(name string) bool {
	if extension := extensionOf(name); extension != "" {
		return slices.Contains(textExtensions, extension)
	}
	return in.startsAsText
}

// readInput hashes a file, and refuses one that could not be sent.
func readInput(ctx context.Context, path, name string) (in input, err error) {
	// Opening a named pipe would block for ever.
	if in.info, err = os.Stat(path); err != nil {
		return input{}, err
	}
	switch {
	case !in.info.Mode().IsRegular():
		return input{}, errors.New("it is not a regular file")
	case in.info.Size() == 0:
		return input{}, errors.New("it is empty")
	}
	file, err := in.open(path)
	if err != nil {
		return input{}, err
	}
	defer file.Close()

	hash, chunk := sha256.New(), make([]byte, min(in.info.Size(), chunkBytes))
	var text []byte
	for left := in.info.Size(); left > 0; left -= int64(len(chunk)) {
		chunk = chunk[:min(left, int64(len(chunk)))]
		if _, err := io.ReadFull(file, chunk); err != nil || ctx.Err() != nil {
			return input{}, fmt.Errorf("reading it: %w", errors.Join(err, ctx.Err()))
		}
		if left == in.info.Size() {
			in.startsAsText = strings.HasPrefix(http.DetectContentType(chunk), "text/plain")
		}
		if hash.Write(chunk); in.isText(name) {
			if in.info.Size() > maxTextBytes {
				return input{}, fmt.Errorf("it is a text of more than %d MiB: split it", maxTextBytes>>20)
			}
			text = append(text, chunk...)
		}
	}
	if _, err := file.Stat(); err != nil {
		return input{}, err
	}
	if in.isText(name) {
		_, err = textOf(text)
	}
	in.sha256, in.holdsPrivateKey = hex.EncodeToString(hash.Sum(nil)), privateKey.Match(text)
	return in, err
}

func textOf(content []byte) ([]byte, error) {
	switch content = bytes.TrimPrefix(content, byteOrderMark); {
	case len(content) == 0:
		return nil, errors.New("it is empty")
	case bytes.IndexByte(content, 0) >= 0:
		return nil, errors.New("it has NUL bytes, as UTF-16 does: save it as UTF-8")
	case !utf8.Valid(content):
		return nil, errors.New("it is not valid UTF-8: save it as UTF-8")
	}
	return content, nil
}

// unchangedFile fails Stat unless it is the file that was hashed. The client calls Stat before it reads a file
// and again before it lets the last byte go, so no other content is ever sent under that hash.
type unchangedFile struct {
	*os.File
	hashed os.FileInfo
}

func (in input) open(path string) (unchangedFile, error) {
	file, err := os.Open(path)
	return unchangedFile{file, in.info}, err
}

func (f unchangedFile) Stat() (os.FileInfo, error) { //nolint:unparam // the client uses it
	now, err := f.File.Stat()
	if err == nil && (!os.SameFile(now, f.hashed) || now.Size() != f.hashed.Size() || !now.ModTime().Equal(f.hashed.ModTime())) {
		err = errChanging
	}
	return now, err
}

func (f unchangedFile) text() (string, error) {
	content := make([]byte, f.hashed.Size())
	_, readErr := f.ReadAt(content, 0)
	if _, err := f.Stat(); err != nil || readErr != nil {
		return "", cmp.Or(err, readErr)
	}
	text, err := textOf(content)
	return string(text), err
}
