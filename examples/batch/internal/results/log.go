package results

import (
	"bufio"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// flushDelay is how long a line that nobody waits for may stay off the disk. In a busy run, another flush comes first.
const flushDelay = 20 * time.Millisecond

// log is a file of lines that only grows, so a crash can damage nothing but its end. One goroutine appends at a time.
type log struct {
	file      *os.File
	size      atomic.Int64
	appendErr error // once a line may be torn, nothing is written after it

	flushMu  sync.Mutex
	flushing chan struct{} // closed when the flush under way ends, and nil if there is none
	flushed  int64
	flushErr error // once a flush has failed, a later one proves nothing
}

// append returns the offset of the new line, which is on disk soon.
func (l *log) append(line []byte) (int64, error) {
	at := l.size.Load()
	if l.appendErr != nil {
		return at, l.appendErr
	}
	var n int
	n, l.appendErr = l.file.WriteAt(append(line, '\n'), at)
	end := l.size.Add(int64(n))
	time.AfterFunc(flushDelay, func() { _ = l.syncTo(end) }) // the next sync reports a failure
	return at, l.appendErr
}

func (l *log) lineAt(at int64) ([]byte, error) {
	const usualLine = 1 << 10
	return bufio.NewReaderSize(io.NewSectionReader(l.file, at, math.MaxInt64-at), usualLine).ReadBytes('\n')
}

// sync returns once what was appended before it is on disk.
func (l *log) sync() error { return l.syncTo(l.size.Load()) }

// syncTo lets the callers that wait together share one flush. The flush runs outside the lock,
// so that a caller whose line is on disk never waits behind the next one.
func (l *log) syncTo(end int64) error {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	for l.flushErr == nil && l.flushed < end {
		if l.flushing == nil {
			l.flushing = make(chan struct{})
			go l.flush()
		}
		flushing := l.flushing
		l.flushMu.Unlock()
		<-flushing
		l.flushMu.Lock()
	}
	return l.flushErr
}

func (l *log) flush() {
	size := l.size.Load()
	err := l.file.Sync()

	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	l.flushed = size
	l.flushErr = err
	close(l.flushing)
	l.flushing = nil
}
