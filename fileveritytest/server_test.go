package fileveritytest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

var (
	photo = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}
	key   = fileverity.WithIdempotencyKey("k")
)

func newServer(t *testing.T) *fileveritytest.Server {
	t.Parallel()
	srv := fileveritytest.NewServer()
	t.Cleanup(srv.Close)
	return srv
}

func create(t *testing.T, client *fileverity.Client, opts ...fileverity.CallOption) *fileverity.Analysis {
	t.Helper()
	analysis, err := client.CreateAnalysis(t.Context(), photo, opts...)
	require.NoError(t, err)
	return analysis
}

func TestAReplayHasTheSameStatusAndBodyAndANewRequestID(t *testing.T) {
	srv := newServer(t)
	first, second := create(t, srv.Client(), key).Response, create(t, srv.Client(), key).Response
	assert.Equal(t, []any{first.StatusCode, first.Body, false, true}, []any{second.StatusCode, second.Body, first.Replayed, second.Replayed})
	assert.NotEqual(t, first.RequestID, second.RequestID)
	assert.Len(t, srv.Charges(), 1)
}

func TestAKeyIsScopedByWorkspaceModeAndEndpoint(t *testing.T) {
	srv := newServer(t)
	for _, apiKey := range []string{"fv_live_acme", "fv_test_acme", "fv_live_other"} {
		assert.False(t, create(t, srv.Client(fileverity.WithAPIKey(apiKey)), key).Response.Replayed)
	}
	rotated := srv.Client(fileverity.WithAPIKey("fv_live_acme.2"))
	analysis := create(t, rotated, key)
	assert.True(t, analysis.Response.Replayed)
	_, err := rotated.DetectText(t.Context(), fileverity.DetectTextParams{Text: "a"}, key)
	require.NoError(t, err)
	var billed []string
	for _, charge := range srv.Charges() {
		billed = append(billed, fmt.Sprint(charge.Workspace, " ", charge.Live))
	}
	assert.Equal(t, []string{"acme true", "acme false", "other true", "acme true"}, billed)

	_, err = srv.Client().GetAnalysis(t.Context(), analysis.ID)
	assert.ErrorIs(t, err, fileverity.Code("not_found"))
}

func TestAKeyIsKeptFor24Hours(t *testing.T) {
	srv := newServer(t)
	create(t, srv.Client(), key)
	srv.Advance(24*time.Hour - time.Minute)
	create(t, srv.Client(), key)
	assert.Len(t, srv.Charges(), 1)
	srv.Advance(time.Minute)
	create(t, srv.Client(), key)
	assert.Len(t, srv.Charges(), 2)
}

func TestAnotherRequestUnderTheKeyIsAMismatch(t *testing.T) {
	srv := newServer(t)
	client := srv.Client()
	first, second := create(t, client, key), create(t, client)
	_, err := client.CreateAnalysis(t.Context(), fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_2"}, key)
	require.ErrorIs(t, err, fileverity.ErrIdempotencyMismatch)
	assert.Len(t, srv.Charges(), 2)

	_, err = client.CancelAnalysis(t.Context(), first.ID, key)
	require.NoError(t, err)
	_, err = client.CancelAnalysis(t.Context(), second.ID, key)
	require.ErrorIs(t, err, fileverity.ErrIdempotencyMismatch)
}

func TestAKeyIsInProgressWhileItsFirstRequestRuns(t *testing.T) {
	srv := newServer(t)
	srv.Inject(fileveritytest.Slow(time.Hour))
	client := srv.Client()
	_, err := client.CreateAnalysis(t.Context(), photo, key, fileverity.WithAttemptTimeout(300*time.Millisecond))
	require.ErrorIs(t, err, fileverity.ErrIdempotencyInProgress, "the first attempt hung up, and its work goes on")
	assert.Empty(t, srv.Charges())
	srv.Close()
	assert.Len(t, srv.Charges(), 1)
}

func TestAnErrorFreesTheKey(t *testing.T) {
	srv := newServer(t)
	_, err := srv.Client().Do(t.Context(), "POST", "/analyses", map[string]string{"model": "fvimg-2"}, nil, key)
	require.ErrorIs(t, err, fileverity.Code("bad_request"))
	assert.Empty(t, srv.Charges())
	assert.False(t, create(t, srv.Client(), key).Response.Replayed)
	assert.Len(t, srv.Charges(), 1)
}

func TestUploadsAreComparedByFieldsAndContent(t *testing.T) {
	srv := newServer(t)
	upload := func(apiKey, content, purpose string) error {
		_, err := srv.Client(fileverity.WithAPIKey(apiKey)).UploadFile(t.Context(), fileverity.UploadFileParams{
			Source: fileverity.FromBytes("a", []byte(content)), Fields: map[string]string{"purpose": purpose},
		}, key)
		return err
	}
	require.NoError(t, upload("fv_live_a", "content", "claim"))
	require.NoError(t, upload("fv_live_a.2", "content", "claim"))
	requests := srv.Requests()
	assert.NotEqual(t, requests[0].Header.Get("Content-Type"), requests[1].Header.Get("Content-Type"), "the boundaries differ")
	require.ErrorIs(t, upload("fv_live_a", "other", "claim"), fileverity.ErrIdempotencyMismatch)
	require.ErrorIs(t, upload("fv_live_a", "content", "other"), fileverity.ErrIdempotencyMismatch)
	assert.Len(t, srv.Runs(), 1)
	assert.Empty(t, srv.Charges())
	assert.Empty(t, requests[0].Header.Get("Authorization"))
}

func TestRequestsThatTheClientWouldNotSend(t *testing.T) {
	srv := newServer(t)
	post := func(header http.Header) int {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, srv.URL+"/text/detections", strings.NewReader(`{"text":"a"}`))
		require.NoError(t, err)
		req.Header = header
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		return resp.StatusCode
	}
	auth := []string{"Bearer " + fileveritytest.APIKey}
	assert.Equal(t, 401, post(http.Header{}))
	assert.Equal(t, 400, post(http.Header{"Authorization": auth, "Idempotency-Key": {""}}))
	assert.Equal(t, 400, post(http.Header{"Authorization": auth, "Idempotency-Key": {strings.Repeat("k", 256)}}))
	assert.Empty(t, srv.Charges())

	assert.Equal(t, 200, post(http.Header{"Authorization": auth, "Idempotency-Key": {strings.Repeat("k", 255)}}))
	for range 2 {
		assert.Equal(t, 200, post(http.Header{"Authorization": auth}))
	}
	assert.Len(t, srv.Charges(), 3, "without a key, every request is billed")
}

func TestTheRateLimitCountsEachRouteByTheSecond(t *testing.T) {
	srv := newServer(t)
	srv.SetRateLimit(1)
	analysis := create(t, srv.Client())
	_, err := srv.Client().CreateAnalysis(t.Context(), photo, fileverity.WithRetrySchedule())
	var failure *fileverity.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, []any{429, time.Second}, []any{failure.StatusCode, failure.RetryAfter})

	_, err = srv.Client().GetAnalysis(t.Context(), analysis.ID, fileverity.WithRetrySchedule())
	require.NoError(t, err)
	srv.Advance(time.Second)
	create(t, srv.Client(), fileverity.WithRetrySchedule())
}

func TestRandomFaultsFollowTheirSeed(t *testing.T) {
	srv := newServer(t)
	statuses := func(seed uint64) (seen []int) {
		srv.InjectRandom(seed, 0.5)
		for range 30 {
			_, _ = srv.Client().CreateAnalysis(t.Context(), photo, fileverity.WithRetrySchedule())
		}
		requests := srv.Requests()
		for _, r := range requests[len(requests)-30:] {
			seen = append(seen, r.StatusCode)
		}
		return seen
	}
	first := statuses(1)
	assert.Equal(t, first, statuses(1))
	assert.NotEqual(t, first, statuses(2))
}

func TestTheClientIgnoresTheEnvironment(t *testing.T) {
	t.Setenv("FILEVERITY_API_KEY", "fv_live_real")
	t.Setenv("FILEVERITY_BASE_URL", "https://elsewhere.invalid")
	srv := fileveritytest.NewServer()
	defer srv.Close()
	assert.Equal(t, srv.URL, srv.Client().BaseURL())
	assert.True(t, srv.Client().TestMode())
}

func TestMistakesInATestPanic(t *testing.T) {
	srv := newServer(t)
	assert.Panics(t, func() { fileveritytest.DropAfter().On("/v1/analyses") })
	assert.Panics(t, func() { srv.SetAnalysisResult("[]") })
	assert.Panics(t, func() { srv.SetStatus("none", "failed") })
	assert.Panics(t, func() { srv.Client(fileverity.WithJitter(-1)) })
}

func TestInMemoryEverythingSharesTheFakeClock(t *testing.T) {
	t.Parallel()
	for _, opts := range [][]fileveritytest.Option{nil, {fileveritytest.WithHTTP2()}} {
		synctest.Test(t, func(t *testing.T) {
			srv := fileveritytest.NewServer(append(opts, fileveritytest.WithInMemory())...)
			defer srv.Close()
			srv.SetAnalysisDuration(time.Hour)
			srv.Inject(fileveritytest.Stall(), fileveritytest.DropAfter(), fileveritytest.CutBody())
			client := srv.Client(fileverity.WithPollInterval(time.Minute, time.Minute))
			upload := fileverity.UploadFileParams{Source: fileverity.FromBytes("a", make([]byte, 1<<20))}
			analysis, err := client.SubmitFile(t.Context(), fileverity.SubmitFileParams{Upload: upload, Model: "m"}, key)
			require.NoError(t, err)

			start := time.Now()
			_, err = client.WaitForAnalysis(t.Context(), analysis.ID)
			require.NoError(t, err)
			assert.Equal(t, time.Hour, time.Since(start))
			time.Sleep(48 * time.Hour)
			assert.False(t, create(t, client, key).Response.Replayed, "the key is forgotten")
			assert.Len(t, srv.Charges(), 2)
		})
	}
}
