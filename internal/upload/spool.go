package upload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

// chunkSize is also the size from which a stream is spooled to a file.
const chunkSize = 256 << 10

// ErrTooLarge means that a stream is longer than may be spooled.
var ErrTooLarge = errors.New("the stream is too long to spool")

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// spool reads r to its end: into memory if it is small, and otherwise into a temporary file.
func spool(ctx context.Context, r io.Reader, limit int64) (small []byte, file *tempFile, size int64, err error) {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	var temp *tempFile
	defer func() {
		if file == nil && temp != nil { // after an error, or a panic in r
			_ = temp.Close()
		}
	}()

	r = contextReader{ctx, r}
	for ended := false; !ended; {
		// One byte past the limit settles it, even if the stream then blocks.
		wanted := min(chunkSize-1, limit-size) + 1
		n, err := fill(r, chunk[:wanted])
		ended = err == io.EOF //nolint:errorlint // only the bare one is a clean end
		if err != nil && !ended {
			return nil, nil, 0, err
		}
		size += int64(n)
		if size > limit {
			return nil, nil, 0, ErrTooLarge
		}
		if temp == nil {
			if n < chunkSize {
				return bytes.Clone(chunk[:n]), nil, size, nil
			}
			if temp, err = newTempFile(ctx); err != nil {
				return nil, nil, 0, fmt.Errorf("spooling the stream: %w", err)
			}
		}
		if _, err := temp.Write(chunk[:n]); err != nil {
			return nil, nil, 0, fmt.Errorf("spooling the stream: %w", err)
		}
	}
	return nil, temp, size, nil
}

// fill reads until p is full. io.ReadFull will not do: it reports a clean end as io.ErrUnexpectedEOF,
// which is also how a download that was cut short fails.
func fill(r io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var read int
		read, err = r.Read(p[n:])
		n += read
	}
	return n, err
}

// contextReader stops reading the caller's reader once the call is over.
type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.reader.Read(p)
}

// tempFile is a private file that is gone once it is closed or its context ends.
type tempFile struct {
	*os.File
	unwatch func() bool
}

func newTempFile(ctx context.Context) (*tempFile, error) {
	file, err := createVanishing()
	if err != nil {
		return nil, err
	}
	return &tempFile{File: file, unwatch: context.AfterFunc(ctx, func() { _ = file.Close() })}, nil
}

func (t *tempFile) Close() error {
	t.unwatch()
	return t.File.Close()
}
