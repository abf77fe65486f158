package report

import (
	"fmt"
	"io"

	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
)

// DryRun tells what a run of the plan would do.
func DryRun(out io.Writer, batch check.Batch, plan *check.Plan) {
	verbs := map[check.Cost]string{check.New: "send", check.Resumed: "resume"}
	counts := map[check.Cost]int{}
	for _, job := range plan.Jobs {
		cost := batch.CostOf(job)
		if cost == check.Free {
			continue
		}
		counts[cost]++
		files := job.Senders()
		if len(files) == 0 { // it goes on from its upload
			files = job[:1]
		}
		fmt.Fprintf(out, "%s %q\n", verbs[cost], files[0].Path)
		for _, twin := range files[1:] {
			fmt.Fprintf(out, "share %q: the same bytes as %q\n", twin.Path, files[0].Path)
		}
	}
	for _, f := range plan.Files {
		if f.Skipped != "" {
			fmt.Fprintf(out, "skip %q: %s\n", f.Path, f.Skipped)
		} else if f.Problem != nil {
			fmt.Fprintf(out, "cannot send %q: %q\n", f.Path, f.Problem)
		}
	}

	say := func(line string) { fmt.Fprintln(out, line) }
	printUnmatched(say, plan)
	printSkipped(say, plan)
	totals := fmt.Sprintf("%d new checks", counts[check.New])
	if counts[check.Resumed] > 0 {
		totals += fmt.Sprintf(", and %d that an earlier run started and may have paid for", counts[check.Resumed])
	}
	if batch.MaxChecks != check.NoCap && batch.MaxChecks < counts[check.New]+counts[check.Resumed] {
		totals += fmt.Sprintf("; -max-checks allows %d", batch.MaxChecks)
	}
	say(totals + ". Nothing was sent.")
}
