package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

const noCap = -1

type options struct {
	label, out, csv, model, dir string
	concurrency, maxChecks      int
	include, exclude            patterns
	dryRun, release             bool
}

func parseOptions(args []string, out io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("batch", flag.ContinueOnError)
	flags.SetOutput(out)
	flags.StringVar(&o.label, "run", "", "a `label` for this run: the same one resumes it, a new one pays for every file again")
	flags.StringVar(&o.out, "out", "results.jsonl", "the results `file`")
	flags.StringVar(&o.csv, "csv", "", "also write a spreadsheet `file`, with one row for each file in the folder")
	flags.StringVar(&o.model, "model", "fvimg-2", "the `model` for files that are not text")
	flags.IntVar(&o.concurrency, "concurrency", 16, "how many files are checked at once")
	flags.IntVar(&o.maxChecks, "max-checks", noCap, "the most checks that this run may pay for; -1 for no limit")
	flags.Func("include", "send files that match this `pattern` too, such as '*.pdf'; may be repeated", o.include.add)
	flags.Func("exclude", "skip files and folders that match this `pattern`; may be repeated", o.exclude.add)
	flags.BoolVar(&o.dryRun, "dry-run", false, "list what would be sent and skipped, and send nothing; needs no API key")
	flags.BoolVar(&o.release, "release", false, "send the files whose state is unknown again, for one more charge each at most")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() != 1 || o.label == "" && !o.dryRun || o.model == "" || o.concurrency < 1 || o.maxChecks < noCap || !utf8.ValidString(o.label+o.model) {
		return o, errors.New("usage: batch -run LABEL [flags] DIR, with the flags before DIR; -h lists them")
	}
	if o.csv != "" && sameFile(o.csv, o.out) {
		return o, errors.New("-csv would overwrite the results file: name another")
	}
	var err error
	if o.dir, err = resolve(flags.Arg(0)); err != nil {
		return o, err
	}
	if info, err := os.Stat(o.dir); err != nil || !info.IsDir() {
		return o, fmt.Errorf("%s is not a folder", flags.Arg(0))
	}
	return o, nil
}

// resolve returns an absolute path with no links in it.
func resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// sameFile also knows a file that is not there yet, by its folder and name.
func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA != nil && errB != nil && filepath.Dir(a) != a {
		return strings.EqualFold(filepath.Base(a), filepath.Base(b)) && sameFile(filepath.Dir(a), filepath.Dir(b))
	}
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
