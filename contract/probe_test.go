package contract

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/fileverity/fileverity-go"
)

// A claim is one fact or assumption. Its check returns nil if it holds, and unobserved if this run could not tell.
type claim struct {
	name string
	// change is the one place to change if the service differs: a file, and a name declared in it.
	change string
	check  func(*probe) error
}

type unobserved string

func (u unobserved) Error() string { return string(u) }

type target struct{ baseURL, apiKey string }

// probe is a client that keeps a transcript, for one claim.
type probe struct {
	target
	ctx    context.Context
	client *fileverity.Client

	mu        sync.Mutex
	exchanges []string
}

// verify returns the check's error, and the report to print if that is a difference.
func (c claim) verify(ctx context.Context, t target) (report string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	p := &probe{target: t, ctx: ctx}
	if p.client, err = p.newClient(); err == nil {
		defer p.client.CloseIdleConnections()
		err = c.check(p)
	}
	if err == nil {
		return "", nil
	}
	const shown = 3
	report = fmt.Sprintf("%v\n\nChange: %s\n\n%s", err, c.change, strings.Join(p.exchanges[max(len(p.exchanges)-shown, 0):], "\n"))
	return strings.ReplaceAll(report, t.apiKey, "[API key]"), err
}

func (p *probe) newClient(opts ...fileverity.Option) (*fileverity.Client, error) {
	record := func(next http.RoundTripper) http.RoundTripper { return recorder{p, next} }
	return fileverity.NewClient(append([]fileverity.Option{
		fileverity.WithBaseURL(p.baseURL), fileverity.WithAPIKey(p.apiKey), fileverity.WithMiddleware(record),
	}, opts...)...)
}

type recorder struct {
	probe *probe
	next  http.RoundTripper
}

func (r recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	var sent, received []byte
	if req.GetBody != nil {
		if body, err := req.GetBody(); err == nil {
			sent, _ = io.ReadAll(io.LimitReader(body, 600))
		}
	}
	header := req.Header.Clone()
	header.Del("Authorization")
	exchange := fmt.Sprintf("> %s %s\n> %v\n> %q\n", req.Method, req.URL, header, sent)

	resp, err := r.next.RoundTrip(req)
	if err == nil {
		received, err = io.ReadAll(io.LimitReader(resp.Body, 1<<20))
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(received))
		exchange += fmt.Sprintf("< %s\n< %v\n< %s\n", resp.Status, resp.Header, received)
	}
	r.probe.mu.Lock()
	defer r.probe.mu.Unlock()
	if err != nil {
		r.probe.exchanges = append(r.probe.exchanges, exchange+"< "+err.Error()+"\n")
		return nil, err
	}
	r.probe.exchanges = append(r.probe.exchanges, exchange)
	return resp, nil
}
