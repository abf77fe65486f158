package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// tally counts the files of this run, and tells the user about them.
type tally struct {
	mu  sync.Mutex
	out io.Writer
	// clearLine is empty unless out is a terminal.
	clearLine string

	done, replayed, doneBefore, failed int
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

func (t *tally) replay() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replayed++
}

// finish notes where this run leaves f.
func (t *tally) finish(f *file, s state, message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch f.state, f.message = s, message; {
	case s != done:
		t.failed++
		// An error can hold a file's name too, so neither goes to the terminal unquoted.
		fmt.Fprintf(t.out, "%s%s %q: %q\n", t.clearLine, s, f.path, message)
	case f.lacksItsResult():
		t.done++
	default:
		t.doneBefore++
	}
}

func countChosen(files []*file) (n int) {
	for _, f := range files {
		if f.skipped == "" {
			n++
		}
	}
	return n
}

// showProgress keeps a line up to date on a terminal, until stop is called.
func (t *tally) showProgress(files []*file) (stop func()) {
	total := countChosen(files)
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
				fmt.Fprintf(t.out, "%s%d of %d files, %d failed", t.clearLine, t.done+t.doneBefore+t.failed, total, t.failed)
				t.mu.Unlock()
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (t *tally) summarize(files []*file) (allSucceeded bool) {
	total := countChosen(files)
	fmt.Fprintf(t.out, "%s%d files: %d done (%d replayed), %d done before, %d failed", t.clearLine, total, t.done, t.replayed, t.doneBefore, t.failed)
	if left := total - t.done - t.doneBefore - t.failed; left > 0 {
		fmt.Fprintf(t.out, ", %d left", left)
	}
	fmt.Fprintln(t.out)
	printCounts(t.out, "verdicts", files, func(f *file) string {
		switch {
		case f.result == nil || f.gone:
			return ""
		case f.result.Verdict == "":
			return "with none"
		}
		return strconv.Quote(f.result.Verdict)
	})
	printSkipped(t.out, files)
	return t.done+t.doneBefore == total
}

func printSkipped(out io.Writer, files []*file) {
	printCounts(out, "skipped", files, func(f *file) string { return f.skipped })
}

// printCounts counts the files of each kind but "".
func printCounts(out io.Writer, title string, files []*file, kindOf func(*file) string) {
	counts := map[string]int{}
	for _, f := range files {
		counts[kindOf(f)]++
	}
	delete(counts, "")
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[kind], " ", kind))
	}
	if len(parts) > 0 {
		fmt.Fprintf(out, "%s: %s\n", title, strings.Join(parts, ", "))
	}
}
