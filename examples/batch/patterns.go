package main

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// patterns match paths below the folder, in any letter case. Each is split at its slashes.
type patterns [][]string

func (p *patterns) add(pattern string) error {
	pattern = strings.TrimSuffix(strings.ToLower(filepath.ToSlash(pattern)), "/")
	if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
		return fmt.Errorf("%q is not a pattern: give one such as '*.pdf' or 'scans/**'", pattern)
	}
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern // a bare name matches at any depth
	}
	*p = append(*p, strings.Split(path.Clean("/" + pattern)[1:], "/"))
	return nil
}

// cover reports whether a pattern matches the file or a folder above it.
func (p patterns) cover(file string) bool {
	return slices.ContainsFunc(p, func(pattern []string) bool {
		return matches(append(slices.Clip(pattern), "**"), strings.Split(strings.ToLower(file), "/"), true)
	})
}

// name reports whether a pattern matches the file itself. As in a shell, a hidden name must have its dot spelled out.
func (p patterns) name(file string) bool {
	return slices.ContainsFunc(p, func(pattern []string) bool { return matches(pattern, strings.Split(strings.ToLower(file), "/"), false) })
}

func matches(pattern, names []string, hiddenToo bool) bool {
	switch {
	case len(pattern) == 0:
		return len(names) == 0
	case pattern[0] == "**" && matches(pattern[1:], names, hiddenToo):
		return true
	case len(names) == 0, isHidden(names[0]) && !hiddenToo && !isHidden(pattern[0]):
		return false
	case pattern[0] == "**":
		return matches(pattern, names[1:], hiddenToo)
	}
	matched, _ := path.Match(pattern[0], names[0]) // add has checked it
	return matched && matches(pattern[1:], names[1:], hiddenToo)
}
