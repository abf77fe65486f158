//go:build unix && !aix && !solaris

package results

import (
	"os"
	"syscall"
)

// lock holds until the process ends, however it ends.
func lock(file *os.File) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
