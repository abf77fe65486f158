// Package link puts distance, or a narrow pipe, between a client and a server on loopback.
package link

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Link passes TCP connections on to a server.
type Link struct {
	Address string
	stop    func()
}

// Stop closes the link.
func (l *Link) Stop() { l.stop() }

// Distant delays every byte by half of roundTrip in each direction, through toxiproxy.
func Distant(server string, roundTrip time.Duration) (*Link, error) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(api, "link", "127.0.0.1:0", server)
	for _, direction := range []string{"upstream", "downstream"} {
		toxic := fmt.Sprintf(`{"type":"latency","stream":%q,"attributes":{"latency":%d}}`, direction, roundTrip.Milliseconds()/2)
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
			return nil, err
		}
	}
	if err := proxy.Start(); err != nil {
		return nil, err
	}
	return &Link{Address: proxy.Listen, stop: proxy.Stop}, nil
}

// Narrow carries bitsPerSecond towards the server, shared by all connections.
// toxiproxy's own limit is for each connection, which would flatter a client that opens many.
func Narrow(server string, bitsPerSecond int) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	shared := &pipe{bytesPerSecond: bitsPerSecond / 8}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go shared.carry(near, server)
		}
	}()
	return &Link{Address: listener.Addr().String(), stop: func() { _ = listener.Close() }}, nil
}

type pipe struct {
	bytesPerSecond int

	mu     sync.Mutex
	freeAt time.Time
}

func (p *pipe) carry(near net.Conn, server string) {
	defer near.Close()
	far, err := net.Dial("tcp", server)
	if err != nil {
		return
	}
	defer far.Close()
	go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
	for chunk := make([]byte, p.bytesPerSecond/50); err == nil; {
		var n int
		if n, err = near.Read(chunk); n > 0 {
			time.Sleep(p.reserve(n))
			_, err = far.Write(chunk[:n])
		}
	}
}

// reserve books the pipe for n bytes, and returns the time until they are through.
func (p *pipe) reserve(n int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := time.Now().Add(-2 * time.Millisecond); p.freeAt.Before(idle) { // a timer that was late is no idle time
		p.freeAt = idle
	}
	p.freeAt = p.freeAt.Add(time.Duration(n) * time.Second / time.Duration(p.bytesPerSecond))
	return time.Until(p.freeAt)
}
