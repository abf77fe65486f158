// Package watchdog ends a context when the work under it stops moving.
package watchdog

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// The causes with which a watched context ends.
var (
	ErrStalled = errors.New("no progress")
	ErrCutoff  = errors.New("cutoff reached")
)

// Watchdog watches one piece of work. Its zero value is ready for Start.
type Watchdog struct {
	started      time.Time
	lastProgress atomic.Int64 // as a time.Duration since started
	patience     time.Duration
	cutoff       time.Time
	cancel       context.CancelCauseFunc

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

// Start returns a context that ends after patience without a call to Progress,
// or at cutoff unless that is zero. The caller must call Stop.
func (w *Watchdog) Start(ctx context.Context, patience time.Duration, cutoff time.Time) context.Context {
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.started, w.patience, w.cutoff = time.Now(), patience, cutoff
	left, _ := w.remaining(w.started)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(left, w.check)
	return ctx
}

// Progress notes that the work moved. It leaves the timer alone, so it is cheap enough for every read.
func (w *Watchdog) Progress() {
	w.lastProgress.Store(int64(time.Since(w.started)))
}

// Sent notes that the last of size bytes has left. Buffers along the way may still hold some of them,
// so the time that those would take at the pace so far does not count as a stall.
func (w *Watchdog) Sent(size int64) {
	const buffered = 8 << 20
	elapsed := time.Since(w.started)
	w.lastProgress.Store(int64(elapsed) + int64(float64(elapsed)*min(1, buffered/float64(size))))
}

// Stop ends the watch and its context.
func (w *Watchdog) Stop() {
	w.mu.Lock()
	w.timer.Stop()
	w.timer = nil
	w.mu.Unlock()
	w.cancel(nil)
}

func (w *Watchdog) check() {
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
func (w *Watchdog) remaining(now time.Time) (time.Duration, error) {
	left := w.patience - max(now.Sub(w.started)-time.Duration(w.lastProgress.Load()), 0)
	if toCutoff := w.cutoff.Sub(now); !w.cutoff.IsZero() && toCutoff <= max(left, 0) {
		return toCutoff, ErrCutoff
	}
	return left, ErrStalled
}
