package sqljournal

import (
	"sync"
	"time"
)

// timePerByte gives a statement a second more for each megabyte that shares the link.
const timePerByte = time.Microsecond

// watch times a statement that has not begun to answer. A silent connection cannot be told from a slow database.
// So an overdue statement gets as long again, while its swaps also go on another connection.
type watch struct {
	patience time.Duration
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
	p.bytesUnderWay.Add(size)
	w := &watch{patience: p.patience(resends)}

	stopped, finished := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(w.patience, func() {
		defer close(finished)
		sending := time.Duration(p.bytesUnderWay.Load()) * timePerByte
		if closesWithin(stopped, sending) {
			return
		}
		w.resent = true
		resend()
		if !closesWithin(stopped, w.patience+sending) {
			giveUp()
		}
	})
	w.stop = sync.OnceFunc(func() {
		p.bytesUnderWay.Add(-size)
		close(stopped)
		if !timer.Stop() {
			<-finished
		}
	})
	return w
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
