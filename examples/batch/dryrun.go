package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// dryRun tells what a run would do. It needs no key, and neither sends nor writes anything.
func dryRun(ctx context.Context, o options, out io.Writer) error {
	past := newPast()
	results, err := os.Open(o.out)
	if err == nil {
		defer results.Close()
		var read scan
		read, err = scanResults(results, header{Format: formatVersion, Run: o.label, Model: o.model})
		past = read.past
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", o.out, err)
	}
	files, groups := survey(ctx, o, past)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	var fresh, started int
	for _, g := range groups {
		if !g.needsSending() {
			continue
		}
		verb := "send"
		if g.mayBeBilled() {
			verb, started = "resume", started+1
		} else {
			fresh++
		}
		senders := g.senders()
		fmt.Fprintf(out, "%s %q\n", verb, senders[0].path)
		for _, twin := range senders[1:] {
			fmt.Fprintf(out, "share %q: the same bytes as %q\n", twin.path, senders[0].path)
		}
	}
	for _, f := range files {
		if f.skipped != "" {
			fmt.Fprintf(out, "skip %q: %s\n", f.path, f.skipped)
		} else if f.problem != nil {
			fmt.Fprintf(out, "cannot send %q: %q\n", f.path, f.problem)
		}
	}
	printSkipped(out, files)
	fmt.Fprintf(out, "%d new checks", fresh)
	if started > 0 {
		fmt.Fprintf(out, ", and %d that an earlier run started and may have paid for", started)
	}
	if o.maxChecks != noCap && o.maxChecks < fresh+started {
		fmt.Fprintf(out, "; -max-checks allows %d", o.maxChecks)
	}
	fmt.Fprintln(out, ". Nothing was sent.")
	return nil
}
