package fileverity_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestRetriedFailuresEndWithOneCharge(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault    fvt.Fault
		replayed bool
	}{
		"dropped before the work": {fault: fvt.DropBefore()},
		"dropped after the work":  {fvt.DropAfter(), true},
		"body cut short":          {fvt.CutBody(), true},
		"502 after the work":      {fvt.BadGatewayAfter(), true},
		"stall":                   {fault: fvt.Stall()},
		"408":                     {fault: fvt.Status(408)},
		"429":                     {fault: fvt.Status(429)},
		"500":                     {fault: fvt.Status(500)},
		"503":                     {fault: fvt.Status(503)},
		"421":                     {fault: fvt.Status(421)},
		"425":                     {fault: fvt.Status(425)},
		"413 with retry-after":    {fault: fvt.Status(413).RetryAfter("0")},
		"unavailable as a 400":    {fault: fvt.Respond(400, `{"error":{"code":"service_unavailable"}}`)},
		"internal error as a 501": {fault: fvt.Respond(501, `{"error":{"code":"internal_error"}}`)},
		"599":                     {fault: fvt.Status(599)},
		"409 in progress":         {fault: fvt.Respond(409, InProgress)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
				srv.Inject(tc.fault)
				patience := time.Minute
				if name == "stall" {
					patience = time.Second
				}
				analysis, err := srv.Client().CreateAnalysis(t.Context(), Photo, fileverity.WithAttemptTimeout(patience))
				require.NoError(t, err)

				requests := srv.Requests()
				require.Len(t, requests, 2)
				assert.Equal(t, requests[0].IdempotencyKey, requests[1].IdempotencyKey)
				if name != "stall" {
					assert.Equal(t, requests[0].Body, requests[1].Body)
				}
				assert.Equal(t, []fvt.Run{{Route: "/analyses", IdempotencyKey: analysis.Response.IdempotencyKey, ID: analysis.ID}}, srv.Charges())
				assert.Equal(t, tc.replayed, analysis.Response.Replayed)
				assert.Equal(t, 2, analysis.Response.Attempts)
				assert.Equal(t, "req_2", analysis.Response.RequestID)
			})
		})
	}
}

func TestOutcomes(t *testing.T) {
	t.Parallel()
	const unknown, notRun, ran = fileverity.OutcomeUnknown, fileverity.OutcomeNotRun, fileverity.OutcomeRan
	always := func(f fvt.Fault) []fvt.Fault { return slices.Repeat([]fvt.Fault{f}, 4) }
	once := func(f ...fvt.Fault) []fvt.Fault { return f }
	for name, tc := range map[string]struct {
		faults            []fvt.Fault
		attempts, charges int
		outcome           fileverity.Outcome
		retryable         bool
		advice            string
	}{
		"no answer":            {always(fvt.DropAfter()), 4, 1, unknown, true, "within 24 hours"},
		"no whole answer":      {always(fvt.CutBody()), 4, 1, unknown, true, "within 24 hours"},
		"408":                  {always(fvt.Status(408)), 4, 0, unknown, true, "within 24 hours"},
		"502":                  {always(fvt.BadGatewayAfter()), 4, 1, unknown, true, "within 24 hours"},
		"in progress":          {always(fvt.Respond(409, InProgress)), 4, 0, unknown, true, "within 24 hours"},
		"501":                  {once(fvt.Status(501)), 1, 0, unknown, false, "it may have run"},
		"only 429s":            {always(fvt.Status(429)), 4, 0, notRun, true, "it did not run: call again"},
		"429s after a loss":    {append(once(fvt.DropAfter()), always(fvt.Status(429))[1:]...), 4, 1, unknown, true, "within 24 hours"},
		"long retry-after":     {once(fvt.Status(429).RetryAfter("600")), 1, 0, notRun, true, "call again after 10m0s"},
		"400":                  {once(fvt.Status(400)), 1, 0, notRun, false, "fix the cause"},
		"401":                  {once(fvt.Status(401).RetryAfter("0")), 1, 0, notRun, false, "fix the cause"},
		"400 after a loss":     {once(fvt.DropAfter(), fvt.Status(400)), 2, 1, unknown, false, "keep idempotency key"},
		"400 after a 429":      {once(fvt.Status(429), fvt.Status(400)), 2, 0, notRun, false, "fix the cause"},
		"mismatch":             {once(fvt.Respond(409, `{"code":"idempotency_mismatch"}`)), 1, 0, unknown, false, "only if this is a new intent"},
		"another 409":          {once(fvt.Status(409)), 1, 0, notRun, false, "fix the cause"},
		"redirect":             {once(fvt.Status(307)), 1, 0, unknown, false, "check the base URL"},
		"a page for a success": {always(fvt.Respond(200, "<p>Welcome to the hotel network</p>")), 4, 0, unknown, true, "within 24 hours"},
		"unexpected success":   {once(fvt.Respond(200, "{}")), 1, 0, ran, false, "read Body"},
		"413":                  {once(fvt.Status(413)), 1, 0, notRun, false, "fix the cause"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := NewServer(t)
			srv.Inject(tc.faults...)
			client := srv.Client()
			analysis, err := client.CreateAnalysis(t.Context(), Photo)
			assert.Nil(t, analysis)
			failure := FailureOf(t, err)
			assert.Equal(t, tc.outcome, failure.Outcome)
			assert.Equal(t, tc.retryable, failure.Retryable())
			assert.Equal(t, tc.attempts, failure.Attempts)
			assert.Len(t, srv.Requests(), tc.attempts)
			assert.Len(t, srv.Charges(), tc.charges)
			assert.ErrorContains(t, err, tc.advice)
			if tc.retryable {
				assert.ErrorContains(t, err, failure.IdempotencyKey)
			}

			_, err = client.CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey(failure.IdempotencyKey))
			require.NoError(t, err)
			assert.Len(t, srv.Charges(), 1)
		})
	}
}

func TestWaits(t *testing.T) {
	t.Parallel()
	after := func(status int, value string) httpmock.Responder {
		return Answer(status, InProgress, "Retry-After", value)
	}
	for name, tc := range map[string]struct {
		answers []httpmock.Responder
		opts    []fileverity.Option
		sentAt  []time.Duration
	}{
		"1, 4 and 9 s":                {answers: Answers(Answer(503, "")), sentAt: Seconds(0, 1, 5, 14)},
		"the same for a 429":          {answers: Answers(Answer(429, "")), sentAt: Seconds(0, 1, 5, 14)},
		"the same for a lost answer":  {answers: Answers(httpmock.NewErrorResponder(io.EOF)), sentAt: Seconds(0, 1, 5, 14)},
		"retry-after on every status": {answers: Answers(after(500, "7"), after(409, "2"), after(408, " 3 "), Created()), sentAt: Seconds(0, 7, 9, 12)},
		"retry-after on 429":          {answers: Answers(after(429, "0"), after(429, "120"), after(429, "1.5"), Created()), sentAt: Seconds(0, 0, 120, 121.5)},
		"the schedule moves on":       {answers: Answers(after(503, "30"), Answer(503, "")), sentAt: Seconds(0, 30, 34, 43)},
		"unreadable values":           {answers: Answers(after(503, "soon"), after(503, "-5"), after(503, "1e3")), sentAt: Seconds(0, 1, 5, 14)},
		"a date":                      {answers: Answers(after(503, "Sat, 01 Jan 2000 00:00:20 GMT"), Created()), sentAt: Seconds(0, 20)},
		"a date by the server's clock": {
			answers: Answers(Answer(503, "", "Date", "Fri, 31 Dec 1999 23:00:00 GMT", "Retry-After", "Fri, 31 Dec 1999 23:00:30 GMT"), Created()),
			sentAt:  Seconds(0, 30),
		},
		"a schedule of one's own": {Answers(Answer(500, "")), []fileverity.Option{fileverity.WithRetrySchedule(Seconds(2, 3)...)}, Seconds(0, 2, 5)},
		"no retries":              {Answers(after(503, "1")), []fileverity.Option{fileverity.WithRetrySchedule()}, Seconds(0)},
		"a 409 from the start":    {answers: Answers(Answer(409, InProgress)), sentAt: Seconds(0, 1, 5, 14)},
		"a 409 for its own work": {
			answers: Answers(Answer(504, "").Delay(5*time.Second), Answer(409, InProgress)),
			sentAt:  Seconds(0, 6, 10, 19, 28, 37, 46, 55, 64, 73, 82, 91, 100, 109),
		},
		"a 409 after a send that did no work": {answers: Answers(Answer(429, SlowDown), Answer(409, InProgress)), sentAt: Seconds(0, 1, 5, 14)},
		"no retry-after is sat out":           {Answers(Answer(503, ""), Answer(429, ""), Answer(503, "")), []fileverity.Option{fileverity.WithMaxRetryAfter(0)}, Seconds(0, 1, 5, 14)},
		"90 s without progress":               {answers: Answers(Hang, Created()), sentAt: Seconds(0, 91)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				m, start := NewMock(t, tc.answers, tc.opts...), time.Now()
				_, _ = m.CreateAnalysis(t.Context(), Photo)
				assert.Equal(t, tc.sentAt, m.Sent)
				assert.Equal(t, slices.Max(tc.sentAt), time.Since(start), "no wait follows the last attempt")
				assert.Len(t, slices.Compact(m.Keys), 1)
			})
		})
	}
}

func TestWorkThatOutlastsAProxyIsNotAbandoned(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		timedOut, running := Answer(504, "").Delay(5*time.Second), Answer(409, InProgress)
		m := NewMock(t, Answers(timedOut, running, running, running, running, Answer(201, AnalysisJSON, "Idempotent-Replayed", "true")))
		analysis, err := m.CreateAnalysis(t.Context(), Photo)
		require.NoError(t, err)
		assert.Equal(t, Seconds(0, 6, 10, 19, 28, 37), m.Sent)
		assert.True(t, analysis.Response.Replayed, "though this call's first attempt was billed")

		require.ErrorIs(t, ErrorOf(NewMock(t, Answers(timedOut, running)).CreateAnalysis(t.Context(), Photo)), fileverity.ErrIdempotencyInProgress)
	})
}

func TestJitterOnlyLengthens(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		seen := map[time.Duration]bool{}
		for range 50 {
			m := NewMock(t, Answers(Answer(503, "", "Retry-After", "10"), Created()), fileverity.WithJitter(0.5))
			require.NoError(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)))
			assert.GreaterOrEqual(t, m.Sent[1], 10*time.Second)
			assert.LessOrEqual(t, m.Sent[1], 15*time.Second)
			seen[m.Sent[1]] = true
		}
		assert.Greater(t, len(seen), 1)
	})
}

func TestAWaitThatDoesNotFitReturnsAtOnce(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		header            string
		deadline, longest time.Duration
		want              time.Duration
	}{
		"past the longest wait":       {"121", time.Hour, 2 * time.Minute, 121 * time.Second},
		"past the deadline":           {"30", 20 * time.Second, time.Hour, 30 * time.Second},
		"schedule past the deadline":  {"", 500 * time.Millisecond, time.Hour, time.Second},
		"more seconds than will fit":  {strings.Repeat("9", 400), time.Hour, time.Hour, 1<<63 - 1},
		"past the lifetime of a key":  {"172800", time.Hour, time.Hour, 48 * time.Hour},
		"ending just at the deadline": {"20", 20 * time.Second, time.Hour, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				m, start := NewMock(t, Answers(Answer(503, `{"error":{"code":"service_unavailable"}}`, "Retry-After", tc.header))), time.Now()
				_, err := m.CreateAnalysis(Timeout(t, tc.deadline), Photo, fileverity.WithMaxRetryAfter(tc.longest))
				require.ErrorIs(t, err, fileverity.ErrServiceUnavailable)
				assert.Equal(t, tc.want, FailureOf(t, err).RetryAfter)
				assert.True(t, FailureOf(t, err).Retryable())
				assert.Zero(t, time.Since(start))
			})
		})
	}
}

func TestTheEndOfTheContextKeepsTheKeyAndLastStatus(t *testing.T) {
	t.Parallel()
	errDeploy := errors.New("deploy")
	for name, at := range map[string]time.Duration{"during a wait": 500 * time.Millisecond, "during an attempt": 3 * time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				m, start := NewMock(t, Answers(Answer(503, "", "X-Request-Id", "req_9"), Hang)), time.Now()
				ctx, cancel := context.WithCancelCause(t.Context())
				time.AfterFunc(at, func() { cancel(errDeploy) })
				_, err := m.CreateAnalysis(ctx, Photo)
				require.ErrorIs(t, err, context.Canceled)
				require.ErrorIs(t, err, errDeploy)
				synctest.Wait() // for httpmock's goroutine
				failure := FailureOf(t, err)
				assert.Equal(t, at, time.Since(start))
				assert.Equal(t, []any{503, "req_9", m.Keys[0], fileverity.OutcomeUnknown, true},
					[]any{failure.StatusCode, failure.RequestID, failure.IdempotencyKey, failure.Outcome, failure.Retryable()})
			})
		})
	}
}

func TestACancelledCallIsFinishedWithItsKey(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	srv.Inject(fvt.BadGatewayAfter())
	_, err := srv.Client(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { cancel() })).CreateAnalysis(ctx, Photo)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 502, FailureOf(t, err).StatusCode)

	require.NoError(t, ErrorOf(srv.Client().CreateAnalysis(t.Context(), Photo, fileverity.WithIdempotencyKey(FailureOf(t, err).IdempotencyKey))))
	assert.Len(t, srv.Charges(), 1)

	_, err = srv.Client().CreateAnalysis(ctx, Photo)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome, "the context had ended before the call")
	assert.Len(t, srv.Requests(), 2)
}

func TestAWholeAnswerOutlivesTheContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	client := NewClient(t, "https://fileverity.invalid", Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
		cancel()
		return Created()(req)
	}))
	analysis, err := client.CreateAnalysis(ctx, Photo)
	require.NoError(t, err)
	assert.Equal(t, "analysis_1", analysis.ID)
}

func TestRefusedConnectionsDidNotRun(t *testing.T) {
	t.Parallel()
	// The port of a connection's own end is held, and nothing listens on it.
	held, err := net.Dial("tcp", strings.TrimSuffix(strings.TrimPrefix(NewServer(t).URL, "http://"), "/v1"))
	require.NoError(t, err)
	defer held.Close()
	refused := httpmock.NewErrorResponder(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})

	for _, client := range []*fileverity.Client{
		NewClient(t, "http://"+held.LocalAddr().String(), QuickRetries()),
		NewMock(t, Answers(refused, Answer(429, SlowDown), refused), QuickRetries()).Client,
	} {
		failure := FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
		assert.Equal(t, fileverity.OutcomeNotRun, failure.Outcome)
		assert.True(t, failure.Retryable())
		assert.Equal(t, 4, failure.Attempts)
	}
}

func TestACertificateErrorIsNotRetried(t *testing.T) {
	t.Parallel()
	srv := NewServer(t, fvt.WithHTTP2())
	_, err := NewClient(t, srv.URL).CreateAnalysis(t.Context(), Photo)
	require.ErrorContains(t, err, "certificate")
	failure := FailureOf(t, err)
	assert.Equal(t, []any{1, fileverity.OutcomeNotRun, false}, []any{failure.Attempts, failure.Outcome, failure.Retryable()})
	assert.Empty(t, srv.Requests())
}

func TestRedirectsAreNeverFollowed(t *testing.T) {
	t.Parallel()
	elsewhere := NewServer(t)
	for _, status := range []int{301, 302, 303, 307, 308} {
		for _, httpClient := range []*http.Client{{}, {Timeout: time.Minute}} {
			client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, elsewhere.URL+"/analyses", status)
			}, fileverity.WithHTTPClient(httpClient))
			assert.Equal(t, status, FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo))).StatusCode)
			assert.Nil(t, httpClient.Transport, "the caller's client is left alone")
		}
	}
	assert.Empty(t, elsewhere.Requests())
}

func TestNoSendIsHidden(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	var observed atomic.Int32
	client := srv.Client(fileverity.WithRetrySchedule(), fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { observed.Add(1) }))
	analysis, err := client.CreateAnalysis(t.Context(), Photo) // leaves a connection to reuse
	require.NoError(t, err)

	srv.Inject(fvt.DropAfter(), fvt.Status(400))
	failure := FailureOf(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo)))
	assert.Equal(t, fileverity.OutcomeUnknown, failure.Outcome)
	assert.Len(t, srv.Requests(), 2, "a request with a body is not sent again")

	require.Error(t, ErrorOf(client.GetAnalysis(t.Context(), analysis.ID)))
	srv.Inject(fvt.DropAfter(), fvt.Status(400))
	failure = FailureOf(t, ErrorOf(client.CancelAnalysis(t.Context(), analysis.ID)))
	assert.Equal(t, fileverity.OutcomeUnknown, failure.Outcome)
	assert.Equal(t, len(srv.Requests())-3, failure.Attempts, "one without a body is counted")
	assert.Len(t, srv.Requests(), int(observed.Load()))
}

func TestAStallIsATimeoutButNotTheContexts(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, err := NewMock(t, Answers(Hang)).CreateAnalysis(t.Context(), Photo)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, "no progress for 1m30s")
	})
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "0", "7", "1.5", "-1", "+3", "NaN", "0x10", "9223372037", "Sat, 01 Jan 2050 00:00:20 GMT"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		m := NewMock(t, Answers(Answer(503, "", "Retry-After", value)), fileverity.WithRetrySchedule())
		wait := FailureOf(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo))).RetryAfter
		require.GreaterOrEqual(t, wait, time.Duration(0))
		if asked, ok := new(big.Int).SetString(value, 10); ok && asked.Sign() >= 0 && value[0] != '+' && value[0] != '-' {
			if asked.Cmp(big.NewInt(1e6)) > 0 {
				require.Greater(t, wait, 1e6*time.Second)
			} else {
				require.Equal(t, fmt.Sprint(asked), fmt.Sprint(int64(wait/time.Second)))
			}
		}
	})
}
