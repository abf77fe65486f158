package upload

import (
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// stopGrace bounds the wait for a read in flight, so that a blocked source cannot hold its caller.
const stopGrace = 50 * time.Millisecond

var errStopped = errors.New("the upload has ended")

// Transfer is one attempt at sending a Form. net/http may go on reading a body after it has returned;
// once a Transfer is stopped, that reaches neither the source nor the progress function.
type Transfer struct {
	form     *Form
	progress func(sent, total int64)
	reading  chan struct{} // a lock that can be waited for with a timeout
	stopped  atomic.Bool
	failure  atomic.Pointer[error]
}

// Start begins a Transfer. progress may be nil.
func (f *Form) Start(progress func(sent, total int64)) *Transfer {
	return &Transfer{form: f, progress: progress, reading: make(chan struct{}, 1)}
}

// NewReader reads the body from its start.
func (t *Transfer) NewReader() io.Reader {
	return &formReader{transfer: t, head: t.form.head, tail: t.form.tail, file: contentReader{Content: t.form.content}}
}

// Stop ends the Transfer and returns the source's failure, if there was one.
// After such a failure the closing boundary has not been sent.
func (t *Transfer) Stop() error {
	t.stopped.Store(true)
	select {
	case t.reading <- struct{}{}:
		<-t.reading
	case <-time.After(stopGrace):
	}
	if failure := t.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

type formReader struct {
	transfer   *Transfer
	head, tail string
	file       contentReader
}

func (r *formReader) Read(p []byte) (int, error) {
	t := r.transfer
	t.reading <- struct{}{}
	defer func() { <-t.reading }()
	if t.stopped.Load() {
		return 0, errStopped
	}

	n := copy(p, r.head)
	r.head = r.head[n:]
	if n < len(p) && r.file.offset < r.file.size {
		read, err := r.readFile(p[n:])
		if err != nil {
			return 0, r.fail(err)
		}
		n += read
	}
	if r.file.offset < r.file.size {
		return n, nil
	}
	closing := copy(p[n:], r.tail)
	if r.tail = r.tail[closing:]; r.tail == "" {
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
	if t := r.transfer; t.progress != nil && !t.stopped.Load() {
		t.progress(r.file.offset, r.file.size)
	}
}

// fail is apart from Read so that only a failure moves err to the heap.
func (r *formReader) fail(err error) error {
	r.transfer.failure.Store(&err)
	return err
}
