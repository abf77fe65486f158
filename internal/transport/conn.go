package transport

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	// answerGrace is the longest that a write's error is held back. net/http usually closes the connection much sooner.
	answerGrace = 250 * time.Millisecond

	// bodyWrite is the smallest write whose error is held back. A smaller one may be TLS's closing alert,
	// and holding that back would delay Close.
	bodyWrite = 100
)

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, Control: limitUnsent}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &answerFirstConn{Conn: conn, closed: make(chan struct{})}, nil
}

// answerFirstConn holds back a write error for a moment. When a server refuses a body halfway and hangs up,
// net/http races that error against the answer that is waiting to be read, and the error nearly always wins.
type answerFirstConn struct {
	net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func (c *answerFirstConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && len(p) >= bodyWrite {
		select {
		case <-c.closed:
		case <-time.After(answerGrace):
		}
	}
	return n, err
}

func (c *answerFirstConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
