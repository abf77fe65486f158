// Package upload turns a file, bytes or a stream into a multipart body that can be sent many times, always the same.
package upload

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/fileverity/fileverity-go/internal/detach"
)

var (
	errEmpty = errors.New("it is empty: there is nothing to check")
	errSpent = errors.New("an earlier call used up this stream: open it again, make a new Source, and keep the idempotency key")
)

// Source is where an upload's bytes come from. It remembers what it gave, so that it never gives anything else.
type Source struct {
	path string

	mu      sync.Mutex
	reader  io.Reader
	spent   bool
	first   *fingerprint
	seeking *seekingReader
}

// FromPath returns a Source that opens the file at path for each use.
func FromPath(path string) *Source { return &Source{path: path} }

// FromReader returns a Source that reads r from where it stands at the first use, and never closes it.
func FromReader(r io.Reader) *Source { return &Source{reader: r} }

// Open makes the bytes ready for sending, and returns as soon as ctx ends, even if the source is blocked.
// What cannot be read twice is spooled, up to maxSpool bytes. If hashed is set, the content comes with its SHA256.
func (s *Source) Open(ctx context.Context, maxSpool int64, hashed bool) (*Content, error) {
	return detach.Run(ctx, func() (_ *Content, err error) {
		content, err := s.open(ctx, maxSpool)
		if err != nil {
			return nil, err
		}
		ready := false
		defer func() {
			if !ready { // after an error, or a panic in the caller's reader
				content.Close()
			}
		}()
		if err := content.readAhead(ctx, hashed); err != nil {
			return nil, err
		}
		content.leading, err = content.readAt(make([]byte, sniffLength), 0)
		ready = err == nil
		return content, err
	}, (*Content).Close)
}

func (s *Source) open(ctx context.Context, maxSpool int64) (*Content, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spent {
		return nil, errSpent
	}
	if s.reader != nil {
		return s.contentOf(ctx, s.reader, maxSpool)
	}

	file, err := os.Open(s.path)
	if err != nil {
		return nil, err
	}
	// Closing also frees a read that is blocked on a named pipe.
	stop := context.AfterFunc(ctx, func() { _ = file.Close() })
	content, err := s.contentOf(ctx, file, maxSpool)
	stop()
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	content.closers = append(content.closers, file)
	return content, nil
}

func (s *Source) contentOf(ctx context.Context, r io.Reader, maxSpool int64) (*Content, error) {
	var info fs.FileInfo
	file, isFile := r.(statter)
	if isFile {
		var err error
		if info, err = file.Stat(); err != nil {
			return nil, err
		}
		if info.IsDir() {
			return nil, errors.New("it is a directory: name a file in it")
		}
	}
	seeker, seekable := r.(io.ReadSeeker)
	if !seekable || isFile && !info.Mode().IsRegular() {
		return s.spooled(ctx, r, maxSpool)
	}

	if s.first == nil {
		start, end, err := extent(seeker)
		if errors.Is(err, errors.ErrUnsupported) {
			return s.spooled(ctx, r, maxSpool)
		}
		if err != nil {
			return nil, err
		}
		if end <= start {
			return nil, errEmpty
		}
		s.first = &fingerprint{start: start, size: end - start, info: info}
	}
	content := &Content{file: file, fingerprint: s.first}
	if readerAt, ok := r.(io.ReaderAt); ok {
		content.data = readerAt
		return content, nil
	}
	if s.seeking == nil { // kept, so that every use of the Source shares its lock
		s.seeking = &seekingReader{ReadSeeker: seeker, start: s.first.start, position: -1}
	}
	content.data, content.closers = s.seeking, []io.Closer{s.seeking}
	return content, nil
}

func (s *Source) spooled(ctx context.Context, r io.Reader, maxSpool int64) (*Content, error) {
	if sized, ok := r.(interface{ Len() int }); ok && int64(sized.Len()) > maxSpool {
		return nil, ErrTooLarge
	}
	s.spent = true
	small, file, size, err := spool(ctx, r, maxSpool)
	switch {
	case err != nil:
		return nil, err
	case file != nil:
		return &Content{data: file, fingerprint: &fingerprint{size: size}, closers: []io.Closer{file}, spooled: true}, nil
	}
	// What fits in memory is kept, so the Source can be used again.
	s.reader, s.spent = bytes.NewReader(small), false
	return s.contentOf(ctx, s.reader, maxSpool)
}
