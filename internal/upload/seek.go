package upload

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// extent finds what is left to read, and leaves the position as it was.
// It reports errors.ErrUnsupported where the reader only looks seekable.
func extent(r io.Seeker) (start, end int64, err error) {
	if start, err = r.Seek(0, io.SeekCurrent); err == nil {
		end, err = r.Seek(0, io.SeekEnd)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	_, err = r.Seek(start, io.SeekStart)
	return start, end, err
}

// seekingReader gives ReadAt to a reader that has only Seek, so that attempts cannot move each other's position.
type seekingReader struct {
	io.ReadSeeker
	mu              sync.Mutex
	start, position int64
}

func (r *seekingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if offset != r.position { // a seek can cost a remote reader a new request
		if _, err := r.Seek(offset, io.SeekStart); err != nil {
			r.position = -1
			return 0, err
		}
	}
	n, err := fill(r, p)
	r.position = offset + int64(n)
	return n, err
}

// Close puts the caller's reader back where it stood, so that a new Source made of it is not a partial file.
func (r *seekingReader) Close() error {
	if !r.mu.TryLock() {
		return nil // a read is blocked, and must not hold the call
	}
	defer r.mu.Unlock()
	r.position = -1
	_, err := r.Seek(r.start, io.SeekStart)
	return err
}
