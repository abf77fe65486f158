package fileverity_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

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
			srv := NewServer(t)
			srv.Inject(tc.fault)
			failure := FailureOf(t, ErrorOf(srv.Client().SubmitFile(t.Context(), Submission(), fileverity.WithRetrySchedule())))
			assert.Equal(t, tc.outcome, failure.Outcome)
			require.Equal(t, tc.uploaded, failure.FileID != "")
			key := fileverity.WithIdempotencyKey(failure.IdempotencyKey)
			if tc.uploaded {
				params := fileverity.CreateAnalysisParams{Model: "fvimg-2", File: failure.FileID, Extra: Submission().Extra}
				require.NoError(t, ErrorOf(srv.Client().CreateAnalysis(t.Context(), params, key)))
			}

			analysis, err := srv.Client().SubmitFile(t.Context(), Submission(), key)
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
	srv := NewServer(t)
	client, key := srv.Client(), fileverity.WithIdempotencyKey("k")
	first, err := client.SubmitFile(t.Context(), Submission(), key)
	require.NoError(t, err)
	srv.SetStatus(first.ID, "completed")

	replay, err := client.SubmitFile(t.Context(), Submission(), key)
	require.NoError(t, err)
	assert.Equal(t, "queued", replay.Status)
	finished, err := client.WaitForAnalysis(t.Context(), replay.ID, key)
	require.NoError(t, err)
	assert.Equal(t, "completed", finished.Status)
	assert.Len(t, srv.Charges(), 1)
}

func TestSubmitFileChecksEverythingBeforeItReads(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	content := strings.NewReader("photo")
	params := fileverity.SubmitFileParams{Upload: From(fileverity.FromReader("a.jpg", Stream(content)))}
	RequireRefused(t, ErrorOf(srv.Client().SubmitFile(t.Context(), params)), "Model is empty")
	params.Model, params.Extra = "m", map[string]any{"file": "x"}
	RequireRefused(t, ErrorOf(srv.Client().SubmitFile(t.Context(), params)), "collides")
	params.Extra = nil
	_, err := srv.Client().SubmitFile(t.Context(), params, fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().AddDate(0, 0, -2)))
	require.ErrorIs(t, err, fileverity.ErrKeyExpired)
	assert.Equal(t, 5, content.Len())
	assert.Empty(t, srv.Requests())
}

func TestWaitEndsAsTheStatusSays(t *testing.T) {
	t.Parallel()
	for status, want := range map[string]fileverity.Code{
		"completed": "", "succeeded": "", "done": "",
		"failed": fileverity.ErrAnalysisFailed, "canceled": fileverity.ErrAnalysisCanceled, "cancelled": fileverity.ErrAnalysisCanceled,
		"quarantined": fileverity.ErrUnknownStatus, "": fileverity.ErrUnknownStatus,
	} {
		srv := NewServer(t)
		srv.SetStatuses("queued", "queued", "pending", "processing", "running", "in_progress", "scanning", status)
		client := srv.Client(fileverity.WithExtraStatuses([]string{"scanning"}, []string{"done", "failed"}))
		analysis, err := client.CreateAnalysis(t.Context(), Photo)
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
		failure := FailureOf(t, err)
		assert.Equal(t, []any{fileverity.OutcomeRan, false, string(analysis.Response.Body)}, []any{failure.Outcome, failure.Retryable(), string(failure.Body)})
	}
}

func TestWaitSlowsDownAndReturnsTheLastState(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, start := NewMock(t, Answers(Created()), fileverity.WithPollInterval(time.Second, 3*time.Second)), time.Now()
		analysis, err := m.WaitForAnalysis(Timeout(t, 12*time.Second), "analysis_1")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, FailureOf(t, err).Retryable())
		assert.Equal(t, "queued", analysis.Status)
		assert.Equal(t, Seconds(0, 1, 2.5, 4.75, 7.75, 10.75), m.Sent)
		assert.Equal(t, 12*time.Second, time.Since(start))

		analysis, err = NewMock(t, Answers(Created(), Answer(503, ""))).WaitForAnalysis(t.Context(), "analysis_1")
		assert.Equal(t, 503, FailureOf(t, err).StatusCode)
		assert.Equal(t, "queued", analysis.Status)
	})
}

func TestWaitOutlastsFailuresForTheLongestRetryAfter(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		down := slices.Repeat(Answers(Answer(504, "")), 12) // 95 s
		m := NewMock(t, slices.Concat(down, Answers(Created()), down, Answers(Answer(200, `{"id":"a","status":"completed"}`))))
		require.NoError(t, ErrorOf(m.WaitForAnalysis(t.Context(), "a")))

		m, start := NewMock(t, down), time.Now()
		assert.Equal(t, 504, FailureOf(t, ErrorOf(m.WaitForAnalysis(t.Context(), "a"))).StatusCode)
		assert.Equal(t, 113*time.Second, time.Since(start))

		m = NewMock(t, down, fileverity.WithRetrySchedule())
		require.Error(t, ErrorOf(m.WaitForAnalysis(t.Context(), "a")))
		assert.Len(t, m.Sent, 1)
	})
}

func TestGivingUpAWaitLeavesTheAnalysisRunning(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	srv.SetStatuses("processing")
	client := srv.Client()
	analysis, err := client.CreateAnalysis(t.Context(), Photo)
	require.NoError(t, err)
	require.ErrorIs(t, ErrorOf(client.WaitForAnalysis(Timeout(t, 20*time.Millisecond), analysis.ID)), context.DeadlineExceeded)
	assert.Len(t, srv.Runs(), 1)

	canceled, err := client.CancelAnalysis(t.Context(), analysis.ID)
	require.NoError(t, err)
	assert.Equal(t, "canceled", canceled.Status)
	require.ErrorIs(t, ErrorOf(client.WaitForAnalysis(t.Context(), analysis.ID)), fileverity.ErrAnalysisCanceled)
}

func analyze(w World, opts ...fileverity.CallOption) (*fileverity.Analysis, error) {
	return w.Process().AnalyzeFile(w.T.Context(), Submission(), append(opts, Claim42)...)
}

// statements counts the requests to a journal, and fails them while down is set.
type statements struct {
	fileverity.Journal
	count int
	down  func(fileverity.JournalEntry) bool
}

func (s *statements) Get(ctx context.Context, id string) (fileverity.JournalEntry, error) {
	s.count++
	if s.down != nil && s.down(fileverity.JournalEntry{}) {
		<-ctx.Done()
	}
	return s.Journal.Get(ctx, id)
}

func (s *statements) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	s.count++
	if s.down != nil && s.down(entry) {
		return fileverity.JournalEntry{}, ErrDown
	}
	return s.Journal.Swap(ctx, old, entry)
}

func TestTheFindingsAreKeptForGood(t *testing.T) {
	for status, want := range map[string]error{"completed": nil, "failed": fileverity.ErrAnalysisFailed, "cancelled": fileverity.ErrAnalysisCanceled} {
		t.Run(status, func(t *testing.T) {
			InWorld(t, func(t *testing.T, w World) {
				journal := &statements{Journal: w.Journal}
				w.Journal = journal
				w.SetStatuses("queued", "processing", status)
				first, err := analyze(w)
				require.ErrorIs(t, err, want)
				assert.Equal(t, status, first.Status)
				assert.Equal(t, 4, journal.count)
				requests := len(w.Requests())

				time.Sleep(1000 * Day)
				again, err := analyze(w)
				require.ErrorIs(t, err, want)
				assert.Equal(t, 5, journal.count)
				waited, err := w.Process().WaitForAnalysis(t.Context(), first.ID, Claim42)
				require.ErrorIs(t, err, want)
				got, err := w.Process().GetAnalysis(t.Context(), first.ID, Claim42)
				require.NoError(t, err)
				for _, response := range []fileverity.Response{again.Response, waited.Response, got.Response, lookUp(w).Answer} {
					assert.Equal(t, first.Response.Body, response.Body)
					assert.True(t, response.Replayed)
				}
				assert.Len(t, w.Requests(), requests)
				assert.Len(t, w.Charges(), 1)
			})
		})
	}
}

func TestAnalyzeFileResumesWhereverItStopped(t *testing.T) {
	for _, underIntent := range []bool{true, false} {
		for _, route := range []string{"/files", "/analyses", "/analyses/{id}"} {
			t.Run(fmt.Sprint(route, " ", underIntent), func(t *testing.T) {
				InWorld(t, func(t *testing.T, w World) {
					var opts []fileverity.CallOption
					if underIntent {
						opts = append(opts, Claim42)
					}
					w.Inject(fvt.BadGatewayAfter().On(route))
					last, err := w.Process().AnalyzeFile(t.Context(), Submission(), opts...)
					failure := FailureOf(t, err)
					require.True(t, failure.Retryable())
					if route == "/analyses/{id}" {
						assert.Equal(t, []any{"queued", fileverity.OutcomeRan, last.File}, []any{last.Status, failure.Outcome, failure.FileID})
						assert.ErrorContains(t, err, fmt.Sprintf("analysis %q is paid for", last.ID))
					}

					if !underIntent {
						opts = append(opts, fileverity.WithIdempotencyKey(failure.IdempotencyKey))
					}
					analysis, err := w.Process().AnalyzeFile(t.Context(), Submission(), opts...)
					require.NoError(t, err)
					assert.Equal(t, "completed", analysis.Status)
					assert.Len(t, w.Runs(), 2)
				})
			})
		}
	}
}

func TestOnlyTheIntentsOwnFinishedAnalysisIsKept(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.SetStatuses("processing")
		mine, err := w.Process().CreateAnalysis(t.Context(), Photo, Claim42)
		require.NoError(t, err)
		other, err := w.Process().CreateAnalysis(t.Context(), Photo)
		require.NoError(t, err)
		get := func(id string) string {
			analysis, err := w.Process().GetAnalysis(t.Context(), id, Claim42)
			require.NoError(t, err)
			return analysis.ID + " " + analysis.Status
		}
		w.SetStatus(other.ID, "completed")
		get(other.ID)
		w.Inject(fvt.Respond(200, `{"id":"another","status":"completed"}`))
		get(mine.ID)
		for _, status := range []string{"running", "quarantined"} {
			w.SetStatus(mine.ID, status)
			get(mine.ID)
		}
		assert.Equal(t, mine.Response.Body, lookUp(w).Answer.Body)

		w.SetStatus(mine.ID, "completed")
		get(mine.ID)
		w.SetStatus(mine.ID, "failed")
		assert.Equal(t, mine.ID+" completed", get(mine.ID), "the first finished body is final")
		assert.Equal(t, other.ID+" completed", get(other.ID))

		cancel := fileverity.WithIntent("cancel")
		require.NoError(t, ErrorOf(w.Process().CancelAnalysis(t.Context(), other.ID, cancel)))
		for range 2 {
			fetched, err := w.Process().GetAnalysis(t.Context(), other.ID, cancel)
			require.NoError(t, err)
			assert.Equal(t, 1, fetched.Response.Attempts, "a cancel's intent did not create the analysis")
		}

		require.NoError(t, ErrorOf(w.Process().GetAnalysis(t.Context(), mine.ID, fileverity.WithIntent("unused"))))
		require.ErrorIs(t, ErrorOf(w.Process().LookupIntent(t.Context(), "unused")), fileverity.ErrIntentNotFound)
	})
}

func TestAFailingJournalCostsNoFindings(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		journal := &statements{Journal: w.Journal, down: func(e fileverity.JournalEntry) bool { return strings.Contains(string(e.Answer), "queued") }}
		w.Journal = journal
		analysis, err := analyze(w)
		require.NoError(t, err)
		assert.Equal(t, analysis.Response.Body, lookUp(w).Answer.Body, "the last write makes up for the one before")

		journal.down = func(fileverity.JournalEntry) bool { return true }
		got, err := w.Process().WaitForAnalysis(Timeout(t, time.Second), analysis.ID, Claim42)
		require.NoError(t, err)
		assert.Equal(t, 1, got.Response.Attempts, "a plain GET")
	})
}

func TestAJournalThatIsBusyAtFirstKeepsTheFindings(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		created, err := w.Process().CreateAnalysis(t.Context(), Photo, Claim42)
		require.NoError(t, err)
		cancel := fileverity.WithIntent("cancel")
		cancelled, err := w.Process().CancelAnalysis(t.Context(), created.ID, cancel)
		require.NoError(t, err)
		w.SetStatus(created.ID, "completed")
		wait := func(intent fileverity.CallOption) *fileverity.Analysis {
			journal := &statements{Journal: w.Journal}
			journal.down = func(fileverity.JournalEntry) bool { return journal.count == 1 }
			client := w.Process(fileverity.WithJournal(journal))
			finished, err := client.WaitForAnalysis(t.Context(), created.ID, intent)
			require.NoError(t, err)
			return finished
		}

		findings := wait(Claim42).Response.Body
		assert.Equal(t, findings, lookUp(w).Answer.Body)

		wait(cancel)
		ofCancel, err := w.Process().LookupIntent(t.Context(), "cancel")
		require.NoError(t, err)
		assert.Equal(t, cancelled.Response.Body, ofCancel.Answer.Body, "a cancel's intent did not create the analysis")
	})
}
