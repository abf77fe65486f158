package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// tally counts the files of this run, and tells the user about them.
type tally struct {
	mu  sync.Mutex
	out io.Writer
	// clearLine is empty unless out is a terminal.
	clearLine string

	total, done, replayed, skipped, failed int
}

func newTally(out io.Writer) *tally {
	t := &tally{out: out}
	if file, ok := out.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			t.clearLine = "\r\x1b[K"
		}
	}
	return t
}

func (t *tally) skip() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.skipped++
}

func (t *tally) add(path string, line record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if line.State != done {
		t.failed++
		// An error can hold a file's name too, so neither goes to the terminal unquoted.
		fmt.Fprintf(t.out, "%s%s %q: %q\n", t.clearLine, line.State, path, line.Error)
		return
	}
	if t.done++; line.Replayed {
		t.replayed++
	}
}

// showProgress keeps a line up to date on a terminal, until stop is called.
func (t *tally) showProgress(total int) (stop func()) {
	t.total = total
	if t.clearLine == "" {
		return func() {}
	}
	stopped := make(chan struct{})
	go func() {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-stopped:
				return
			case <-tick:
				t.mu.Lock()
				fmt.Fprintf(t.out, "%s%d of %d files, %d failed", t.clearLine, t.done+t.skipped+t.failed, total, t.failed)
				t.mu.Unlock()
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (t *tally) summarize() (allSucceeded bool) {
	fmt.Fprintf(t.out, "%s%d files: %d done (%d replayed), %d done before, %d failed", t.clearLine, t.total, t.done, t.replayed, t.skipped, t.failed)
	if left := t.total - t.done - t.skipped - t.failed; left > 0 {
		fmt.Fprintf(t.out, ", %d left", left)
	}
	fmt.Fprintln(t.out)
	return t.done+t.skipped == t.total
}
