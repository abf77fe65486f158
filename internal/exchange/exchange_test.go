package exchange_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
	"github.com/fileverity/fileverity-go/internal/exchange"
)

type sendFunc func(*http.Request) (*http.Response, error)

func (f sendFunc) Send(req *http.Request) (*http.Response, error) { return f(req) }
func (sendFunc) HasMiddleware() bool                              { return false }
func (sendFunc) CloseIdleConnections()                            {}

func post(t *testing.T, size int, cutoff time.Time, send httpmock.Responder) exchange.Facts {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://fileverity.invalid", bytes.NewReader(make([]byte, size)))
	require.NoError(t, err)
	client := http.Client{Transport: &exchange.Exchange{Sender: sendFunc(send), StallTimeout: time.Minute, Cutoff: cutoff, MaxBody: 1 << 20}}
	return exchange.FactsOf(client.Do(req)) //nolint:bodyclose // it is in memory
}

func TestABodyThatWasNotFinishedNeverIs(t *testing.T) {
	const size = 200_000
	for read, unsent := range map[int64]bool{size - 1: true, size: false} {
		var body io.Reader
		facts := post(t, size, time.Time{}, func(req *http.Request) (*http.Response, error) {
			body = req.Body
			_, _ = io.CopyN(io.Discard, body, read)
			return nil, io.EOF
		})
		assert.Equal(t, unsent, facts.Unsent)
		late, _ := io.ReadAll(body)
		assert.Empty(t, late)
	}
}

// slowSource gives its one byte when it is told to.
type slowSource struct {
	reads  atomic.Int32
	closed atomic.Bool
	goOn   chan struct{}
}

func (s *slowSource) Read([]byte) (int, error) {
	s.reads.Add(1)
	<-s.goOn
	return 1, io.EOF
}

func (s *slowSource) Close() error {
	s.closed.Store(true)
	return nil
}

func TestALastReadThatOutlastsItsAttemptIsWithheld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &slowSource{goOn: make(chan struct{})}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://fileverity.invalid", source)
		require.NoError(t, err)
		req.ContentLength = 1
		late := make(chan int)
		readTwice := sendFunc(func(req *http.Request) (*http.Response, error) {
			for range 2 {
				n, _ := req.Body.Read(make([]byte, 1))
				late <- n
			}
			return nil, io.EOF
		})
		e := exchange.Exchange{Sender: readTwice, StallTimeout: time.Minute, Streamed: true}
		assert.True(t, exchange.FactsOf(e.RoundTrip(req)).Unsent) //nolint:bodyclose // there is none
		assert.True(t, source.closed.Load())

		close(source.goOn)
		assert.Zero(t, <-late)
		assert.Zero(t, <-late)
		assert.EqualValues(t, 1, source.reads.Load(), "the second read does not reach the source")
	})
}

func TestAResendThatIsLostTooIsCounted(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client(fileverity.WithRetrySchedule())
	analysis, err := client.CreateAnalysis(t.Context(), Photo) // leaves a connection to reuse
	require.NoError(t, err)

	srv.Inject(fvt.DropAfter(), fvt.DropAfter())
	failure := FailureOf(t, ErrorOf(client.CancelAnalysis(t.Context(), analysis.ID)))
	assert.Len(t, srv.Requests(), 3)
	assert.Equal(t, 2, failure.Attempts)
}

func TestAnErrorDoesNotRepeatTheQuery(t *testing.T) {
	t.Parallel()
	lost := httpmock.NewErrorResponder(io.EOF)
	// With a timeout, requests go through the http.Client, whose errors quote the URL.
	given := fileverity.WithHTTPClient(&http.Client{Timeout: time.Minute, Transport: RoundTripFunc(lost)})
	_, err := NewClient(t, "https://fileverity.invalid", given, noRetries).Do(t.Context(), "GET", "/a?token=private", nil, nil)
	require.ErrorIs(t, err, io.EOF)
	assert.NotContains(t, err.Error(), "private")
}

func TestMiddlewareSeesTheHost(t *testing.T) {
	t.Parallel()
	client := NewClient(t, "https://fileverity.invalid", Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		assert.Equal(t, "fileverity.invalid", req.Host)
		return Created()(req)
	}))
	require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
}

func TestAnAttemptEndsAtAStallOrAtTheCutoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}
		facts := post(t, 1, time.Now().Add(time.Hour), hang)
		assert.Equal(t, exchange.ErrStalled, facts.Err)
		assert.Equal(t, time.Minute, facts.Ended.Sub(facts.Started))
		assert.Equal(t, exchange.ErrCutoff, post(t, 1, time.Now().Add(time.Second), hang).Err)
	})
}

func TestAnErrorIsCutAndARedirectIsOnlyReported(t *testing.T) {
	facts := post(t, 1, time.Time{}, httpmock.NewStringResponder(307, strings.Repeat("x", 1<<20)).HeaderSet(http.Header{"Location": {"%zz"}}))
	assert.NoError(t, facts.Err)
	assert.Equal(t, "%zz", facts.Header.Get("Location"))
	assert.Len(t, facts.Body, exchange.MaxErrorBody)
}
