// Package link joins two new network namespaces by a line with delay, limited bandwidth and loss.
// The line carries IP packets between two TUN devices, so both ends run the kernel's own TCP.
//
// It needs Linux, root and iproute2. The namespaces have no names and no way to any other network. The kernel
// removes each one when its last process and descriptor are gone, so even a program that is killed leaves none behind.
package link

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// The addresses of the two ends, from a range that is reserved for examples.
const (
	ClientHost = "192.0.2.1"
	ServerHost = "192.0.2.2"
)

const (
	deviceName = "line"
	packetSize = 1500
)

// Shape describes a link. Each direction has this bandwidth, queue and loss to itself.
type Shape struct {
	RoundTrip     time.Duration
	BitsPerSecond int
	// Queue is the longest that a packet waits for its turn. One that would wait longer is dropped.
	Queue time.Duration
	// Loss is the share of packets that are dropped at random.
	Loss float64
	// Congestion names TCP's congestion control. It defaults to cubic, whatever the machine uses.
	Congestion string
}

// Two common links, both with a round trip of 100 ms. Narrow lines tend to have long queues.
var (
	Broadband = Shape{RoundTrip: 100 * time.Millisecond, BitsPerSecond: 100_000_000, Queue: 100 * time.Millisecond}
	Narrow    = Shape{RoundTrip: 100 * time.Millisecond, BitsPerSecond: 500_000, Queue: time.Second}
)

// Link is two namespaces and the line between them.
type Link struct{ Client, Server End }

// End is a namespace with a loopback interface and one end of the line.
type End struct{ namespace, device *os.File }

// Available reports whether this process can make a link.
func Available() bool { return runtime.GOOS == "linux" && os.Geteuid() == 0 }

// Start makes a link. The seed picks the packets that are lost.
func Start(shape Shape, seed uint64) (*Link, error) {
	l := &Link{}
	err := errors.Join(l.Client.open(ClientHost, ServerHost, shape), l.Server.open(ServerHost, ClientHost, shape))
	if err != nil {
		l.Stop()
		return nil, err
	}
	go carry(l.Client.device, l.Server.device, shape, 2*seed)
	go carry(l.Server.device, l.Client.device, shape, 2*seed+1)
	return l, nil
}

// Stop cuts the line and lets go of the namespaces.
func (l *Link) Stop() {
	for _, end := range []End{l.Client, l.Server} {
		_ = end.device.Close()
		_ = end.namespace.Close()
	}
}

func (e *End) open(host, peer string, shape Shape) (err error) {
	if e.namespace, err = newNamespace(); err != nil {
		return fmt.Errorf("making a network namespace: %w", err)
	}
	return e.Do(func() error {
		if e.device, err = openTUN(deviceName); err != nil {
			return fmt.Errorf("making a TUN device: %w", err)
		}
		// The device's own queue is long, so that only the line drops packets.
		return runIP(
			"link set lo up",
			fmt.Sprintf("link set %s up mtu %d txqueuelen 10000", deviceName, packetSize),
			fmt.Sprintf("address add %s/32 dev %s", host, deviceName),
			fmt.Sprintf("route add %s dev %s congctl %s", peer, deviceName, cmp.Or(shape.Congestion, "cubic")),
		)
	})
}

func runIP(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("iproute2: %w: %s", err, out)
	}
	return nil
}
