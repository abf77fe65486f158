package folder

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Reason says why a file is not sent.
type Reason string

const (
	excluded     Reason = "excluded"
	hidden       Reason = "hidden"
	systemFolder Reason = "system folder"
	document     Reason = "document or recording"
	otherKind    Reason = "neither prose nor an image"
	notAFile     Reason = "not a regular file"
	privateKey   Reason = "holds a private key"
)

var (
	proseExtensions = []string{".txt", ".text", ".md", ".markdown", ".rst", ".tex"}
	imageExtensions = []string{".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
	// The service checks these, but the model for them is not known.
	documentExtensions = []string{".pdf", ".doc", ".docx", ".odt", ".rtf", ".mp3", ".m4a", ".wav", ".flac", ".ogg", ".mp4", ".mov"}

	// Systems keep thumbnails, snapshots and deleted files in these. The names are in lower case.
	systemFolders = []string{
		"@eadir", "#recycle", "#snapshot", "@sharebin", "@tmp", // Synology
		"@recycle", "@recently-snapshot", "@transcode", "@__thumb", // QNAP
		"~snapshot", "~latest", // other file servers
		"$recycle.bin", "recycler", "system volume information", "dfsrprivate", // Windows
		"__macosx", "network trash folder", "temporary items", // macOS
		"lost+found", // Linux
	}
)

func extensionOf(file string) string { return strings.ToLower(path.Ext(file)) }

func isHidden(name string) bool { return strings.HasPrefix(name, ".") && name != ".." }

func isSystemFolder(name string) bool { return slices.Contains(systemFolders, strings.ToLower(name)) }

// HasIncludes reports whether any -include was given.
func (f *Folder) HasIncludes() bool { return len(f.include) > 0 }

// Includes reports whether an -include names the file.
func (f *Folder) Includes(file string) bool { return f.include.match(file) }

// whySkip returns "" for a file that is to be sent.
func (f *Folder) whySkip(file string, kind fs.FileMode) Reason {
	reason := f.WhySkipName(file)
	switch {
	case reason != "", kind.IsRegular():
		return reason
	case kind&fs.ModeSymlink != 0:
		return f.whySkipTarget(file)
	}
	return notAFile
}

// whySkipTarget applies the rules to a link's target, since a link with a harmless name can lead to anything.
func (f *Folder) whySkipTarget(link string) Reason {
	target, err := resolve(f.fullPath(link))
	if err != nil {
		return notAFile
	}
	if info, err := os.Stat(target); err != nil || !info.Mode().IsRegular() {
		return notAFile
	}
	if relative, err := filepath.Rel(f.dir, target); err == nil {
		target = relative
	}
	return f.WhySkipName(filepath.ToSlash(target))
}

// WhySkipName goes by the path alone, and returns "" for a file that is to be sent.
func (f *Folder) WhySkipName(file string) Reason {
	switch extension := extensionOf(file); {
	case f.exclude.match(file):
		return excluded
	case f.include.match(file):
		return ""
	case f.isOrIsUnderHidden(file):
		return hidden
	case slices.ContainsFunc(strings.Split(file, "/"), isSystemFolder):
		return systemFolder
	case slices.Contains(proseExtensions, extension), slices.Contains(imageExtensions, extension):
		return ""
	case slices.Contains(documentExtensions, extension):
		return document
	}
	return otherKind
}

// whySkipUnreadable returns "" for a folder whose files would have been chosen, so that it is reported as a failure.
func (f *Folder) whySkipUnreadable(dir string) Reason {
	switch {
	case f.exclude.match(dir):
		return excluded
	case f.isOrIsUnderHidden(dir):
		return hidden
	}
	return ""
}

// WhySkipContent goes by what a chosen file holds, and returns "" if it is to be sent.
func (f *Folder) WhySkipContent(file string, content Content) Reason {
	if content.holdsPrivateKey && !f.include.match(file) {
		return privateKey
	}
	return ""
}

func (f *Folder) isOrIsUnderHidden(file string) bool {
	return slices.ContainsFunc(strings.Split(file, "/"), isHidden) || isMarkedHidden(f.dir, file)
}
