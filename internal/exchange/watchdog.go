package exchange

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// The reasons for which an attempt is given up.
var (
	ErrStalled = errors.New("no progress")
	ErrCutoff  = errors.New("cutoff reached")
)

// watchdog ends a context when the work under it stops moving.
type watchdog struct {
	started      time.Time
	lastProgress atomic.Int64 // as a time.Duration since started
	patience     time.Duration
	cutoff       time.Time
	cancel       context.CancelCauseFunc

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

// start returns a context that ends after patience without a call to progress,
// or at cutoff unless that is zero. The caller must call stop.
func (w *watchdog) start(ctx context.Context, patience time.Duration, cutoff time.Time) context.Context {
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.started, w.patience, w.cutoff = time.Now(), patience, cutoff
	left, _ := w.remaining(w.started)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(left, w.check)
	return ctx
}

// progress notes that the work moved. It leaves the timer alone, so it is cheap enough for every read.
func (w *watchdog) progress() {
	w.lastProgress.Store(int64(time.Since(w.started)))
}

// sent notes that the last of size bytes has left. Buffers along the way may still hold some of them,
// so the time that those would take at the pace so far does not count as a stall.
func (w *watchdog) sent(size int64) {
	const buffered = 8 << 20
	elapsed := time.Since(w.started)
	w.lastProgress.Store(int64(elapsed) + int64(float64(elapsed)*min(1, buffered/float64(size))))
}

// stop ends the watch and its context.
func (w *watchdog) stop() {
	w.mu.Lock()
	w.timer.Stop()
	w.timer = nil
	w.mu.Unlock()
	w.cancel(nil)
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	if left, cause := w.remaining(time.Now()); left > 0 {
		w.timer.Reset(left)
	} else {
		w.cancel(cause)
	}
}

// remaining gives the time to the nearer of the two limits, and which one that is.
func (w *watchdog) remaining(now time.Time) (time.Duration, error) {
	left := w.patience - max(now.Sub(w.started)-time.Duration(w.lastProgress.Load()), 0)
	if toCutoff := w.cutoff.Sub(now); !w.cutoff.IsZero() && toCutoff <= max(left, 0) {
		return toCutoff, ErrCutoff
	}
	return left, ErrStalled
}
