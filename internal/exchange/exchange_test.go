package exchange_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
