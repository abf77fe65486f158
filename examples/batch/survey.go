package main

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// file is one path in the folder, or one that an earlier run left unfinished and that is gone since.
type file struct {
	path string // below the folder, with slashes
	past history
	input
	skipped       string // the reason
	problem       error
	gone, grouped bool
	// edited means that the path was sent with other content. It pays for nothing, but takes a result that there is.
	edited bool

	// Where this run left it. state is empty until it has had its turn.
	state   state
	message string
	result  *result
}

var errEdited = errors.New("it has changed since it was sent: to pay for a check of it as it is now, put it in a run with another label")

// group is the files that have the same bytes, and so share one check.
type group struct {
	*content
	files []*file
}

// senders are the files from which the bytes can be sent.
func (g group) senders() []*file {
	return slices.DeleteFunc(slices.Clone(g.files), func(f *file) bool { return f.gone || f.edited })
}

func (g group) needsSending() bool {
	return g.result == nil && g.AnalysisID == "" && len(g.senders()) > 0
}

// survey lists and hashes the folder, and sends nothing. Work that an earlier run started comes first in groups.
func survey(ctx context.Context, o options, past *past) (files []*file, groups []*group) {
	files = list(ctx, o, past)
	inParallel(ctx, o.concurrency, files, func(f *file) {
		if f.skipped != "" || f.problem != nil {
			return
		}
		f.input, f.problem = readInput(ctx, o.pathOf(f.path), f.path)
		switch {
		case errors.Is(f.problem, fs.ErrNotExist) && past.isUnfinished(f.past):
			f.gone, f.sha256 = true, f.past.SHA256
		case f.problem != nil:
			f.sha256 = ""
		case f.past.Spoiled || past.binds(f.past) && f.past.SHA256 != f.sha256:
			f.edited, f.problem = true, errEdited
		case f.holdsPrivateKey && !o.include.name(f.path) && !past.binds(f.past):
			f.skipped = skipPrivateKey
		}
	})

	bySum := map[string]*group{}
	for _, f := range files {
		if f.sha256 == "" || f.skipped != "" || f.gone && f.past.Spoiled {
			continue
		}
		if bySum[f.sha256] == nil {
			bySum[f.sha256] = &group{content: past.contentOf(f.sha256)}
			groups = append(groups, bySum[f.sha256])
		}
		f.grouped, bySum[f.sha256].files = true, append(bySum[f.sha256].files, f)
	}
	started := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !g.mayBeBilled() })
	return files, append(started, slices.DeleteFunc(groups, func(g *group) bool { return g.mayBeBilled() })...)
}

func (o options) pathOf(file string) string { return filepath.Join(o.dir, filepath.FromSlash(file)) }

func list(ctx context.Context, o options, past *past) (files []*file) {
	unseen := maps.Clone(past.paths)
	_ = filepath.WalkDir(o.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || o.isOutput(path, entry)) {
			return ctx.Err()
		}
		relative, relErr := filepath.Rel(o.dir, path)
		relative = filepath.ToSlash(relative)
		f := &file{path: relative, past: unseen[relative], problem: errors.Join(err, relErr)}
		switch delete(unseen, relative); {
		case past.isUnfinished(f.past): // what was started is finished, whatever the rules say now
		case f.problem == nil:
			f.skipped = o.whySkip(relative, entry.Type())
		case o.exclude.cover(relative): // a folder that cannot be read
			f.skipped = skipExcluded
		case relative != "." && o.isOrIsUnderHidden(relative):
			f.skipped = skipHidden
		}
		files = append(files, f)
		return nil
	})
	for _, path := range slices.Sorted(maps.Keys(unseen)) {
		if past.isUnfinished(unseen[path]) {
			files = append(files, &file{path: path, past: unseen[path]})
		}
	}
	return files
}

func (o options) isOutput(path string, entry fs.DirEntry) bool {
	return slices.ContainsFunc([]string{o.out, o.csv}, func(output string) bool {
		mayBe := strings.EqualFold(entry.Name(), filepath.Base(output)) || entry.Type()&fs.ModeSymlink != 0
		return output != "" && mayBe && sameFile(path, output)
	})
}

// inParallel starts no more work once ctx has ended.
func inParallel[T any](ctx context.Context, workers int, items []T, work func(T)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(workers, len(items)) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				work(items[i])
			}
		})
	}
	wg.Wait()
}
