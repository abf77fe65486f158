package upload

import (
	"io"
	"sync/atomic"
)

// NewReader reads the body from its start. Readers share no position, since net/http may still be reading
// an earlier attempt's. progress may be nil, and is not called once the reader is closed.
func (f *Form) NewReader(progress func(sent, total int64)) io.ReadCloser {
	return &formReader{head: f.head, tail: f.tail, file: contentReader{Content: f.content}, progress: progress}
}

type formReader struct {
	head, tail string
	file       contentReader
	progress   func(sent, total int64)
	closed     atomic.Bool
}

func (r *formReader) Read(p []byte) (int, error) {
	n := copy(p, r.head)
	r.head = r.head[n:]
	if n < len(p) && r.file.offset < r.file.size {
		read, err := r.readFile(p[n:])
		if err != nil {
			return 0, err
		}
		n += read
	}
	if r.file.offset < r.file.size {
		return n, nil
	}
	closing := copy(p[n:], r.tail)
	r.tail = r.tail[closing:]
	if r.tail == "" {
		return n + closing, io.EOF
	}
	return n + closing, nil
}

func (r *formReader) readFile(p []byte) (int, error) {
	if r.file.offset == 0 {
		r.report()
	}
	n, err := r.file.read(p)
	if err == nil {
		r.report()
	}
	return n, err
}

func (r *formReader) report() {
	if r.progress != nil && !r.closed.Load() {
		r.progress(r.file.offset, r.file.size)
	}
}

func (r *formReader) Close() error {
	r.closed.Store(true)
	return nil
}
