package results

import (
	"os"
	"syscall"
	"unsafe"
)

// lock holds until the process ends, however it ends. It takes a byte far past the end, so others can still read the file.
func lock(file *os.File) error {
	const failImmediately, exclusive = 1, 2
	at := syscall.Overlapped{OffsetHigh: 1 << 30}
	locked, _, err := syscall.NewLazyDLL("kernel32.dll").NewProc("LockFileEx").
		Call(file.Fd(), failImmediately|exclusive, 0, 1, 0, uintptr(unsafe.Pointer(&at)))
	if locked == 0 {
		return err
	}
	return nil
}
