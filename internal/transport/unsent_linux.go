package transport

import "syscall"

const (
	tcpNotSentLowat = 0x19 // TCP_NOTSENT_LOWAT, which package syscall lacks
	maxUnsentBytes  = 128 << 10
)

// limitUnsent keeps the kernel from queueing megabytes of an upload. While such a queue drains
// over a slow link no write completes, and a moving upload looks like a stalled one.
func limitUnsent(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// A kernel without the option still gives a working connection.
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpNotSentLowat, maxUnsentBytes)
	})
}
