// Package check works out what a run has to do, and has the client do it.
package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/examples/batch/internal/folder"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

const (
	// DefaultModel is the model for images.
	DefaultModel = "fvimg-2"
	// keyLifetime is how long the service keeps an idempotency key.
	keyLifetime = 24 * time.Hour
)

// Batch is a folder, its results file, and what the user allows.
type Batch struct {
	Folder      *folder.Folder
	Results     *results.File
	Label       string
	Model       string // for what is not text and has not been sent yet
	Concurrency int
	MaxChecks   int  // or NoCap
	Release     bool // pay again for a doubt that has expired, and for an analysis that failed
}

// KeepsImageModel reports whether Model is only for the files that -include names. That is so when a run adds files
// to results that began with the model for images: a photo that has arrived since must not go to a model for documents.
func (b Batch) KeepsImageModel() bool {
	return b.Folder.HasIncludes() && b.Results.FirstModel() == DefaultModel
}

func (b Batch) modelFor(path string) string {
	if b.KeepsImageModel() && !b.Folder.Includes(path) {
		return DefaultModel
	}
	return b.Model
}

// File is a path in the folder, or one that an earlier run left unfinished and that is gone since.
type File struct {
	folder.Entry
	// State is where this run leaves the file. It is empty until the file has had its turn.
	State      results.State
	DoneBefore bool // an earlier run got its result
	Replayed   bool // the service replayed its answer
	Gone       bool // it is no longer in the folder

	// edited means that the path was sent with other bytes. It is not sent again, but it shares the result of a copy.
	edited bool
	sum    results.Sum // zero if the file was not read
}

// Job is the files that have the same bytes and no result yet. They share one check.
type Job []*File

func (j Job) sum() results.Sum { return j[0].sum }

// Senders are the files from which the bytes can be sent.
func (j Job) Senders() []*File {
	return slices.DeleteFunc(slices.Clone(j), func(f *File) bool { return f.Gone || f.edited })
}

// Plan is what a run has to do.
type Plan struct {
	Files []*File
	// Jobs begins with those that an earlier run started, since their keys are ageing.
	Jobs []Job
	// Unmatched has the patterns that matched nothing, and are harmless.
	Unmatched []folder.Pattern
}

// Plan lists and hashes the folder. It sends and writes nothing.
func (b Batch) Plan(ctx context.Context) (*Plan, error) {
	plan := &Plan{}
	missing := b.Results.PendingPaths() // the walk takes out those that are still there
	listing, err := b.Folder.Walk(ctx, func(entry folder.Entry) {
		delete(missing, entry.Path)
		plan.Files = append(plan.Files, &File{Entry: entry})
	})
	if err != nil {
		return nil, err
	}
	if err := b.refuseSlips(listing); err != nil {
		return nil, err
	}
	plan.Unmatched = listing.Unmatched
	for _, path := range slices.Sorted(maps.Keys(missing)) {
		plan.Files = append(plan.Files, &File{Path: path, Skipped: b.Folder.WhySkipName(path), Gone: true})
	}

	inParallel(ctx, b.Concurrency, plan.Files, func(f *File) { b.survey(ctx, f) })
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	plan.Files = slices.DeleteFunc(plan.Files, func(f *File) bool { return f.Gone && f.Skipped != "" })
	plan.Jobs = b.jobsOf(plan.Files)
	return plan, nil
}

// refuseSlips stops a run that is unlikely to be the one that the user meant.
func (b Batch) refuseSlips(listing folder.Listing) error {
	if known := b.Results.CountPaths(); listing.Empty && known > 0 {
		return fmt.Errorf("the folder is empty, but the results file knows of %d files: is the share mounted?", known)
	}
	if i := slices.IndexFunc(listing.Unmatched, folder.Pattern.IsSlip); i >= 0 {
		return fmt.Errorf("%s matches nothing, so nothing was sent: copy the name from what -dry-run lists without it, "+
			"since accents that look the same can differ", listing.Unmatched[i])
	}
	return nil
}

// survey hashes a file, and compares it with its history.
func (b Batch) survey(ctx context.Context, f *File) {
	history := b.Results.History(f.Path)
	if history.Unfinished && !b.hasExpired(history.Sum) {
		f.Skipped = "" // a check that may be paid for is finished while that is free, whatever the rules say now
	}
	if f.Skipped != "" || f.Problem != nil {
		return
	}
	content, err := b.Folder.Inspect(ctx, f.Path)
	f.Gone = errors.Is(err, fs.ErrNotExist) && history.IsPending()
	switch {
	case f.Gone:
		f.sum = history.Sum
	case err != nil:
		f.Problem = err
	case history.Done && history.Sum == content.Sum:
		f.State = results.Done
		f.DoneBefore = true
	case history.Bound && history.Sum == content.Sum: // an earlier run sent it as it is
		f.sum = content.Sum
	default: // it is new, or has changed
		f.sum = content.Sum
		f.Problem = b.refuseEdit(history)
		f.edited = f.Problem != nil
		if !f.edited {
			f.Skipped = b.Folder.WhySkipContent(f.Path, content)
		}
	}
}

// refuseEdit keeps a path from being paid for a second time because its bytes have changed.
func (b Batch) refuseEdit(history results.History) error {
	switch {
	case !history.Bound:
		return nil
	case !b.hasExpired(history.Sum) && !b.Results.Check(history.Sum).AnalysisFailed:
		return errors.New("it has changed since it was sent: to pay for a check of it as it is now, put it in a run with another label")
	case !b.Release:
		return errors.New("it has changed since it was sent, and that check gave no result: -release pays for a check of it as it is now")
	}
	return nil
}

// hasExpired reports whether some bytes may have been billed under a key that the service has forgotten.
func (b Batch) hasExpired(sum results.Sum) bool {
	if check := b.Results.Check(sum); check.Answered || !check.MayBeBilled {
		return false
	}
	sent, err := b.Results.Sent(sum)
	return err == nil && time.Since(sent.FirstUsed) > keyLifetime
}

// needsJob is false of a file that is skipped, was done before or could not be read.
func (f *File) needsJob() bool { return f.Skipped == "" && f.sum != results.Sum{} }

// jobsOf groups the files by their bytes.
func (b Batch) jobsOf(files []*File) []Job {
	var jobs []Job
	places := map[results.Sum]int{}
	for _, f := range files {
		if !f.needsJob() {
			continue
		}
		if place, ok := places[f.sum]; ok {
			jobs[place] = append(jobs[place], f)
		} else {
			places[f.sum] = len(jobs)
			jobs = append(jobs, Job{f})
		}
	}
	var started, fresh []Job
	for _, job := range jobs {
		if b.Results.Check(job.sum()).MayBeBilled {
			started = append(started, job)
		} else {
			fresh = append(fresh, job)
		}
	}
	return append(started, fresh...)
}

// Cost is what a job may be billed.
type Cost int

// The costs of a job.
const (
	Free    Cost = iota // it has its answer, or has no file to send
	New                 // one check
	Resumed             // one check, unless an earlier run has paid for it
)

// CostOf returns what running the job now may cost.
func (b Batch) CostOf(job Job) Cost {
	check := b.Results.Check(job.sum())
	allEdited := !slices.ContainsFunc(job, func(f *File) bool { return !f.edited })
	switch {
	case b.replacesAnalysis(job, check):
		return New
	case check.Answered, allEdited:
		return Free
	case check.MayBeBilled:
		return Resumed
	}
	return New
}

func (b Batch) replacesAnalysis(job Job, check results.Check) bool {
	return b.Release && check.AnalysisFailed && len(job.Senders()) > 0
}

// inParallel starts no more work once ctx has ended.
func inParallel[T any](ctx context.Context, workers int, items []T, work func(T)) {
	var taken atomic.Int64
	var wg sync.WaitGroup
	for range min(workers, len(items)) {
		wg.Go(func() {
			for ctx.Err() == nil {
				next := int(taken.Add(1)) - 1
				if next >= len(items) {
					return
				}
				work(items[next])
			}
		})
	}
	wg.Wait()
}
