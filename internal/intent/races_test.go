package intent_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestALateWriterReplacesNoAnswer(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		late := w.Process(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) {
			time.Sleep(2 * Day)
			require.NoError(t, w.Process().ReleaseIntent(t.Context(), "claim", "42"))
			require.NoError(t, w.Create(OtherPhoto))
		}))
		require.NoError(t, ErrorOf(late.CreateAnalysis(t.Context(), Photo, Claim42)))
		require.NoError(t, w.Create(OtherPhoto))
		assert.Len(t, w.Charges(), 2)
	})
}

func TestTheRecordedFileIDWinsOverALaterUpload(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		slow := w.Process(Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			if len(w.Requests()) == 0 { // meanwhile another caller uploads, and a day later loses the create
				w.Inject(fvt.Status(429).On("/analyses"), fvt.DropAfter().On("/analyses"))
				for _, pause := range []time.Duration{23 * time.Hour, 2 * time.Hour} {
					assert.Error(t, ErrorOf(w.Process().SubmitFile(t.Context(), Submission(), Claim42)))
					time.Sleep(pause)
				}
			}
			return next.RoundTrip(req)
		}), fileverity.WithAttemptTimeout(2*Day))
		require.NoError(t, ErrorOf(slow.SubmitFile(t.Context(), Submission(), Claim42)))
		assert.Len(t, w.Charges(), 1)
		assert.Len(t, w.Runs(), 3, "two uploads")
	})
}

// heldUp is a process that stops after its first attempt, before it has told the journal, while meanwhile runs.
func heldUp(w World, meanwhile func(), opts ...fileverity.Option) *fileverity.Client {
	once := sync.OnceFunc(meanwhile)
	return w.Process(append(opts, fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { once() }))...)
}

func lookUp(w World) fileverity.Intent {
	found, err := w.Process().LookupIntent(w.T.Context(), "claim", "42")
	require.NoError(w.T, err)
	return found
}

func release(w World) {
	time.Sleep(2 * Day)
	require.NoError(w.T, w.Process().ReleaseIntent(w.T.Context(), "claim", "42"))
}

func TestALateWriterLeavesTheDoubtOfAnotherRequestAlone(t *testing.T) {
	for name, fault := range map[string]fvt.Fault{
		"an answer": {}, "an unexpected body": fvt.Respond(200, "{}"), "a mismatch": fvt.Respond(409, `{"code":"idempotency_mismatch"}`),
	} {
		t.Run(name, func(t *testing.T) {
			InWorld(t, func(t *testing.T, w World) {
				var before fileverity.Intent
				w.Inject(fault, fvt.DropAfter())
				_, _ = heldUp(w, func() {
					release(w)
					require.Error(t, w.Create(OtherPhoto))
					before = lookUp(w)
				}).CreateAnalysis(t.Context(), Photo, Claim42)
				assert.Equal(t, before, lookUp(w))
				assert.Zero(t, FailureOf(t, w.Create(fileverity.CreateAnalysisParams{Model: "m", File: "a third"})).Attempts)
				require.NoError(t, w.Create(OtherPhoto))
			})
		})
	}
}

func TestALateAnswerKeepsTheCountOfReleases(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		require.NoError(t, ErrorOf(heldUp(w, func() { release(w) }).CreateAnalysis(t.Context(), Photo, Claim42)))
		assert.Equal(t, 1, lookUp(w).Releases)
	})
}

func TestLateFindingsReplaceNeitherFindingsNorAnotherAnalysis(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.SetStatuses("completed")
		first, err := w.Process().CreateAnalysis(t.Context(), Photo, Claim42)
		require.NoError(t, err)
		require.NoError(t, ErrorOf(heldUp(w, func() {
			w.SetStatus(first.ID, "failed")
			require.NoError(t, ErrorOf(w.Process().GetAnalysis(t.Context(), first.ID, Claim42)))
		}).GetAnalysis(t.Context(), first.ID, Claim42)))
		assert.Contains(t, string(lookUp(w).Answer.Body), "failed")

		w.Journal = fvt.NewJournal()
		time.Sleep(2 * Day)
		resolving := w.Process(fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) {
			if a.Route == "/analyses" {
				require.NoError(t, w.Process().ResolveIntent(t.Context(), []byte(AnalysisJSON), "claim", "42"))
			}
		}))
		require.NoError(t, ErrorOf(resolving.AnalyzeFile(t.Context(), Submission(), Claim42)))
		assert.JSONEq(t, AnalysisJSON, string(lookUp(w).Answer.Body))
	})
}

func TestAKeyThatExpiresDuringARepeatIsExpired(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter(), fvt.Status(503))
		require.Error(t, w.Create(Photo))
		_, err := heldUp(w, func() { time.Sleep(2 * Day) }, QuickRetries()).CreateAnalysis(t.Context(), Photo, Claim42)
		require.ErrorIs(t, err, fileverity.ErrKeyExpired)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAKeyHandedOverDuringACallKeepsItsAge(t *testing.T) {
	for name, fault := range map[string]fvt.Fault{"a lost answer": fvt.DropAfter(), "an unexpected body": fvt.Respond(200, "{}")} {
		t.Run(name, func(t *testing.T) {
			InWorld(t, func(t *testing.T, w World) {
				first := time.Now().UTC().Add(-20 * time.Hour)
				w.Inject(fvt.DropBefore(), fault, fvt.Status(503))
				require.Error(t, w.Create(Photo))
				_, _ = heldUp(w, func() {
					key := fileverity.WithIdempotencyKey(fileverity.DeriveIdempotencyKey("claim", "42"))
					require.Error(t, w.Create(Photo, key, fileverity.WithKeyFirstUsed(first)))
				}).CreateAnalysis(t.Context(), Photo, Claim42)
				assert.Equal(t, first, lookUp(w).FirstUsed)
			})
		})
	}
}

// A store that lost its connection sends a swap again, and may then report its own first try as another writer's.
func TestAWriteThatLandsTwiceIsOneDoubt(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		twice := Swapping{Journal: w.Journal, Instead: func(ctx context.Context, old int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
			if old == 0 {
				e.Revision++
			}
			return w.Journal.Swap(ctx, old, e)
		}}
		w.Inject(fvt.Status(400))
		require.Error(t, ErrorOf(w.Process(fileverity.WithJournal(twice)).CreateAnalysis(t.Context(), Photo, Claim42)))
		assert.Empty(t, w.Doubts())
	})
}

func TestAnOpenEntryHasTheTimeOfItsLastWrite(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter())
		require.Error(t, w.Create(Photo))
		release(w)
		entry, err := w.Journal.Get(t.Context(), "test:"+fileverity.DeriveIdempotencyKey("claim", "42"))
		require.NoError(t, err)
		assert.Equal(t, time.Now().UTC(), entry.FirstUsed, "or pruning would take it as old")
	})
}
