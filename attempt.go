package fileverity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fileverity/fileverity-go/internal/detach"
	"github.com/fileverity/fileverity-go/internal/upload"
	"github.com/fileverity/fileverity-go/internal/watchdog"
)

// attempt is one exchange with the service. net/http's goroutines may use it after it has ended.
type attempt struct {
	request
	watchdog watchdog.Watchdog
	transfer *upload.Transfer

	// What net/http told of the request's way out. A transport of another kind tells nothing.
	soughtConnection, connected atomic.Bool
	sends                       atomic.Int32

	answersBefore uint64 // of the whole client
	resends       int
	response      Response
	tooLarge      bool
	broken        bool // no whole answer came
	duration      time.Duration
}

// attempt makes one attempt, and leaves its result or its failure in c.
func (c *call) attempt() *attempt {
	a, started := &attempt{answersBefore: c.client.answers.Load()}, time.Now()
	ctx := a.watchdog.Start(c.ctx, c.settings.attemptTimeout, c.keyExpires)
	err := a.exchange(ctx, c)
	endedBy := context.Cause(ctx)
	a.watchdog.Stop()
	var sourceErr error
	if a.transfer != nil {
		sourceErr = a.transfer.Stop()
	}
	a.duration = time.Since(started)

	// When a reused connection dies, net/http sends a request with no body again by itself. Those sends count.
	a.resends = max(int(a.sends.Load())-1, 0)
	c.attempts += 1 + a.resends
	c.mayHaveRun = c.mayHaveRun || a.resends > 0
	a.response.IdempotencyKey, a.response.Attempts = c.key, c.attempts

	switch {
	case sourceErr != nil && c.ctx.Err() == nil: // the end of the context also closes a spool
		// The body was never finished, so only an answer of success leaves a doubt.
		c.failure, c.mayHaveRun = invalidArgument(sourceProblem(sourceErr, c.settings)), c.mayHaveRun || a.response.succeeded()
	case err != nil:
		a.broken = true
		c.judgeBroken(a, err, endedBy)
	default:
		c.judgeAnswer(a)
	}
	return a
}

func (a *attempt) exchange(ctx context.Context, c *call) error {
	req, send := a.newRequest(ctx, c), c.client.send
	var resp *http.Response
	var err error
	if a.transfer != nil {
		// net/http would wait for a blocked read of the source before it returned.
		resp, err = detach.Run(ctx, func() (*http.Response, error) { return send(req) }, closeBody)
	} else {
		resp, err = send(req)
	}
	if err != nil {
		return err
	}
	if resp == nil {
		return errors.New("the transport returned neither a response nor an error")
	}
	a.watchdog.Progress()
	c.client.answers.Add(1)

	var body []byte
	if resp.Body != nil {
		body, err = readBody(resp, c.settings.maxResponseBytes, &a.watchdog)
		_ = resp.Body.Close() // the read has told all there is to tell
	}
	a.response = newResponse(resp, c.client.apiKey.redactAnswer(resp.Header, body))
	if a.tooLarge = errors.Is(err, errTooLarge); a.tooLarge {
		return nil
	}
	return err
}

func closeBody(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}

// judgeAnswer deals with an answer that arrived whole.
func (c *call) judgeAnswer(a *attempt) {
	answer := a.response
	var problem error
	if a.tooLarge {
		problem = fmt.Errorf("the response is over the limit of %d bytes, which WithMaxResponseBytes sets", c.settings.maxResponseBytes)
	} else if answer.succeeded() {
		if problem = c.result.decode(answer); problem == nil {
			c.failure = nil
			return
		}
		problem = fmt.Errorf("the response is not the expected result: %w", problem)
	}

	c.failure = answer.asError(problem)
	c.mayHaveRun = c.mayHaveRun || !provesNotRun(answer.StatusCode)
	switch {
	case answer.succeeded():
		c.failure.Code, c.failure.Message = ErrUnexpectedResponse, problem.Error()
	case answer.StatusCode/100 == 3:
		c.failure.Message = "redirects are not followed: check the base URL"
	default:
		c.failure.Code, c.failure.Message = parseErrorBody(answer.Body)
	}
}

// judgeBroken deals with an attempt that got no answer, or only the start of one.
func (c *call) judgeBroken(a *attempt, err, endedBy error) {
	var urlErr *url.Error
	if errors.As(err, &urlErr) {
		err = urlErr.Err // its text repeats the URL, query and all
	}
	answered := a.response.StatusCode != 0
	untrusted := isCertificateError(err)
	neverSent := !a.connected.Load() && (a.soughtConnection.Load() || untrusted || isDialError(err))
	c.mayHaveRun = c.mayHaveRun || answered || !neverSent

	switch {
	case errors.Is(endedBy, watchdog.ErrCutoff):
		c.expire()
		return
	case c.ctx.Err() != nil && !answered:
		c.interrupt()
		return
	case errors.Is(endedBy, watchdog.ErrStalled):
		err = fmt.Errorf("no progress for %s: %w", c.settings.attemptTimeout, os.ErrDeadlineExceeded)
		if c.client.baseURL.Scheme == "https" && c.client.answers.Load() == a.answersBefore {
			c.client.stalled.Store(true)
		}
	}
	c.failure = a.response.asError(err)
	c.failure.cutShort, c.failure.untrusted = answered, untrusted
	if answered {
		c.failure.Message = "the response was cut short"
	}
}

func isDialError(err error) bool {
	var opErr *net.OpError
	var dnsErr *net.DNSError
	return errors.As(err, &opErr) && opErr.Op == "dial" || errors.As(err, &dnsErr) || errors.Is(err, syscall.ECONNREFUSED)
}

func isCertificateError(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.HostnameError)) || errors.As(err, new(x509.CertificateInvalidError))
}
