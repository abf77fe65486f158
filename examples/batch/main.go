// Batch checks every file under a folder, and can be stopped or killed at any moment and run again.
//
//	FILEVERITY_API_KEY=… go run ./examples/batch -run LABEL -out results.jsonl DIR
//
// docs/batch.md describes the results file and the exit codes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go"
)

const (
	exitAllSucceeded = 0
	exitSomeFailed   = 1
	exitStopped      = 2
)

type options struct {
	label, out, model, dir string
	concurrency            int
}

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
	b := &batch{options: opts, client: client, results: results, tally: newTally(out)}
	err = errors.Join(b.checkAll(ctx, earlier), results.close())
	return b.tally.summarize(), err
}

func parseOptions(args []string, out io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("batch", flag.ContinueOnError)
	flags.SetOutput(out)
	flags.StringVar(&o.label, "run", "", "a `label` for this run: the same one resumes it, a new one pays for every file again")
	flags.StringVar(&o.out, "out", "results.jsonl", "the results `file`")
	flags.StringVar(&o.model, "model", "fvimg-2", "the `model` for files that are not text")
	flags.IntVar(&o.concurrency, "concurrency", 16, "how many files are checked at once")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() != 1 || o.label == "" || o.model == "" || o.concurrency < 1 || !utf8.ValidString(o.label+o.model) {
		return o, errors.New("usage: batch -run LABEL [-out results.jsonl] [-model fvimg-2] [-concurrency 16] DIR")
	}
	var err error
	if o.dir, err = filepath.EvalSymlinks(flags.Arg(0)); err != nil {
		return o, err
	}
	if info, err := os.Stat(o.dir); err != nil || !info.IsDir() {
		return o, fmt.Errorf("%s is not a folder", flags.Arg(0))
	}
	return o, nil
}
