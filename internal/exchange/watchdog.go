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
	stallTimeout time.Duration
	cutoff       time.Time
	cancel       context.CancelCauseFunc

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

// start returns a context that ends after stallTimeout without a call to progress,
// or at cutoff unless that is zero. The caller must call stop.
func (w *watchdog) start(ctx context.Context, stallTimeout time.Duration, cutoff time.Time) context.Context {
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.started = time.Now()
	w.stallTimeout = stallTimeout
	w.cutoff = cutoff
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
// so the time that those would take at the pace so far does not count as a stall. An upload of 32 MiB
// that took 40 s gets 10 s more, and a smaller one than the buffers gets as long again as it took.
func (w *watchdog) sent(size int64) {
	const buffered = 8 << 20
	elapsed := time.Since(w.started)
	shareInBuffers := min(1, buffered/float64(size))
	draining := time.Duration(shareInBuffers * float64(elapsed))
	w.lastProgress.Store(int64(elapsed + draining))
}

// stop ends the watch and its context.
func (w *watchdog) stop() {
	w.mu.Lock()
	w.timer.Stop()
	w.timer = nil
	w.mu.Unlock()
	w.cancel(nil)
}

// check runs when the timer fires. If there has been progress since the timer was set, it sets the timer again.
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
	movedAt := w.started.Add(time.Duration(w.lastProgress.Load()))
	quiet := max(now.Sub(movedAt), 0) // sent puts movedAt in the future
	toStall := w.stallTimeout - quiet
	toCutoff := w.cutoff.Sub(now)
	if !w.cutoff.IsZero() && toCutoff <= max(toStall, 0) {
		return toCutoff, ErrCutoff
	}
	return toStall, ErrStalled
}
