package folder

import (
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// isMarkedHidden looks at the attribute by which Windows hides a file, or a folder between it and dir.
func isMarkedHidden(dir, file string) bool {
	for ; path.Base(file) != "." && path.Base(file) != ".."; file = path.Dir(file) {
		info, err := os.Lstat(filepath.Join(dir, file))
		if err == nil && info.Sys().(*syscall.Win32FileAttributeData).FileAttributes&syscall.FILE_ATTRIBUTE_HIDDEN != 0 {
			return true
		}
	}
	return false
}
