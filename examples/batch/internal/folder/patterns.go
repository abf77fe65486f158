package folder

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Pattern is the value of one -include or -exclude. It matches paths below the folder, in any letter case.
type Pattern struct {
	typed    string
	excludes bool
	// readings are what the pattern can mean, each split at its slashes. For the folder "in",
	// "in/private" is both its subfolder "in/private" and, as a shell completes it, its subfolder "private".
	readings [][]string
	// hasLookalike means that a name in the folder may differ from the pattern only in how its accents are composed.
	hasLookalike bool
}

type patterns []Pattern

func includePattern(typed, dir string) Pattern {
	return Pattern{typed: typed, readings: readingsOf(typed, dir)}
}

// excludePattern also matches everything under a folder that it names.
func excludePattern(typed, dir string) Pattern {
	p := Pattern{typed: typed, excludes: true}
	for _, reading := range readingsOf(typed, dir) {
		p.readings = append(p.readings, append(reading, "**"))
	}
	return p
}

// readingsOf takes a pattern with a slash both as a path from dir, and as a path that a shell has completed.
func readingsOf(typed, dir string) [][]string {
	text := strings.TrimRight(filepath.ToSlash(typed), "/")
	if !strings.Contains(text, "/") {
		return [][]string{{"**", strings.ToLower(text)}} // a bare name matches at any depth
	}
	readings := [][]string{namesIn(path.Clean("/" + text)[1:])}
	if below, ok := pathBelow(dir, typed); ok {
		readings = append(readings, namesIn(below))
	}
	return readings
}

// pathBelow returns the part of a path that lies below dir, even if the path reaches dir through a link.
func pathBelow(dir, typed string) (below string, ok bool) {
	parent, err := filepath.Abs(typed)
	for err == nil && parent != filepath.Dir(parent) {
		below = path.Join(filepath.Base(parent), below)
		parent = filepath.Dir(parent)
		if SameFile(parent, dir) {
			return below, true
		}
	}
	return "", false
}

func namesIn(path string) []string { return strings.Split(strings.ToLower(path), "/") }

// IsSlip reports whether a pattern that matched nothing was meant for something that is there.
// One with no * or ? always was.
func (p Pattern) IsSlip() bool { return !strings.ContainsAny(p.typed, "*?") || p.hasLookalike }

// marks are what a letter can be split into besides its base: accents, and the vowels and ends of Korean syllables.
const marks = `[\pM\x{1160}-\x{11ff}]`

var (
	anyMark        = regexp.MustCompile(marks)
	nonASCIILetter = regexp.MustCompile(`.` + marks + `+|[^[:ascii:]]`)
)

// looksLike reports whether an -exclude would match if all letters outside ASCII were the same, composed or not.
// It stands in for Unicode normalization, which the standard library lacks.
func (p Pattern) looksLike(file string) bool {
	if !p.excludes || !anyMark.MatchString(p.typed+file) {
		return false
	}
	blur := func(name string) string { return nonASCIILetter.ReplaceAllString(name, "\ufffd") }
	return slices.ContainsFunc(p.readings, func(reading []string) bool {
		return p.matchNames(namesIn(blur(strings.Join(reading, "/"))), namesIn(blur(file)))
	})
}

func (p Pattern) String() string {
	if p.excludes {
		return fmt.Sprintf("-exclude %q", p.typed)
	}
	return fmt.Sprintf("-include %q", p.typed)
}

// finds reports whether the pattern has an effect on an entry. Only -exclude has one on a folder.
func (p Pattern) finds(file string, isFolder bool) bool {
	return (p.excludes || !isFolder) && p.match(file)
}

func (p Pattern) match(file string) bool {
	names := namesIn(file)
	return slices.ContainsFunc(p.readings, func(reading []string) bool { return p.matchNames(reading, names) })
}

// matchNames compares a reading with a path, name by name. ** takes any number of names.
func (p Pattern) matchNames(reading, names []string) bool {
	switch {
	case len(reading) == 0:
		return len(names) == 0
	case reading[0] == "**" && p.matchNames(reading[1:], names):
		return true
	case len(names) == 0, !p.excludes && !mayInclude(reading[0], names[0]):
		return false
	case reading[0] == "**":
		return p.matchNames(reading, names[1:])
	}
	return matchName(reading[0], names[0]) && p.matchNames(reading[1:], names[1:])
}

// mayInclude keeps a wildcard from taking in a system's folder, or a hidden name whose dot it does not spell out.
func mayInclude(glob, name string) bool {
	if isHidden(name) {
		return isHidden(glob)
	}
	return glob == name || !isSystemFolder(name)
}

var escapeBrackets = strings.NewReplacer(`[`, `\[`, `\`, `\\`)

// matchName takes brackets both as a set of characters and as themselves, since names such as "[HR] files" have them.
func matchName(glob, name string) bool {
	asSet, _ := path.Match(glob, name) // a malformed set matches nothing
	asText, _ := path.Match(escapeBrackets.Replace(glob), name)
	return asSet || asText
}

func (ps patterns) match(file string) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return p.match(file) })
}

// spellOut reports whether a pattern has exactly this name in it.
func (ps patterns) spellOut(name string) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return slices.Contains(slices.Concat(p.readings...), strings.ToLower(name)) })
}
