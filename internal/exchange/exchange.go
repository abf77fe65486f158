// Package exchange makes one HTTP attempt: it traces the request, gives up when nothing moves, and reads the whole
// answer. It reports facts and decides nothing.
package exchange

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/fileverity/fileverity-go/internal/detach"
)

// Sender is the way to the server.
type Sender interface {
	Send(*http.Request) (*http.Response, error)
	CloseIdleConnections()
}

// Exchange makes the attempts of one call, as an http.RoundTripper.
// Pass what it returns, or what an http.Client makes of that, to [FactsOf].
type Exchange struct {
	Sender Sender
	// StallTimeout is how long an attempt may go without progress.
	StallTimeout time.Duration
	// Cutoff ends an attempt even while it moves, unless it is zero.
	Cutoff time.Time
	// MaxBody limits the body of a success. Any other is cut at MaxErrorBody.
	MaxBody int64
	// Streamed means that reading the request's body runs the user's code, which may block or fail.
	Streamed bool
}

// Facts is what one attempt showed.
type Facts struct {
	// Status is 0 if no answer began.
	Status int
	Header http.Header
	Body   []byte
	// TooLarge means that the body passed its limit. Body then has the start of an error, and nothing of a success.
	TooLarge bool
	// Err is why no whole answer came: ErrStalled, ErrCutoff or the transport's error.
	Err error
	// Interrupted means that the request's context had ended when the attempt failed.
	Interrupted bool
	// SourceErr is why the request's body could not be read.
	SourceErr error
	// Unsent is proof that the server did not get the whole request.
	Unsent bool
	// Resends counts the times that net/http lost the request and sent it again by itself.
	Resends        int
	Started, Ended time.Time
}

// attempt is the state of one round trip, in one allocation. net/http's goroutines may use it after it has ended.
type attempt struct {
	watchdog watchdog
	trace    trace
	outgoing outgoing
	report   report
}

// report carries the facts through an http.Client, as the response's body or as the error.
type report struct {
	bytes.Reader
	facts Facts
}

func (*report) Close() error    { return nil }
func (r *report) Error() string { return r.facts.Err.Error() }

// FactsOf returns the facts behind the result of a round trip.
func FactsOf(resp *http.Response, err error) Facts {
	if err == nil {
		return resp.Body.(*report).facts
	}
	var r *report
	if errors.As(err, &r) {
		return r.facts
	}
	return Facts{Err: err}
}

// RoundTrip makes one attempt. The response's body is already in memory.
func (e *Exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	a := &attempt{}
	resp, facts := a.run(e, req)
	a.report.facts = facts
	if facts.Err != nil {
		return nil, &a.report
	}
	a.report.Reset(facts.Body)
	whole := *resp // a mock may give the same response to every caller
	whole.Body = &a.report
	HideRedirect(&whole)
	return &whole, nil
}

// HideRedirect keeps an http.Client from acting on resp. CheckRedirect comes too late: by then the client may have
// turned the answer into an error, over a target that it cannot parse or a body that it cannot get again.
func HideRedirect(resp *http.Response) {
	if resp != nil && resp.StatusCode/100 == 3 {
		resp.Header = resp.Header.Clone()
		resp.Header.Del("Location")
	}
}

func (a *attempt) run(e *Exchange, original *http.Request) (*http.Response, Facts) {
	ctx := a.watchdog.start(original.Context(), e.StallTimeout, e.Cutoff)
	defer a.watchdog.stop()
	req := original.Clone(a.trace.attach(ctx, &a.watchdog)) // middleware may change it, and the next attempt must not see that
	a.outgoing.attach(req, a, e.Streamed)

	f := Facts{Started: a.watchdog.started}
	resp, err := e.send(ctx, req)
	if err == nil {
		a.watchdog.progress()
		f.Status, f.Header = resp.StatusCode, resp.Header
		f.Body, f.TooLarge, err = readBody(resp, e.MaxBody, &a.watchdog)
	}
	if err != nil {
		f.Err, f.Interrupted = reason(err, context.Cause(ctx)), original.Context().Err() != nil
	}
	f.Unsent, f.SourceErr = a.outgoing.stop()
	f.Unsent = f.Unsent || f.Status == 0 && a.trace.neverConnected(err)
	if f.Status == 0 && !f.Interrupted && f.SourceErr == nil && a.trace.reused.Load() {
		e.Sender.CloseIdleConnections() // a pooled connection was dead, so the others probably are too
	}
	f.Resends, f.Ended = a.trace.resends(f.Status != 0), time.Now()
	return resp, f
}

func (e *Exchange) send(ctx context.Context, req *http.Request) (resp *http.Response, err error) {
	if e.Streamed {
		// net/http would wait for a blocked read of the body before it returned.
		resp, err = detach.Run(ctx, func() (*http.Response, error) { return e.Sender.Send(req) }, closeBody)
	} else {
		resp, err = e.Sender.Send(req)
	}
	if err == nil && resp == nil {
		err = errors.New("the transport returned neither a response nor an error")
	}
	return resp, err
}

// reason prefers the watchdog's account, since a transport may say only that its context ended.
func reason(err, endedBy error) error {
	var urlErr *url.Error
	switch {
	case errors.Is(endedBy, ErrStalled), errors.Is(endedBy, ErrCutoff), errors.Is(endedBy, ErrConnectionLost):
		return endedBy
	case errors.As(err, &urlErr):
		return urlErr.Err // its own text repeats the URL, query and all
	}
	return err
}

func closeBody(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close() // the read has told all there is to tell
	}
}
