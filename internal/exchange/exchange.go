// Package exchange makes the HTTP attempts of one call. It traces each request, gives up when nothing moves, and reads
// the whole answer. It reports [Facts], and leaves it to its caller whether to retry.
package exchange

import (
	"bytes"
	"errors"
	"net/http"
	"time"
)

// Sender is the way to the server.
type Sender interface {
	// Send leaves the request's URL and header as they are, since the next attempt uses them again.
	Send(*http.Request) (*http.Response, error)
	// HasMiddleware reports whether the user's code sees a request before the transport does, and so can refuse it.
	HasMiddleware() bool
	CloseIdleConnections()
}

// Exchange makes the attempts of one call, as an http.RoundTripper.
// Pass what it returns, or what an http.Client makes of that, to [FactsOf].
type Exchange struct {
	Sender Sender
	// Header is sent with each attempt, in place of the request's own. An http.Client would copy that for each attempt.
	Header http.Header
	// StallTimeout is how long an attempt may go without progress.
	StallTimeout time.Duration
	// Cutoff ends an attempt even while it moves, unless it is zero.
	Cutoff time.Time
	// MaxBody limits the body of a success. Any other is cut at MaxErrorBody.
	MaxBody int64
	// Streamed means that reading the request's body runs the user's code, which may block or fail.
	Streamed bool

	// closeNext makes the retry of a 5xx close the connection that it gets. net/http takes its newest idle connection,
	// so one to a backend that fails fast would attract every attempt. Closing that one by hand would race with its
	// next user. On HTTP/2 nothing is closed, since all calls share one connection.
	closeNext bool
	// Most calls make only one attempt, which then needs no allocation of its own.
	first attempt
}

// Facts is what one attempt showed.
type Facts struct {
	// Status is 0 if no answer began.
	Status int
	Header http.Header
	Body   []byte
	// TooLarge means that the body passed its limit. Body then has the start of an error, and nothing of a success.
	TooLarge bool
	// Err is why no whole answer came: ErrStalled, ErrCutoff, ErrConnectionLost or the transport's error.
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

// RoundTrip makes one attempt. The response has only a status, and a body that is already in memory.
func (e *Exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	a := &e.first
	if a.exchange != nil {
		a = &attempt{}
	}
	a.exchange = e
	a.run(req)
	if a.report.facts.Err != nil {
		return nil, &a.report
	}
	// With no Location header to see, an http.Client follows no redirect.
	a.response.StatusCode = a.report.facts.Status
	a.response.Body = &a.report
	a.report.Reset(a.report.facts.Body)
	return &a.response, nil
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
	if r, ok := errors.AsType[*report](err); ok {
		return r.facts
	}
	return Facts{Err: err}
}
