package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fileverity/fileverity-go"
)

const (
	maxTextBytes = 16 << 20
	// A file up to this size is read once, so that the bytes sent are the bytes hashed.
	maxHeldBytes = 1 << 20
)

var (
	// Fixed, because a file that changed endpoints between two runs would be billed at both.
	textExtensions = []string{".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".csv", ".tsv", ".log", ".srt", ".html", ".htm", ".xml", ".json"}
	byteOrderMark  = []byte("\ufeff")
)

// input is an opened file and its hash.
type input struct {
	file   *os.File
	info   os.FileInfo
	held   []byte // nil for a large file, which is streamed
	isText bool
	sha256 string
}

func openInput(ctx context.Context, path string) (_ *input, err error) {
	// Opening a named pipe would block for ever.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file, and links to folders are not followed")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	in := &input{file: file}
	if in.info, err = file.Stat(); err != nil {
		return nil, err
	}
	if in.isText, err = in.looksLikeText(); err != nil {
		return nil, err
	}
	switch size := in.info.Size(); {
	case size == 0:
		return nil, errors.New("it is empty")
	case in.isText && size > maxTextBytes:
		return nil, fmt.Errorf("it is a text of more than %d MiB: split it", maxTextBytes>>20)
	}
	if err := in.hash(ctx); err != nil {
		return nil, err
	}
	return in, nil
}

func (in *input) looksLikeText() (bool, error) {
	if extension := strings.ToLower(filepath.Ext(in.info.Name())); extension != "" {
		return slices.Contains(textExtensions, extension), nil
	}
	start, err := io.ReadAll(io.NewSectionReader(in.file, 0, 512))
	return strings.HasPrefix(http.DetectContentType(start), "text/plain"), err
}

func (in *input) hash(ctx context.Context) error {
	hash, size := sha256.New(), in.info.Size()
	step := min(size, maxHeldBytes)
	if in.isText {
		step = size
	}
	buffer := make([]byte, step)
	for offset := int64(0); offset < size; {
		n, err := in.file.ReadAt(buffer[:min(step, size-offset)], offset)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("reading it: %w", err)
		}
		hash.Write(buffer[:n])
		offset += int64(n)
	}
	if in.sha256 = hex.EncodeToString(hash.Sum(nil)); step == size {
		in.held = buffer
	}
	if in.changed() {
		return errors.New("it is being written to: run again when that has finished")
	}
	return nil
}

func (in *input) changed() bool {
	now, err := in.file.Stat()
	return err != nil || now.Size() != in.info.Size() || !now.ModTime().Equal(in.info.ModTime())
}

func (in *input) text() (string, error) {
	if bytes.IndexByte(in.held, 0) >= 0 {
		return "", errors.New("it has NUL bytes, as UTF-16 does: save it as UTF-8")
	}
	return string(bytes.TrimPrefix(in.held, byteOrderMark)), nil
}

func (in *input) source() fileverity.Source {
	if in.held != nil {
		return fileverity.FromBytes(in.info.Name(), in.held)
	}
	return fileverity.FromReader(in.info.Name(), in.file)
}
