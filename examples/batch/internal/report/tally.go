// Package report tells the user what a run does: on the terminal, in a spreadsheet, or ahead of time.
package report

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

	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

// Tally counts the files of a run, and tells the user about them.
type Tally struct {
	mu  sync.Mutex
	out io.Writer
	// clearLine is empty unless out is a terminal.
	clearLine string

	total, done, replayed, doneBefore, failed int
}

// NewTally returns a tally that writes to out.
func NewTally(out io.Writer) *Tally {
	t := &Tally{out: out}
	if file, ok := out.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			t.clearLine = "\r\x1b[K"
		}
	}
	return t
}

// Say prints a line, in place of the progress line if there is one.
func (t *Tally) Say(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(t.out, t.clearLine+message)
}

// Start takes in the plan, and keeps a progress line up to date on a terminal until stop is called.
func (t *Tally) Start(plan *check.Plan) (stop func()) {
	printUnmatched(t.Say, plan)
	for _, f := range plan.Files {
		if f.Skipped == "" {
			t.total++
		}
		if f.DoneBefore {
			t.doneBefore++
		}
	}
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
				t.printProgress()
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (t *Tally) printProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "%s%d of %d files, %d failed", t.clearLine, t.done+t.doneBefore+t.failed, t.total, t.failed)
}

// Finished counts a file that has had its turn, and names it if it has no result.
func (t *Tally) Finished(f *check.File) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.State != results.Done {
		t.failed++
		// An error can hold a file's name too, so neither goes to the terminal unquoted.
		fmt.Fprintf(t.out, "%s%s %q: %q\n", t.clearLine, f.State, f.Path, f.Problem)
		return
	}
	t.done++
	if f.Replayed {
		t.replayed++
	}
}

// Summarize prints the totals, and reports whether every chosen file has its result.
func (t *Tally) Summarize(plan *check.Plan, stored *results.File) (allSucceeded bool) {
	totals := fmt.Sprintf("%d files: %d done (%d replayed), %d done before, %d failed", t.total, t.done, t.replayed, t.doneBefore, t.failed)
	if left := t.total - t.done - t.doneBefore - t.failed; left > 0 {
		totals += fmt.Sprintf(", %d left", left)
	}
	t.Say(totals)
	printCounts(t.Say, "verdicts", plan, func(f *check.File) string {
		if f.State != results.Done || f.Gone {
			return ""
		}
		if verdict := stored.History(f.Path).Verdict; verdict != "" {
			return strconv.Quote(verdict)
		}
		return "with none"
	})
	printSkipped(t.Say, plan)
	return t.done+t.doneBefore == t.total
}

func printUnmatched(say func(string), plan *check.Plan) {
	for _, pattern := range plan.Unmatched {
		say(pattern.String() + " matches nothing.")
	}
}

func printSkipped(say func(string), plan *check.Plan) {
	printCounts(say, "skipped", plan, func(f *check.File) string { return string(f.Skipped) })
}

// printCounts counts the files of each kind but "".
func printCounts(say func(string), title string, plan *check.Plan, kindOf func(*check.File) string) {
	counts := map[string]int{}
	for _, f := range plan.Files {
		counts[kindOf(f)]++
	}
	delete(counts, "")
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[kind], " ", kind))
	}
	if len(parts) > 0 {
		say(title + ": " + strings.Join(parts, ", "))
	}
}
