package fileverity_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

func submission() fileverity.SubmitFileParams {
	return fileverity.SubmitFileParams{Upload: from(fileverity.FromBytes("a.jpg", []byte("photo"))), Model: "fvimg-2", Extra: map[string]any{"a": 1}}
}

func TestSubmitFileResumesFromEitherStep(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault    fvt.Fault
		outcome  fileverity.Outcome
		uploaded bool
	}{
		"upload refused": {fvt.Status(429).On("/files"), fileverity.OutcomeNotRun, false},
		"upload lost":    {fvt.DropAfter().On("/files"), fileverity.OutcomeUnknown, false},
		"create refused": {fvt.Status(429).On("/analyses"), fileverity.OutcomeNotRun, true},
		"create lost":    {fvt.DropAfter().On("/analyses"), fileverity.OutcomeUnknown, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv := newServer(t)
			srv.Inject(tc.fault)
			failure := failureOf(t, errorOf(srv.Client().SubmitFile(t.Context(), submission(), fileverity.WithRetrySchedule())))
			assert.Equal(t, tc.outcome, failure.Outcome)
			require.Equal(t, tc.uploaded, failure.FileID != "")
			key := fileverity.WithIdempotencyKey(failure.IdempotencyKey)
			if tc.uploaded {
				params := fileverity.CreateAnalysisParams{Model: "fvimg-2", File: failure.FileID, Extra: submission().Extra}
				require.NoError(t, errorOf(srv.Client().CreateAnalysis(t.Context(), params, key)))
			}

			analysis, err := srv.Client().SubmitFile(t.Context(), submission(), key)
			require.NoError(t, err)
			assert.Equal(t, []fvt.Run{
				{Route: "/files", IdempotencyKey: failure.IdempotencyKey, ID: analysis.File},
				{Route: "/analyses", IdempotencyKey: failure.IdempotencyKey, ID: analysis.ID},
			}, srv.Runs())
		})
	}
}

func TestAReplayedSubmitIsStaleAndAWaitIsNot(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	client, key := srv.Client(), fileverity.WithIdempotencyKey("k")
	first, err := client.SubmitFile(t.Context(), submission(), key)
	require.NoError(t, err)
	srv.SetStatus(first.ID, "completed")

	replay, err := client.SubmitFile(t.Context(), submission(), key)
	require.NoError(t, err)
	assert.Equal(t, "queued", replay.Status)
	finished, err := client.WaitForAnalysis(t.Context(), replay.ID, key)
	require.NoError(t, err)
	assert.Equal(t, "completed", finished.Status)
	assert.Len(t, srv.Charges(), 1)
}

func TestSubmitFileChecksEverythingBeforeItReads(t *testing.T) {
	t.Parallel()
	srv := newServer(t)
	content := strings.NewReader("photo")
	params := fileverity.SubmitFileParams{Upload: from(fileverity.FromReader("a.jpg", stream(content)))}
	requireRefused(t, errorOf(srv.Client().SubmitFile(t.Context(), params)), "Model is empty")
	params.Model, params.Extra = "m", map[string]any{"file": "x"}
	requireRefused(t, errorOf(srv.Client().SubmitFile(t.Context(), params)), "collides")
	params.Extra = nil
	_, err := srv.Client().SubmitFile(t.Context(), params, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().AddDate(0, 0, -2)))
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
	assert.Equal(t, 5, content.Len())
	assert.Empty(t, srv.Requests())
}
