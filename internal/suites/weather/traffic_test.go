package weather_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// call is one call that a program makes.
type call struct {
	// at is when it starts, unless it is part of a batch.
	at time.Duration
	// deadline is 0 for none.
	deadline time.Duration
	model    string
	doomed   bool
	// run chooses the client, and whether the call goes to DetectText in place of CreateAnalysis.
	client int
	isText bool

	dice      rand.PCG
	notBefore time.Duration

	took time.Duration
	err  error
}

// condition is the weather, and the calls that are made in it.
type condition struct {
	weather
	calls []call
	// workers makes the calls a batch, in which each worker starts the next call when its last has ended.
	workers int
	// The calls, or the workers, take turns among the clients and the endpoints. clients is 0 if nothing is shared.
	clients      int
	twoEndpoints bool
}

// newCalls returns n calls that arrive at random, perSecond on average.
func newCalls(random *rand.Rand, n int, perSecond float64, deadline time.Duration) []call {
	calls := make([]call, n)
	var at time.Duration
	for i := range calls {
		at += seconds(random.ExpFloat64() / perSecond)
		calls[i] = call{at: at, deadline: deadline, model: "fvimg-2", dice: *rand.NewPCG(random.Uint64(), random.Uint64())}
	}
	return calls
}

// A strategy returns the function that makes a call to the service, with whatever retries it likes.
type strategy func(*testing.T, *service) func(context.Context, *call) error

var errGaveUp = errors.New("plain retries gave up")

// plainRetries waits 1 s, 4 s and 9 s, or the retry-after if there is one. It gives up when a wait would pass the deadline.
func plainRetries(_ *testing.T, s *service) func(context.Context, *call) error {
	return func(ctx context.Context, c *call) error {
		for schedule := []int{1, 4, 9}; ; schedule = schedule[1:] {
			answer, err := s.serve(ctx, c)
			if err != nil || answer.status == http.StatusOK {
				return err
			}
			if len(schedule) == 0 {
				return errGaveUp
			}
			wait := time.Duration(schedule[0]) * time.Second
			if answer.retryAfter > 0 {
				wait = time.Duration(answer.retryAfter) * time.Second
			}
			if deadline, ok := ctx.Deadline(); ok && wait >= time.Until(deadline) {
				return errGaveUp
			}
			time.Sleep(wait)
		}
	}
}

// sdk makes the calls through clients with default settings.
func sdk(t *testing.T, s *service) func(context.Context, *call) error {
	var clients [8]*fileverity.Client
	for i := range clients {
		clients[i] = newClient(t, s)
	}
	return func(ctx context.Context, c *call) (err error) {
		ctx = withCall(ctx, c)
		if c.isText {
			_, err = clients[c.client].DetectText(ctx, fileverity.DetectTextParams{Text: "A text to check."})
		} else {
			_, err = clients[c.client].CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: c.model, File: "file_1"})
		}
		return err
	}
}

func newClient(t *testing.T, transport http.RoundTripper, opts ...fileverity.Option) *fileverity.Client {
	return NewClient(t, "https://fileverity.invalid", append(opts, fileverity.WithHTTPClient(&http.Client{Transport: transport}))...)
}

type callKey struct{}

// withCall tells the service which call a request belongs to.
func withCall(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

var bodies = map[int]string{
	http.StatusOK:                  `{"id":"analysis_1","status":"queued","verdict":"human","ai_fraction":0}`,
	http.StatusTooManyRequests:     `{"error":{"code":"rate_limited"}}`,
	http.StatusInternalServerError: `{"error":{"code":"internal_error"}}`,
	http.StatusServiceUnavailable:  `{"error":{"code":"service_unavailable"}}`,
}

func (s *service) RoundTrip(req *http.Request) (*http.Response, error) {
	c, ok := req.Context().Value(callKey{}).(*call)
	if !ok {
		c = &call{}
	}
	answer, err := s.serve(req.Context(), c)
	if err != nil {
		return nil, err
	}
	if answer.status == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	body := bodies[answer.status]
	if s.finished {
		body = strings.Replace(body, "queued", "completed", 1)
	}
	resp := &http.Response{StatusCode: answer.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}
	if answer.retryAfter > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(answer.retryAfter))
	}
	return resp, nil
}

// result is what came of a condition under one strategy.
type result struct {
	*service
	calls  []call
	failed int
	// median is over all calls, failed or not. took is the time until the last one ended.
	median, took time.Duration
}

func (r result) requestsPerCall() float64 { return float64(len(r.arrivals)) / float64(len(r.calls)) }

// run plays the condition on a fake clock.
func (cond condition) run(t *testing.T, retries strategy) result {
	r := result{calls: slices.Clone(cond.calls)}
	synctest.Test(t, func(t *testing.T) {
		r.service = newService(cond.weather)
		send := retries(t, r.service)
		cond.drive(r.calls, func(c *call, turn int) {
			c.client = turn % max(cond.clients, 1)
			c.isText = cond.twoEndpoints && turn%2 == 1
			ctx, start := context.Background(), time.Now()
			if c.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, c.deadline)
				defer cancel()
			}
			c.err = send(ctx, c)
			c.took = time.Since(start)
		})
		r.took = time.Since(r.start)
	})
	require.Zero(t, r.early, "requests were sent before their own retry-after")

	var times []time.Duration
	for _, c := range r.calls {
		times = append(times, c.took)
		if c.err != nil {
			r.failed++
		}
	}
	slices.Sort(times)
	r.median = times[len(times)/2]
	return r
}

// drive starts each call when it is due, and returns when all have ended.
func (cond condition) drive(calls []call, do func(c *call, turn int)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if cond.workers == 0 {
		start := time.Now()
		for i := range calls {
			time.Sleep(calls[i].at - time.Since(start))
			wg.Go(func() { do(&calls[i], i) })
		}
		return
	}
	var taken atomic.Int64
	for worker := range cond.workers {
		wg.Go(func() {
			for n := taken.Add(1); n <= int64(len(calls)); n = taken.Add(1) {
				do(&calls[n-1], worker)
			}
		})
	}
}
