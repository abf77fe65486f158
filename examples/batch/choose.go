package main

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// The reasons for which a file is skipped.
const (
	skipExcluded   = "excluded"
	skipHidden     = "hidden"
	skipDocument   = "document or recording"
	skipOtherKind  = "neither prose nor an image"
	skipNotAFile   = "not a regular file"
	skipPrivateKey = "holds a private key"
)

var (
	proseExtensions = []string{".txt", ".text", ".md", ".markdown", ".rst", ".tex"}
	imageExtensions = []string{".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
	// The service checks these, but the model for them is not known.
	documentExtensions = []string{".pdf", ".doc", ".docx", ".odt", ".rtf", ".mp3", ".m4a", ".wav", ".flac", ".ogg", ".mp4", ".mov"}
)

func extensionOf(file string) string { return strings.ToLower(path.Ext(file)) }

func isHidden(name string) bool { return strings.HasPrefix(name, ".") && name != ".." }

// whySkip returns "" for a file that is to be sent.
func (o options) whySkip(file string, kind fs.FileMode) string {
	if reason := o.whySkipName(file); reason != "" {
		return reason
	}
	if kind&fs.ModeSymlink == 0 {
		if !kind.IsRegular() {
			return skipNotAFile
		}
		return ""
	}
	// A link with a harmless name can lead to anything, so its target must pass too.
	full := o.pathOf(file)
	target, err := resolve(full)
	if info, statErr := os.Stat(full); err != nil || statErr != nil || !info.Mode().IsRegular() {
		return skipNotAFile
	}
	if relative, err := filepath.Rel(o.dir, target); err == nil {
		target = relative
	}
	return o.whySkipName(filepath.ToSlash(target))
}

func (o options) whySkipName(file string) string {
	switch extension := extensionOf(file); {
	case o.exclude.cover(file):
		return skipExcluded
	case o.include.name(file):
		return ""
	case o.isOrIsUnderHidden(file):
		return skipHidden
	case slices.Contains(proseExtensions, extension), slices.Contains(imageExtensions, extension):
		return ""
	case slices.Contains(documentExtensions, extension):
		return skipDocument
	}
	return skipOtherKind
}

func (o options) isOrIsUnderHidden(file string) bool {
	return slices.ContainsFunc(strings.Split(file, "/"), isHidden) || isMarkedHidden(o.dir, file)
}
