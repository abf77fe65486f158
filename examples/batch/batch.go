package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fileverity/fileverity-go"
)

// maxFailuresInARow ends a run during an outage, when each further file would only be one more of unknown fate.
const maxFailuresInARow = 20

type batch struct {
	options
	client  *fileverity.Client
	results *resultsFile
	tally   *tally

	stop           context.CancelCauseFunc // starts no more files, and lets those under way end
	failuresInARow atomic.Int32
}

type task struct {
	path string // below dir, with slashes
	history
	unreadable error
}

// checkAll returns an error if the run ended before every file had its turn.
func (b *batch) checkAll(ctx context.Context, earlier map[string]history) error {
	var running context.Context
	running, b.stop = context.WithCancelCause(ctx)
	defer b.stop(nil)
	tasks := b.list(running, earlier)
	defer b.tally.showProgress(len(tasks))()

	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(b.concurrency, len(tasks)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(tasks)) && running.Err() == nil; i = next.Add(1) - 1 {
				if err := b.settle(ctx, tasks[i]); err != nil {
					b.stop(fmt.Errorf("the results file cannot be written: %w", err))
				}
			}
		})
	}
	workers.Wait()
	if running.Err() != nil {
		return fmt.Errorf("stopped early, and the same command resumes: %w", context.Cause(running))
	}
	return nil
}

// list gives the files under dir, and then those that an earlier run left unfinished and that are gone since.
func (b *batch) list(ctx context.Context, earlier map[string]history) []task {
	var tasks []task
	_ = filepath.WalkDir(b.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || b.isResultsFile(path, entry)) {
			return ctx.Err()
		}
		relative, relErr := filepath.Rel(b.dir, path)
		relative = filepath.ToSlash(relative)
		tasks = append(tasks, task{path: relative, history: earlier[relative], unreadable: errors.Join(err, relErr)})
		delete(earlier, relative)
		return nil
	})
	for _, path := range slices.Sorted(maps.Keys(earlier)) {
		if h := earlier[path]; h.Key != "" && h.doneLine == (span{}) {
			tasks = append(tasks, task{path: path, history: h})
		}
	}
	return tasks
}

func (b *batch) isResultsFile(path string, entry fs.DirEntry) bool {
	if entry.Name() != b.results.info.Name() && entry.Type()&fs.ModeSymlink == 0 {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, b.results.info)
}

// watch stops the run on a failure that every other file would meet too. err is nil for a success.
func (b *batch) watch(err error) {
	var failure *fileverity.Error
	switch {
	case err == nil:
		b.failuresInARow.Store(0)
	case !errors.As(err, &failure):
	case failure.StatusCode == http.StatusUnauthorized || failure.StatusCode == http.StatusForbidden:
		b.stop(fmt.Errorf("the service refused the API key: %w", err))
	case failure.Retryable() && b.failuresInARow.Add(1) >= maxFailuresInARow:
		b.stop(fmt.Errorf("the service failed %d files in a row", maxFailuresInARow))
	}
}
