package intent_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestACrowdOnOneIntentSharesItsWrites(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		var swaps atomic.Int32
		client := w.Process(distant(w, func(fileverity.JournalEntry) time.Duration {
			swaps.Add(1)
			return 20 * time.Millisecond
		}))
		crowd := func() (failed int32) {
			var wg sync.WaitGroup
			for i := range 300 {
				wg.Go(func() {
					patience := time.Minute
					if i%10 == 0 { // some leave in the middle of a write, which may be their own turn
						patience = time.Duration(1+i) * 100 * time.Microsecond
					}
					if ErrorOf(client.CreateAnalysis(Timeout(t, patience), Photo, Claim42)) != nil && i%10 != 0 {
						atomic.AddInt32(&failed, 1)
					}
				})
			}
			wg.Wait()
			time.Sleep(time.Minute)
			return failed
		}
		w.InjectRandom(1, 1, fvt.Status(400))
		assert.EqualValues(t, 270, crowd())
		assert.GreaterOrEqual(t, len(w.Requests()), 270)
		assert.Empty(t, w.Doubts())

		w.InjectRandom(1, 0)
		assert.Zero(t, crowd())
		assert.Empty(t, w.Doubts())
		assert.Len(t, w.Charges(), 1)
		assert.Less(t, swaps.Load(), int32(60))
	})
}

// oneSecondAway is a process whose every swap takes a second, so that the calls which start meanwhile share the next.
func oneSecondAway(w World) *fileverity.Client {
	return w.Process(distant(w, func(fileverity.JournalEntry) time.Duration { return time.Second }), fileverity.WithAttemptTimeout(time.Minute))
}

// inOrder starts each piece of work a moment after the last, and waits for them all.
func inOrder(work ...func()) {
	var wg sync.WaitGroup
	for _, piece := range work {
		wg.Go(piece)
		time.Sleep(time.Millisecond)
	}
	wg.Wait()
	time.Sleep(time.Minute)
}

func TestACallThatSharesAWriteWithAnErasureKeepsItsKey(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		stored := []fileverity.CallOption{fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now())}
		require.NoError(t, ErrorOf(w.Client().CreateAnalysis(t.Context(), Photo, stored...)))
		client := oneSecondAway(w)
		create := func() { _, _ = client.CreateAnalysis(t.Context(), Photo, append(stored, Claim42)...) }
		inOrder(create, create, func() { assert.NoError(t, client.EraseIntent(t.Context(), "claim", "42")) })
		assert.Len(t, w.Requests(), 3)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestACallerThatLeavesFailsNoOtherAndLeavesNoDoubt(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		client := oneSecondAway(w)
		w.InjectRandom(1, 1, fvt.Status(400))
		within := func(patience time.Duration, want error) func() {
			return func() {
				assert.ErrorIs(t, ErrorOf(client.CreateAnalysis(Timeout(t, patience), Photo, Claim42)), want)
			}
		}
		refused := within(time.Minute, fileverity.Code("bad_request"))
		// The second caller is in the middle of the write that it shares with the third.
		inOrder(refused, within(1500*time.Millisecond, context.DeadlineExceeded), refused)
		assert.Empty(t, w.Doubts())
	})
}

func TestAChangeThatWaitedIsJudgedOnTheStoredRecord(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter())
		require.Error(t, w.Create(Photo))
		// The first caller's view is a second old when it arrives, and another process has erased the intent since.
		client := w.Process(fileverity.WithJournal(Swapping{Journal: w.Journal, Instead: func(ctx context.Context, old int64, e fileverity.JournalEntry) (fileverity.JournalEntry, error) {
			defer time.Sleep(time.Second)
			return w.Journal.Swap(ctx, old, e)
		}}))
		createOther := func(want error) func() {
			return func() { assert.ErrorIs(t, ErrorOf(client.CreateAnalysis(t.Context(), OtherPhoto, Claim42)), want) }
		}
		erase := func() { assert.NoError(t, w.Process().EraseIntent(t.Context(), "claim", "42")) }
		inOrder(createOther(fileverity.ErrIdempotencyMismatch), erase, createOther(fileverity.ErrIntentErased))
	})
}
