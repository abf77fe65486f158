package link

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadsNamespace = "/proc/thread-self/ns/net"

// Do runs work inside the namespace. The sockets that it opens and the programs that it starts stay there.
// The goroutines that it starts are outside.
func (e End) Do(work func() error) error {
	return onThisThread(func() error {
		if err := enter(e.namespace); err != nil {
			return err
		}
		return work()
	})
}

func newNamespace() (namespace *os.File, err error) {
	err = onThisThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		namespace, err = os.Open(threadsNamespace)
		return err
	})
	return namespace, err
}

// onThisThread lets work move its thread to another namespace, and moves the thread back afterwards.
func onThisThread(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadsNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		// A process that is not allowed to move cannot have left.
		if err := enter(home); err != nil && !os.IsPermission(err) {
			panic(err) // other goroutines would run in the wrong network
		}
	}()
	return work()
}

func enter(namespace *os.File) error { return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET) }

// openTUN makes a network device. Each read gives one packet that was routed to it, and each write delivers one.
func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// Go's poller can watch the descriptor only once it has its device.
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
