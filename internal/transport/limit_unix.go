//go:build unix

package transport

import "syscall"

// connectionLimit leaves half of the process's descriptors to the rest of the program.
func connectionLimit() int {
	var descriptors syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors) != nil {
		return maxConnections
	}
	return int(min(descriptors.Cur/2, maxConnections))
}
