// Batch checks the prose and images under a folder, pays once for the same bytes, and can be stopped or killed at any moment and run again.
//
//	go run ./examples/batch -dry-run DIR
//	FILEVERITY_API_KEY=… go run ./examples/batch -run LABEL -out results.jsonl DIR
//
// The checks are sent in internal/check/send.go, so start reading there. Package folder chooses the files, check
// plans and runs the checks, results keeps the results file, which is the client's journal, and report tells the user.
// docs/batch.md describes the flags, the results file and the exit codes.
//
// A new program deletes internal/results/legacy.go, legacy_test.go, testdata and the marked line in internal/results/scan.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
	"github.com/fileverity/fileverity-go/examples/batch/internal/report"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

const (
	exitAllSucceeded = 0
	exitSomeFailed   = 1
	exitStopped      = 2
)

// program is what a run has from the system. A test gives its own.
type program struct {
	stdout, stderr io.Writer
	signals        <-chan os.Signal
	clientOptions  []fileverity.Option
}

func main() {
	os.Exit(program{stdout: os.Stdout, stderr: os.Stderr, signals: catchSignals()}.run(os.Args[1:]))
}

func (p program) run(args []string) (exitCode int) {
	tally := report.NewTally(p.stderr)
	interrupts, stop := watchSignals(p.signals, tally.Say)
	defer stop()

	allSucceeded := true
	opts, err := parseOptions(args, p.stderr)
	switch {
	case err != nil:
	case opts.dryRun:
		err = p.dryRun(interrupts.First, opts)
	default:
		allSucceeded, err = p.checkFolder(interrupts, opts, tally)
	}

	switch {
	case errors.Is(err, flag.ErrHelp):
		return exitAllSucceeded
	case err != nil:
		tally.Say(fmt.Sprint("batch: ", err))
		return exitStopped
	case !allSucceeded:
		return exitSomeFailed
	}
	return exitAllSucceeded
}

// dryRun needs no key, and neither sends nor writes anything.
func (p program) dryRun(ctx context.Context, opts options) (err error) {
	batch := opts.batch
	batch.Results, err = results.Peek(opts.out, results.Settings{Label: batch.Label, Model: batch.Model})
	if err != nil {
		return err
	}
	defer batch.Results.Close()
	plan, err := batch.Plan(ctx)
	if err != nil {
		return err
	}
	report.DryRun(p.stdout, batch, plan)
	return nil
}

func (p program) checkFolder(interrupts check.Interrupts, opts options, tally *report.Tally) (allSucceeded bool, err error) {
	client, err := fileverity.NewClient(p.clientOptions...)
	if err != nil {
		return false, err
	}
	defer client.CloseIdleConnections()

	batch := opts.batch
	settings := results.Settings{Label: batch.Label, Model: batch.Model, BaseURL: client.BaseURL(), Mode: "live"}
	if client.TestMode() {
		settings.Mode = "test"
		tally.Say("This is a test key: the results are samples.")
	}
	batch.Results, err = results.Open(opts.out, settings)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, batch.Results.Close()) }()
	if batch.Model != batch.Results.FirstModel() {
		tally.Say(fmt.Sprintf("Only files that have not been sent yet, or are released, go to the model %q.", batch.Model))
		if batch.KeepsImageModel() {
			tally.Say(fmt.Sprintf("Images that -include does not name stay with %q.", check.DefaultModel))
		}
	}

	plan, err := batch.Plan(interrupts.First)
	if err != nil {
		return false, err
	}
	stopProgress := tally.Start(plan)
	err = batch.Run(interrupts, client, plan, tally.Finished)
	stopProgress()
	if opts.csv != "" {
		err = errors.Join(err, report.WriteCSV(opts.csv, plan, batch.Results))
	}
	return tally.Summarize(plan, batch.Results), err
}
