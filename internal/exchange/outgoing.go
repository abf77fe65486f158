package exchange

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// A body in memory of up to smallStep goes out at once. Any other is watched, a step at a time: small steps at
	// first, so that a slow link shows progress, and larger ones, which cost less, once it has carried megabytes.
	smallStep      = 64 << 10
	largeStep      = 256 << 10
	largeStepAfter = 16 << 20

	// stopGrace bounds the wait for a read in flight, so that a blocked source cannot hold its caller.
	stopGrace = 50 * time.Millisecond
)

var (
	// ErrConnectionLost means that a request went out and its connection died.
	ErrConnectionLost = errors.New("the connection was lost before an answer came")

	errStopped = errors.New("the attempt has ended")
)

const (
	endPending = iota
	endSent
	endWithheld
)

// outgoing watches a request's body. net/http may go on reading one after it has returned;
// once outgoing is stopped, those reads no longer reach the source.
type outgoing struct {
	watchdog *watchdog
	reading  chan struct{} // a lock that can be waited for with a timeout; nil if the body is not watched
	source   io.Closer
	stopped  atomic.Bool
	failure  atomic.Pointer[error]
	panicked atomic.Pointer[any]

	size int64
	// end is claimed once: by a read that lets the last byte go, or by stop, after which it never goes.
	end atomic.Int32
}

func (o *outgoing) attach(req *http.Request, a *attempt, streamed bool) {
	if req.ContentLength == 0 {
		return
	}
	if streamed || req.ContentLength > smallStep {
		o.watchdog, o.reading, o.source, o.size = &a.watchdog, make(chan struct{}, 1), req.Body, req.ContentLength
	}
	reopen := req.GetBody
	req.Body = o.watch(req.Body)
	// net/http may move to another connection only while nothing has gone out.
	// Past that, its silent resend would hide an attempt that may have been billed.
	req.GetBody = func() (io.ReadCloser, error) {
		if a.trace.unanswered() > 0 {
			return nil, ErrConnectionLost
		}
		body, err := reopen()
		return o.watch(body), err
	}
}

// watch leaves a small body as it is, so that net/http writes it together with the headers.
func (o *outgoing) watch(body io.ReadCloser) io.ReadCloser {
	if o.reading == nil {
		return body
	}
	return &watchedBody{ReadCloser: body, outgoing: o}
}

// stop tells whether the body's end never went out, and the source's failure, if there was one.
// If the source panicked on net/http's goroutine, stop panics on the caller's.
func (o *outgoing) stop() (unfinished bool, _ error) {
	if o.reading == nil {
		return false, nil
	}
	o.stopped.Store(true)
	unfinished = o.end.CompareAndSwap(endPending, endWithheld)
	_ = o.source.Close()
	select {
	case o.reading <- struct{}{}:
		<-o.reading
	case <-time.After(stopGrace):
	}
	if panicked := o.panicked.Load(); panicked != nil {
		panic(*panicked)
	}
	if failure := o.failure.Load(); failure != nil {
		return unfinished, *failure
	}
	return unfinished, nil
}

// store is a function of its own so that only a value that is stored moves to the heap.
func store[T any](p *atomic.Pointer[T], value T) { p.Store(&value) }

// watchedBody takes each read as proof that the bytes before it were sent.
type watchedBody struct {
	io.ReadCloser
	*outgoing
	sent int64
}

func (b *watchedBody) Read(p []byte) (n int, err error) {
	b.reading <- struct{}{}
	defer func() {
		if panicked := recover(); panicked != nil {
			store(&b.panicked, panicked)
			n, err = 0, errStopped
		}
		<-b.reading
	}()
	if b.stopped.Load() {
		return 0, errStopped
	}
	step := smallStep
	if b.sent > largeStepAfter {
		step = largeStep
	}
	n, err = b.ReadCloser.Read(p[:min(len(p), step)])
	b.sent += int64(n)
	switch {
	case err != nil && err != io.EOF:
		store(&b.failure, err)
	case b.sent < b.size:
		b.watchdog.progress()
	case !b.end.CompareAndSwap(endPending, endSent) && b.end.Load() == endWithheld:
		return 0, errStopped
	default:
		b.watchdog.sent(b.sent)
	}
	return n, err
}
