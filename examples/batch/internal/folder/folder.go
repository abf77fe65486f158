// Package folder chooses the files of a folder that are to be checked, and reads them.
package folder

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Folder is a folder, and the rules by which its files are chosen.
type Folder struct {
	dir              string // absolute, with no links in it
	include, exclude patterns
	outputs          []string
}

// New returns the folder dir. outputs are the program's own files, which are never listed.
func New(dir string, include, exclude []string, outputs ...string) (*Folder, error) {
	resolved, err := resolve(dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", dir)
	}
	f := &Folder{dir: resolved, outputs: outputs}
	for _, typed := range include {
		f.include = append(f.include, includePattern(typed, resolved))
	}
	for _, typed := range exclude {
		f.exclude = append(f.exclude, excludePattern(typed, resolved))
	}
	return f, nil
}

// Entry is a file, or a folder that was not entered.
type Entry struct {
	Path    string // below the folder, with slashes
	Skipped Reason // empty for a file that is to be sent
	Problem error  // why a folder cannot be read
}

// Listing is what a walk found, besides its entries.
type Listing struct {
	// Empty means that the folder has nothing but what is hidden or a system's own.
	Empty bool
	// Unmatched has the patterns that matched nothing.
	Unmatched []Pattern
}

func (l *Listing) tryPatterns(path string, isFolder bool) {
	l.Unmatched = slices.DeleteFunc(l.Unmatched, func(p Pattern) bool { return p.finds(path, isFolder) })
	for i, p := range l.Unmatched {
		l.Unmatched[i].hasLookalike = p.hasLookalike || p.looksLike(path)
	}
}

// Walk visits the entries in the order of their names. It fails if ctx ends, or if the folder itself cannot be read.
func (f *Folder) Walk(ctx context.Context, visit func(Entry)) (Listing, error) {
	listing := Listing{Empty: true, Unmatched: slices.Concat(f.include, f.exclude)}
	err := filepath.WalkDir(f.dir, func(full string, found fs.DirEntry, problem error) error {
		if full == f.dir {
			return problem
		}
		path := filepath.ToSlash(strings.TrimPrefix(full[len(f.dir):], string(filepath.Separator)))
		listing.tryPatterns(path, found.IsDir())

		entry := Entry{Path: path}
		switch {
		case problem != nil: // WalkDir visits a folder a second time if it cannot list it
			entry.Skipped = f.whySkipUnreadable(path)
			entry.Problem = problem
		case found.IsDir() && isSystemFolder(found.Name()) && !f.include.spellOut(found.Name()):
			visit(Entry{Path: path, Skipped: systemFolder})
			return fs.SkipDir // snapshots can hold the whole share many times over
		case found.IsDir(), f.isOutput(full, found):
			return context.Cause(ctx)
		default:
			entry.Skipped = f.whySkip(path, found.Type())
		}
		if entry.Skipped != hidden {
			listing.Empty = false
		}
		visit(entry)
		return context.Cause(ctx)
	})
	return listing, err
}

func (f *Folder) fullPath(path string) string { return filepath.Join(f.dir, filepath.FromSlash(path)) }

func (f *Folder) isOutput(full string, found fs.DirEntry) bool {
	isLink := found.Type()&fs.ModeSymlink != 0
	return slices.ContainsFunc(f.outputs, func(output string) bool {
		mayBe := isLink || strings.EqualFold(found.Name(), filepath.Base(output))
		return output != "" && mayBe && SameFile(full, output)
	})
}

// resolve returns an absolute path with no links in it.
func resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// SameFile reports whether two paths name one file. It also knows a file that is not there yet, by its folder and name.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA != nil && errB != nil && filepath.Dir(a) != a {
		return strings.EqualFold(filepath.Base(a), filepath.Base(b)) && SameFile(filepath.Dir(a), filepath.Dir(b))
	}
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
