package main

import (
	"errors"
	"flag"
	"io"
	"unicode/utf8"

	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
	"github.com/fileverity/fileverity-go/examples/batch/internal/folder"
)

type options struct {
	batch    check.Batch // with no results file yet
	out, csv string
	dryRun   bool
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var o options
	var include, exclude []string
	b := &o.batch
	flags := flag.NewFlagSet("batch", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&b.Label, "run", "", "a `label` for this run: the same one resumes it, a new one pays for every file again")
	flags.StringVar(&o.out, "out", "results.jsonl", "the results `file`")
	flags.StringVar(&o.csv, "csv", "", "also write a spreadsheet `file`, with one row for each file in the folder")
	flags.StringVar(&b.Model, "model", check.DefaultModel, "the `model` for files that are not text and have not been sent yet")
	flags.IntVar(&b.Concurrency, "concurrency", 16, "how many files are checked at once")
	flags.IntVar(&b.MaxChecks, "max-checks", check.NoCap, "the most checks that this run may pay for; -1 for no limit")
	flags.Func("include", "send files that match this `pattern` too, such as '*.pdf'; may be repeated", appendTo(&include))
	flags.Func("exclude", "skip files and folders that match this `pattern`; may be repeated", appendTo(&exclude))
	flags.BoolVar(&o.dryRun, "dry-run", false, "list what would be sent and skipped, and send nothing; needs no API key")
	flags.BoolVar(&b.Release, "release", false, "send again the files whose key has expired or whose analysis failed, for one more charge each at most")
	if err := flags.Parse(args); err != nil {
		return o, err
	}

	hasNames := (b.Label != "" || o.dryRun) && b.Model != "" && utf8.ValidString(b.Label+b.Model)
	if flags.NArg() != 1 || !hasNames || b.Concurrency < 1 || b.MaxChecks < check.NoCap {
		return o, errors.New("usage: batch -run LABEL [flags] DIR, with the flags before DIR; -h lists them")
	}
	if o.csv != "" && folder.SameFile(o.csv, o.out) {
		return o, errors.New("-csv would overwrite the results file: name another")
	}
	var err error
	b.Folder, err = folder.New(flags.Arg(0), include, exclude, o.out, o.csv)
	return o, err
}

func appendTo(values *[]string) func(string) error {
	return func(value string) error {
		*values = append(*values, value)
		return nil
	}
}
