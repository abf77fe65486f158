package intent_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestAJournalThatFails(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		var logs bytes.Buffer
		failing := func(fails func(fileverity.JournalEntry) bool, lands bool) *fileverity.Client {
			return w.Process(fileverity.WithLogger(slog.New(slog.NewTextHandler(&logs, nil))), fileverity.WithJournal(Swapping{Journal: w.Journal, Instead: func(ctx context.Context, old int64, entry fileverity.JournalEntry) (stored fileverity.JournalEntry, err error) {
				if lands || !fails(entry) {
					stored, err = w.Journal.Swap(ctx, old, entry)
				}
				if fails(entry) {
					err = ErrDown
				}
				return stored, err
			}}))
		}
		always := func(fileverity.JournalEntry) bool { return true }
		for _, lands := range []bool{false, true} {
			for _, err := range []error{
				ErrorOf(failing(always, lands).CreateAnalysis(t.Context(), Photo, Claim42)),
				ErrorOf(failing(always, lands).SubmitFile(t.Context(), Submission(), Claim42)),
			} {
				require.ErrorIs(t, err, fileverity.ErrJournal)
				assert.ErrorIs(t, err, ErrDown)
				assert.True(t, FailureOf(t, err).Retryable())
				assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)
			}
		}
		assert.Empty(t, w.Requests())
		assert.Empty(t, w.Doubts())

		onAnswers := func(e fileverity.JournalEntry) bool { return e.State == fileverity.EntryAnswered }
		require.NoError(t, ErrorOf(failing(onAnswers, false).CreateAnalysis(t.Context(), Photo, Claim42)))
		assert.Contains(t, logs.String(), "stays in doubt")
		assert.Len(t, w.Doubts(), 1)
	})
}

func TestTheLastWriteOutlivesTheContext(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		ctx, cancel := context.WithCancel(t.Context())
		client := w.Process(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { cancel() }))
		require.NoError(t, ErrorOf(client.CreateAnalysis(ctx, Photo, Claim42)))
		assert.Empty(t, w.Doubts())
	})
}

func TestACallThatSleptPastItsOwnKeyIsNotRefused(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.Status(503))
		client := w.Process(QuickRetries(), fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { time.Sleep(2 * Day) }))
		_, err := client.CreateAnalysis(t.Context(), Photo, Claim42)
		assert.NotErrorIs(t, err, fileverity.ErrKeyExpired)
		assert.True(t, FailureOf(t, err).Retryable())
		require.NoError(t, w.Create(Photo))
	})
}

// answering is a journal whose writes of an answer go through write, and all others straight to the world's.
func answering(w World, write SwapFunc) fileverity.Option {
	return fileverity.WithJournal(Swapping{Journal: w.Journal, Instead: func(ctx context.Context, old int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
		if e.State == fileverity.EntryAnswered {
			return write(ctx, old, e)
		}
		return w.Journal.Swap(ctx, old, e)
	}})
}

func TestTheLastWriteIsTriedForFiveSeconds(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for doubts, down := range []time.Duration{4700 * time.Millisecond, time.Hour} {
			start := time.Now()
			client := w.Process(answering(w, func(ctx context.Context, old int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
				if time.Since(start) < down {
					return fileverity.JournalEntry{}, ErrDown
				}
				return w.Journal.Swap(ctx, old, e)
			}))
			require.NoError(t, ErrorOf(client.CreateAnalysis(t.Context(), Photo, fileverity.WithIntent(down.String()))))
			assert.Len(t, w.Doubts(), doubts)
			assert.LessOrEqual(t, time.Since(start), 5*time.Second)
		}
	})
}

func TestAStoreThatRefusesEverySwapIsAnError(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		swaps := 0
		refusing := Swapping{Journal: w.Journal, Instead: func(ctx context.Context, _ int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
			swaps++
			require.Less(t, swaps, 5)
			return w.Journal.Get(ctx, e.ID)
		}}
		_, err := w.Process(fileverity.WithJournal(refusing)).CreateAnalysis(t.Context(), Photo, Claim42)
		require.ErrorIs(t, err, fileverity.ErrJournal)
		assert.ErrorContains(t, err, "TestJournal")
		assert.Empty(t, w.Requests())
	})
}

// distant is a database that takes a while to answer, and finishes a write whose caller has left.
func distant(w World, delay func(fileverity.JournalEntry) time.Duration) fileverity.Option {
	return fileverity.WithJournal(Swapping{Journal: w.Journal, Instead: func(ctx context.Context, old int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
		landed := make(chan fileverity.JournalEntry, 1)
		time.AfterFunc(delay(e), func() {
			stored, _ := w.Journal.Swap(context.WithoutCancel(ctx), old, e)
			landed <- stored
		})
		select {
		case stored := <-landed:
			return stored, nil
		case <-ctx.Done():
			return fileverity.JournalEntry{}, ctx.Err()
		}
	}})
}

func TestAFirstWriteThatLandsAfterItsCallerLeftIsNoDoubt(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		errDeploy := errors.New("deploy")
		for _, undoTakes := range Seconds(0, 1, 3, 4) { // it overtakes the write, or follows it
			client := w.Process(distant(w, func(e fileverity.JournalEntry) time.Duration {
				if e.State == fileverity.EntryInDoubt {
					return 3 * time.Second
				}
				return undoTakes
			}))
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errDeploy)
			start := time.Now()
			_, err := client.CreateAnalysis(ctx, Photo, fileverity.WithIntent(undoTakes.String()))
			cancel()
			assert.LessOrEqual(t, time.Since(start), 1250*time.Millisecond)
			assert.ErrorIs(t, err, errDeploy)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotErrorIs(t, err, fileverity.ErrJournal)
			assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)
			time.Sleep(time.Minute)
			assert.Empty(t, w.Doubts(), undoTakes)
		}
		assert.Empty(t, w.Requests())
	})
}

func TestAnErrorUnderAnIntentSaysWhatTheJournalKnows(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		const deadline = "before 2000-01-01T23:50:00Z"
		w.Inject(fvt.Status(503), fvt.DropAfter(), fvt.Status(401))
		fresh, lost, refused := w.Create(Photo), w.Create(Photo), w.Create(Photo)
		assert.ErrorContains(t, fresh, "nothing is in doubt: call again with the same intent")
		assert.NotRegexp(t, "may have run|24 hours", fresh.Error())
		assert.ErrorContains(t, lost, deadline)
		assert.Contains(t, FailureOf(t, lost).Message, "EOF")
		assert.ErrorContains(t, refused, "in doubt, and may have run: fix the cause")
		assert.ErrorContains(t, refused, deadline)

		assert.ErrorContains(t, ErrorOf(w.Process().DetectText(t.Context(), Essay, Claim42)), "on the route /analyses")
		assert.NotContains(t, w.Create(OtherPhoto).Error(), "route")
	})
}
