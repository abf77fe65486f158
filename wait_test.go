package fileverity_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
)

func TestWaitEndsAsTheStatusSays(t *testing.T) {
	t.Parallel()
	for status, want := range map[string]fileverity.Code{
		"completed": "", "succeeded": "", "done": "",
		"failed": fileverity.ErrAnalysisFailed, "canceled": fileverity.ErrAnalysisCanceled, "cancelled": fileverity.ErrAnalysisCanceled,
		"quarantined": fileverity.ErrUnknownStatus, "": fileverity.ErrUnknownStatus,
	} {
		srv := newServer(t)
		srv.SetStatuses("queued", "queued", "pending", "processing", "running", "in_progress", "scanning", status)
		client := srv.Client(fileverity.WithExtraStatuses([]string{"scanning"}, []string{"done", "failed"}))
		analysis, err := client.CreateAnalysis(t.Context(), photo)
		require.NoError(t, err)

		analysis, err = client.WaitForAnalysis(t.Context(), analysis.ID)
		assert.Equal(t, status, analysis.Status)
		assert.Len(t, srv.Requests(), 8)
		assert.Len(t, srv.Charges(), 1)
		if want == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorIs(t, err, want)
		if want == fileverity.ErrUnknownStatus {
			assert.ErrorContains(t, err, "WithExtraStatuses")
		}
		failure := failureOf(t, err)
		assert.Equal(t, []any{fileverity.OutcomeRan, false, string(analysis.Response.Body)}, []any{failure.Outcome, failure.Retryable(), string(failure.Body)})
	}
}

func TestWaitSlowsDownAndReturnsTheLastState(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, start := newMock(t, answers(created()), fileverity.WithPollInterval(time.Second, 3*time.Second)), time.Now()
		analysis, err := m.WaitForAnalysis(timeout(t, 12*time.Second), "analysis_1")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, failureOf(t, err).Retryable())
		assert.Equal(t, "queued", analysis.Status)
		assert.Equal(t, seconds(0, 1, 2.5, 4.75, 7.75, 10.75), m.sent)
		assert.Equal(t, 12*time.Second, time.Since(start))

		analysis, err = newMock(t, answers(created(), answer(503, ""))).WaitForAnalysis(t.Context(), "analysis_1")
		assert.Equal(t, 503, failureOf(t, err).StatusCode)
		assert.Equal(t, "queued", analysis.Status)
	})
}

func TestWaitOutlastsFailuresForTheLongestRetryAfter(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		down := slices.Repeat(answers(answer(504, "")), 12) // 95 s
		m := newMock(t, slices.Concat(down, answers(created()), down, answers(answer(200, `{"id":"a","status":"completed"}`))))
		require.NoError(t, errorOf(m.WaitForAnalysis(t.Context(), "a")))

		m, start := newMock(t, down), time.Now()
		assert.Equal(t, 504, failureOf(t, errorOf(m.WaitForAnalysis(t.Context(), "a"))).StatusCode)
		assert.Equal(t, 113*time.Second, time.Since(start))

		m = newMock(t, down, fileverity.WithRetrySchedule())
		require.Error(t, errorOf(m.WaitForAnalysis(t.Context(), "a")))
		assert.Len(t, m.sent, 1)
	})
}

func TestGivingUpAWaitLeavesTheAnalysisRunning(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	srv.SetStatuses("processing")
	client := srv.Client()
	analysis, err := client.CreateAnalysis(t.Context(), photo)
	require.NoError(t, err)
	require.ErrorIs(t, errorOf(client.WaitForAnalysis(timeout(t, 20*ms), analysis.ID)), context.DeadlineExceeded)
	assert.Len(t, srv.Runs(), 1)

	canceled, err := client.CancelAnalysis(t.Context(), analysis.ID)
	require.NoError(t, err)
	assert.Equal(t, "canceled", canceled.Status)
	require.ErrorIs(t, errorOf(client.WaitForAnalysis(t.Context(), analysis.ID)), fileverity.ErrAnalysisCanceled)
}
