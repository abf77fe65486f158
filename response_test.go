package fileverity_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
)

func TestAnUnreadableSuccessIsNeverAZeroResult(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		"null", "[]", "{}", `{"verdict":"human"}`, `{"ai_fraction":0}`, `{"verdict":"","ai_fraction":0}`,
		`{"verdict":"ai","ai_fraction":null}`, `{"verdict":"ai","ai_fraction":"0.9"}`, `{"verdict":7,"ai_fraction":1}`, `{"id":""}`,
	} {
		srv := newServer(t)
		srv.SetTextResult(body)
		detection, err := srv.Client().DetectText(t.Context(), essay)
		assert.Nil(t, detection)
		require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse, body)
		assert.Equal(t, fileverity.OutcomeRan, failureOf(t, err).Outcome)
		assert.Equal(t, body, string(failureOf(t, err).Body))
		assert.Len(t, srv.Requests(), 1)
		assert.Len(t, srv.Charges(), 1)

		m := newMock(t, answers(answer(200, body)))
		require.ErrorIs(t, errorOf(m.CreateAnalysis(t.Context(), photo)), fileverity.ErrUnexpectedResponse)
		require.ErrorIs(t, errorOf(m.UploadFile(t.Context(), from(fileverity.FromBytes("a", []byte("a"))))), fileverity.ErrUnexpectedResponse)
	}
}

func TestNewFieldsAndTypesDoNotBreakDecoding(t *testing.T) {
	t.Parallel()
	analysis, err := newMock(t, answers(answer(299, `{"file":{"id":"f"},"model":3,"new":[],"status":"paused","id":"a"}`))).GetAnalysis(t.Context(), "a")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "paused", "", ""}, []string{analysis.ID, analysis.Status, analysis.Model, analysis.File})

	for segments, want := range map[string][]fileverity.Segment{
		`[{"start":0,"end":12.0,"score":1e-1,"lang":"vi"}]`: {{Start: 0, End: 12, Score: 0.1}},
		`[]`: {},
		`[{"start":0,"end":1,"score":1},{"start":1,"end":2}]`: nil,
		`[{"start":0.5,"end":1,"score":1}]`:                   nil,
		"[" + strings.Repeat(`{"start":0,"end":1,"score":1,"words":[1,2,3,4]},`, 999) + `{"start":0,"end":1,"score":1}]`: slices.Repeat([]fileverity.Segment{{End: 1, Score: 1}}, 1000),

		`{"items":[]}`:                        nil,
		`[[1],{"start":0,"end":1,"score":1}]`: nil,
		`null`:                                nil,
		`["a"]`:                               nil,
	} {
		detection, err := newMock(t, answers(answer(200, `{"segments":`+segments+`,"verdict":"new","ai_fraction":0}`))).DetectText(t.Context(), essay)
		require.NoError(t, err)
		assert.Equal(t, "new", detection.Verdict)
		assert.Equal(t, want, detection.Segments, segments)
	}
}

// drip gives size bytes of white space at each tick, count times, and then an analysis.
func drip(size, count int, tick time.Duration, read *atomic.Int64) fileverity.Option {
	return intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		go func() {
			for range count {
				select {
				case <-time.After(tick):
				case <-req.Context().Done():
					w.CloseWithError(req.Context().Err())
					return
				}
				n, _ := io.WriteString(w, strings.Repeat(" ", size))
				read.Add(int64(n))
			}
			_, _ = io.WriteString(w, analysisJSON)
			_ = w.Close()
		}()
		return &http.Response{StatusCode: 200, ContentLength: -1, Body: body}, nil
	})
}

func TestSlowAndEndlessResponses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var read atomic.Int64
		call := func(opt fileverity.Option) error {
			read.Store(0)
			return errorOf(newMock(t, nil, opt).CreateAnalysis(t.Context(), photo))
		}
		require.NoError(t, call(drip(32<<10, 20, time.Minute, &read)), "slow but moving")

		err := call(drip(1, 1e6, 7*time.Second, &read))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, "a trickle")
		assert.Equal(t, fileverity.OutcomeUnknown, failureOf(t, err).Outcome)
		assert.True(t, failureOf(t, err).Retryable())

		err = call(drip(1<<20, 1e6, ms, &read))
		require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse, "a flood")
		require.ErrorContains(t, err, "WithMaxResponseBytes")
		assert.Empty(t, failureOf(t, err).Body)
		assert.LessOrEqual(t, read.Load(), int64(33<<20))
	})
}

func TestTheResponseLimitIsExact(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	const body = `{"verdict":"ai","ai_fraction":1}`
	srv.SetTextResult(body)
	require.NoError(t, errorOf(srv.Client().DetectText(t.Context(), essay, fileverity.WithMaxResponseBytes(int64(len(body))))))
	_, err := srv.Client().DetectText(t.Context(), essay, fileverity.WithMaxResponseBytes(int64(len(body)-1)))
	require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse)
	assert.Len(t, srv.Requests(), 2)
}

func TestACutBodyWithoutALengthIsRetried(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	client := handlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		body := analysisJSON
		if requests.Add(1) == 1 {
			body = body[:9]
		}
		_ = hijack(w, "HTTP/1.0 200 OK\r\n\r\n"+body).Close()
	})
	analysis, err := client.CreateAnalysis(t.Context(), photo)
	require.NoError(t, err)
	assert.Equal(t, 2, analysis.Response.Attempts)
}

func gzipped(status int, body string) http.HandlerFunc {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, body)
	_ = w.Close()
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(status)
		_, _ = w.Write(packed.Bytes())
	}
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	const size = 4 << 20
	list := func(element string) string {
		return `{"verdict":"v","ai_fraction":0,"segments":[` + strings.Repeat(element+",", size/(len(element)+1)) + element + "]}"
	}
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		most    uint64
	}{
		"a length that is a lie": {func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "33554432") }, 1 << 20},
		"zeros for segments":     {gzipped(200, list("0")), 10 * size},
		"empty segments":         {gzipped(200, list("{}")), 10 * size},
		"the least segments":     {gzipped(200, list(`{"start":0,"end":0,"score":0}`)), 10 * size},
		"a large error":          {gzipped(400, list("0")), 1 << 20},
	} {
		client := handlerClient(t, tc.handler, fileverity.WithRetrySchedule())
		assert.Less(t, allocatedBy(func() { _, _ = client.DetectText(t.Context(), essay) }), tc.most, name)
	}
}

func TestAnUnasked101DoesNotHoldTheCall(t *testing.T) {
	t.Parallel()
	client := handlerClient(t, func(w http.ResponseWriter, _ *http.Request) {
		conn := hijack(w, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n")
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	})
	failure := failureOf(t, errorOf(client.CreateAnalysis(t.Context(), photo)))
	assert.Equal(t, 101, failure.StatusCode)
	assert.Equal(t, fileverity.OutcomeUnknown, failure.Outcome)
}
