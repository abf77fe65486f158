package upload

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"syscall"
)

var (
	passingErrors = []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC, syscall.EDQUOT, syscall.EAGAIN,
		syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ECONNREFUSED, syscall.EPIPE, syscall.ENETUNREACH, syscall.EHOSTUNREACH,
	}
	// Too many open files, not enough memory, and a full disk in two forms.
	passingOnWindows = []syscall.Errno{4, 8, 39, 112}
)

// MayPass reports whether a source failed for want of descriptors, memory, disk or a network, and not by its own fault.
func MayPass(err error) bool {
	var errno syscall.Errno
	var timeout interface{ Timeout() bool }
	return errors.As(err, &errno) && (slices.Contains(passingErrors, errno) || runtime.GOOS == "windows" && slices.Contains(passingOnWindows, errno)) ||
		errors.As(err, new(*net.OpError)) || errors.As(err, &timeout) && timeout.Timeout()
}
