package sqljournal

import (
	"sync"
	"sync/atomic"
	"time"
)

// timePerByte gives a statement a second more for each megabyte that shares the link.
const timePerByte = time.Microsecond

// watch times a statement until it begins to answer, and then again until its last row.
// A silent connection cannot be told from a slow database.
// So an overdue statement gets as long again, while its swaps also go on another connection.
type watch struct {
	patience       time.Duration
	bytesUnderWay  *atomic.Int64
	resend, giveUp func()
	// stop ends the watch, and may be called again. resent may be read after it.
	stop   func()
	resent bool
}

func (p *postgres) watch(group []*swap, resend, giveUp func()) *watch {
	var resends int
	var size int64
	for _, s := range group {
		resends = max(resends, s.resends)
		size += int64(len(s.entry.Answer))
	}
	w := &watch{patience: p.patience(resends), bytesUnderWay: &p.bytesUnderWay, resend: resend, giveUp: giveUp}
	w.start(size)
	return w
}

// start waits for a transfer of size bytes.
func (w *watch) start(size int64) {
	w.bytesUnderWay.Add(size)
	stopped, finished := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(w.patience, func() {
		defer close(finished)
		transfer := time.Duration(w.bytesUnderWay.Load()) * timePerByte
		if closesWithin(stopped, transfer) {
			return
		}
		if !w.resent {
			w.resent = true
			w.resend()
		}
		if !closesWithin(stopped, w.patience+transfer) {
			w.giveUp()
		}
	})
	w.stop = sync.OnceFunc(func() {
		w.bytesUnderWay.Add(-size)
		close(stopped)
		if !timer.Stop() {
			<-finished
		}
	})
}

func (w *watch) restart(size int64) {
	w.stop()
	w.start(size)
}

// limit bounds the whole statement, with the time that its rows take to arrive.
func (w *watch) limit() time.Duration { return 2*w.patience + giveUpAfter }

func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
