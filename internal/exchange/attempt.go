package exchange

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/internal/detach"
)

// attempt is the state of one round trip, in one allocation. net/http's goroutines may use it after it has ended.
type attempt struct {
	exchange *Exchange
	context  attemptContext
	request  http.Request
	watchdog watchdog
	trace    trace
	outgoing outgoing
	// handedOver is set once the request has reached a transport that is not net/http's, such as a mock.
	handedOver atomic.Bool

	response http.Response
	report   report
}

// run fills in the report's facts.
func (a *attempt) run(original *http.Request) {
	a.start(original)
	defer a.watchdog.stop() // even if middleware panics
	f := &a.report.facts

	resp, err := a.send() //nolint:bodyclose // readBody closes it
	if err == nil {
		a.watchdog.progress()
		a.exchange.closeNext = resp.StatusCode >= 500 && resp.ProtoMajor == 1
		f.Status = resp.StatusCode
		f.Header = resp.Header
		f.Body, f.TooLarge, err = readBody(resp, a.exchange.MaxBody, &a.watchdog)
	}
	if err != nil {
		f.Err = a.reason(err)
		f.Interrupted = original.Context().Err() != nil
	}
	a.finish(f)
}

func (a *attempt) start(original *http.Request) {
	ctx := a.watchdog.start(original.Context(), a.exchange.StallTimeout, a.exchange.Cutoff)
	body := a.exchange.kindOfBody(original)
	ctx = a.trace.attach(ctx, &a.watchdog, body)
	a.context = attemptContext{Context: ctx, attempt: a}
	a.request = *original.WithContext(&a.context)
	a.request.Header = a.exchange.Header
	a.request.Host = original.URL.Host // for middleware; on the original it would make http.Client copy the URL
	a.outgoing.attach(a, body)

	a.request.Close = a.exchange.closeNext
	a.exchange.closeNext = false
}

func (a *attempt) send() (resp *http.Response, err error) {
	sender := a.exchange.Sender
	if a.exchange.Streamed {
		// net/http would wait for a blocked read of the body before it returned.
		resp, err = detach.Run(&a.context, func() (*http.Response, error) { return sender.Send(&a.request) }, closeBody)
	} else {
		resp, err = sender.Send(&a.request)
	}
	if err == nil && resp == nil {
		err = errors.New("the transport returned neither a response nor an error")
	}
	return resp, err
}

// reason prefers the client's own reason for ending the attempt, since a transport may say only that its context ended.
func (a *attempt) reason(err error) error {
	cause := context.Cause(&a.context)
	if errors.Is(cause, ErrStalled) || errors.Is(cause, ErrCutoff) || errors.Is(cause, ErrConnectionLost) {
		return cause
	}
	if alert := hiddenAlert(a.trace.lastConn()); alert != nil {
		return alert
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err // its own text repeats the URL, query and all
	}
	return err
}

// finish cuts net/http and middleware off from the request, and adds what can be said only after that.
func (a *attempt) finish(f *Facts) {
	seen := a.trace.stop()
	body, sourceErr := a.outgoing.stop()
	f.Started = a.watchdog.started
	f.Ended = time.Now()
	f.SourceErr = sourceErr
	f.Resends = seen.resends(f.Status != 0)
	f.Unsent = provesUnsent(f, &seen, body, a.handedOver.Load())

	if suspectsPool(f, &seen) {
		a.exchange.Sender.CloseIdleConnections()
	}
}

// suspectsPool reports whether a pooled connection seems to have been dead. A balancer that restarted, or a NAT
// that forgot it, has then dropped the other idle ones too, and each of those would cost an attempt.
func suspectsPool(f *Facts, seen *events) bool {
	if f.Status != 0 || f.SourceErr != nil || !seen.reused {
		return false
	}
	if f.Interrupted {
		// The caller may only be impatient. So the pool is suspect only if the connection had been idle for longer
		// than the caller waited, which is seldom so in a busy pool.
		return seen.idleTime > f.Ended.Sub(f.Started)
	}
	return true
}

func closeBody(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close() // reading it has already shown any error
	}
}
