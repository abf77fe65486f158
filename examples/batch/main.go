// Batch checks the prose and images under a folder, pays once for the same bytes, and can be stopped or killed at any moment and run again.
//
//	go run ./examples/batch -dry-run DIR
//	FILEVERITY_API_KEY=… go run ./examples/batch -run LABEL -out results.jsonl DIR
//
// docs/batch.md describes the flags, the results file and the exit codes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/fileverity/fileverity-go"
)

const (
	exitAllSucceeded = 0
	exitSomeFailed   = 1
	exitStopped      = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(ctx, os.Args[1:], os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, out io.Writer, clientOpts ...fileverity.Option) int {
	allSucceeded, err := checkFolder(ctx, args, out, clientOpts)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return exitAllSucceeded
	case err != nil:
		fmt.Fprintln(out, "batch:", err)
		return exitStopped
	case !allSucceeded:
		return exitSomeFailed
	}
	return exitAllSucceeded
}

func checkFolder(ctx context.Context, args []string, out io.Writer, clientOpts []fileverity.Option) (allSucceeded bool, err error) {
	opts, err := parseOptions(args, out)
	if err != nil {
		return false, err
	}
	if opts.dryRun {
		if out == os.Stderr {
			out = os.Stdout // the list is what was asked for, and may be piped
		}
		return true, dryRun(ctx, opts, out)
	}
	client, err := fileverity.NewClient(clientOpts...)
	if err != nil {
		return false, err
	}
	defer client.CloseIdleConnections()

	want := header{Format: formatVersion, Run: opts.label, Model: opts.model, BaseURL: client.BaseURL(), Mode: "live"}
	if client.TestMode() {
		want.Mode = "test"
		fmt.Fprintln(out, "This is a test key: the results are samples.")
	}
	results, earlier, err := openResults(opts.out, want)
	if err != nil {
		return false, fmt.Errorf("%s: %w", opts.out, err)
	}
	defer func() { err = errors.Join(err, results.close()) }()
	if client, err = client.With(fileverity.WithJournal(journal{results})); err != nil {
		return false, err
	}

	files, groups := survey(ctx, opts, earlier)
	b := &batch{options: opts, client: client, results: results, budget: newBudget(opts.maxChecks), tally: newTally(out)}
	err = b.checkAll(ctx, files, groups)
	if opts.csv != "" {
		err = errors.Join(err, writeCSV(opts.csv, files))
	}
	return b.tally.summarize(files), err
}
