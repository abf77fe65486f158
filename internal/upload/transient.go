package upload

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"syscall"
)

var (
	transientErrors = []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC, syscall.EDQUOT, syscall.EAGAIN,
		syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ECONNREFUSED, syscall.EPIPE, syscall.ENETUNREACH, syscall.EHOSTUNREACH,
	}
	// Too many open files, not enough memory, and a full disk in two forms.
	transientOnWindows = []syscall.Errno{4, 8, 39, 112}
)

// IsTransient reports whether a source failed for want of descriptors, memory, disk or a network, and not by its own fault.
func IsTransient(err error) bool {
	var timeout interface{ Timeout() bool }
	if errors.As(err, new(*net.OpError)) || errors.As(err, &timeout) && timeout.Timeout() {
		return true
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return false
	}
	return slices.Contains(transientErrors, errno) || runtime.GOOS == "windows" && slices.Contains(transientOnWindows, errno)
}
