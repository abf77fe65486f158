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

// bodyState is what is known of a request's body once its attempt has ended.
type bodyState int32

const (
	untracked bodyState = iota // there is no body, or it is a small one that went straight to the transport
	released                   // it was read, and may have been sent
	unread                     // a guarded body was not touched, and now cannot be
	cutShort                   // the last byte of a watched body was not read, and now cannot be
)

// bodyKind is how a request's body is tracked.
type bodyKind int

const (
	noBody  bodyKind = iota
	watched          // it is large or streamed: each read shows progress, and the last one releases it
	guarded          // it is small, and middleware may refuse it: the first read releases it
	plain            // it is small, and goes straight to the transport
)

func (e *Exchange) kindOfBody(req *http.Request) bodyKind {
	switch {
	case req.ContentLength == 0:
		return noBody
	case e.Streamed || req.ContentLength > smallStep:
		return watched
	case e.Sender.HasMiddleware():
		return guarded
	}
	return plain
}

// outgoing tracks a request's body, to tell whether it can have gone out whole.
// net/http and middleware may go on reading after they have returned. Once outgoing is stopped, those reads fail.
type outgoing struct {
	attempt *attempt
	reopen  func() (io.ReadCloser, error)
	// state is set only once: by a read that releases the body, or else by stop.
	state atomic.Int32
	// stateIfStopped is the state of a body that stop finds unreleased.
	stateIfStopped bodyState
	// guarded is set while the guard is on. [Unguard] takes it off.
	guarded atomic.Bool

	// The rest is for a watched body.
	stopped  atomic.Bool
	first    watchedBody   // the request's own body, as opposed to one from getBody
	reading  chan struct{} // a lock that can be waited for with a timeout
	failure  atomic.Pointer[error]
	panicked atomic.Pointer[any]
}

func (o *outgoing) attach(a *attempt, kind bodyKind) {
	req := &a.request
	switch kind {
	case noBody:
		return
	case watched:
		o.stateIfStopped = cutShort
		o.reading = make(chan struct{}, 1)
		o.first = watchedBody{ReadCloser: req.Body, outgoing: o}
		req.Body = &o.first
	case guarded:
		o.stateIfStopped = unread
		o.guarded.Store(true)
		req.Body = &guardedBody{ReadCloser: req.Body, outgoing: o}
	}
	o.attempt = a
	o.reopen = req.GetBody
	req.GetBody = o.getBody
}

// getBody lets net/http move to another connection only while nothing has gone out.
// Past that, its silent resend would hide an attempt that may have been billed.
func (o *outgoing) getBody() (io.ReadCloser, error) {
	if o.attempt.trace.hasLostSend() {
		return nil, ErrConnectionLost
	}
	if o.stateIfStopped == unread && !o.release() {
		return nil, errStopped
	}
	body, err := o.reopen()
	if err != nil || o.stateIfStopped != cutShort {
		return body, err
	}
	return &watchedBody{ReadCloser: body, outgoing: o}, nil
}

// release reports whether the body may go out whole. It may not if stop came first.
func (o *outgoing) release() bool { return o.settle(released) == released }

// settle sets the state unless it is set already, and returns the one that holds.
func (o *outgoing) settle(state bodyState) bodyState {
	o.state.CompareAndSwap(int32(untracked), int32(state))
	return bodyState(o.state.Load())
}

// stop returns the body's final state, and the source's failure if there was one.
// If the source panicked on net/http's goroutine, stop panics on the caller's.
func (o *outgoing) stop() (_ bodyState, sourceErr error) {
	state := o.settle(o.stateIfStopped)
	if o.first.ReadCloser == nil {
		return state, nil
	}
	o.stopped.Store(true)
	_ = o.first.Close()
	select {
	case o.reading <- struct{}{}:
		<-o.reading
	case <-time.After(stopGrace):
	}
	if panicked := o.panicked.Load(); panicked != nil {
		panic(*panicked)
	}
	if failure := o.failure.Load(); failure != nil {
		return state, *failure
	}
	return state, nil
}

// guardedBody is released by its first read.
type guardedBody struct {
	io.ReadCloser
	outgoing *outgoing
}

func (b *guardedBody) Read(p []byte) (int, error) {
	if !b.outgoing.release() {
		return 0, errStopped
	}
	return b.ReadCloser.Read(p)
}

// watchedBody takes each read as a sign that the bytes before it were sent. It is released by its last byte.
type watchedBody struct {
	io.ReadCloser
	outgoing *outgoing
	read     int64
}

func (b *watchedBody) Read(p []byte) (n int, err error) {
	o := b.outgoing
	o.reading <- struct{}{}
	defer func() {
		if panicked := recover(); panicked != nil {
			store(&o.panicked, panicked)
			n, err = 0, errStopped
		}
		<-o.reading
	}()
	if o.stopped.Load() {
		return 0, errStopped
	}

	step := smallStep
	if b.read > largeStepAfter {
		step = largeStep
	}
	n, err = b.ReadCloser.Read(p[:min(len(p), step)])
	b.read += int64(n)

	if err != nil && err != io.EOF {
		store(&o.failure, err)
	}
	size := o.attempt.request.ContentLength
	if b.read < size {
		o.attempt.watchdog.progress()
		return n, err
	}
	if !o.release() { // the attempt ended during this read
		return 0, errStopped
	}
	o.attempt.watchdog.sent(size)
	return n, err
}

// store is a function of its own so that only a value that is stored moves to the heap.
func store[T any](p *atomic.Pointer[T], value T) { p.Store(&value) }
