package rig

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Relay passes TCP connections on to a database, as a network would that has distance, stalls and failovers.
type Relay struct {
	Address string

	listener  net.Listener
	server    string
	roundTrip time.Duration
	sends     atomic.Int64
	// untilSilence counts the server's bytes down. It is armed while above 0.
	untilSilence atomic.Int64

	mu           sync.Mutex
	stalledUntil time.Time
	open         map[*relayed]bool
	opened, peak int
}

type relayed struct {
	client, server net.Conn
	silent         atomic.Bool
}

// StartRelay adds roundTrip to each new connection, and to each exchange with the server at that address.
func StartRelay(server string, roundTrip time.Duration) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Address: listener.Addr().String(), listener: listener, roundTrip: roundTrip, server: server, open: map[*relayed]bool{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(client)
		}
	}()
	return r, nil
}

// Stall holds back what clients send for d. It then arrives, even if its sender has hung up.
func (r *Relay) Stall(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalledUntil = time.Now().Add(d)
}

// Silence has the open connections swallow all that they are sent, as when a server loses power. New ones work.
func (r *Relay) Silence() {
	r.forEach(func(c *relayed) {
		c.silent.Store(true)
		_ = c.server.Close()
	})
}

// SilenceAfter calls Silence once the server has sent about so many more bytes, which may be in the middle of a result.
func (r *Relay) SilenceAfter(bytes int64) { r.untilSilence.Store(bytes) }

// Connections returns how many were ever opened, and the most that were open at once.
func (r *Relay) Connections() (opened, peak int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.opened, r.peak
}

// Sends counts the times that a client has sent something. With small messages, each is a round trip.
func (r *Relay) Sends() int { return int(r.sends.Load()) }

// Stop closes the relay and its connections.
func (r *Relay) Stop() {
	_ = r.listener.Close()
	r.forEach(func(c *relayed) { _, _ = c.client.Close(), c.server.Close() })
}

func (r *Relay) forEach(do func(*relayed)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.open {
		do(c)
	}
}

func (r *Relay) carry(client net.Conn) {
	defer client.Close()
	c, err := r.connect(client)
	if err != nil {
		return
	}
	defer c.server.Close()
	go r.carryAnswers(c)

	// The whole delay is on the way out, since each sleep may overshoot.
	for chunk := range r.receive(c) {
		r.mu.Lock()
		stall := time.Until(r.stalledUntil)
		r.mu.Unlock()
		time.Sleep(max(stall, time.Until(chunk.due)))
		_, _ = c.server.Write(chunk.data) // carryAnswers notices a server that is gone
	}
}

func (r *Relay) connect(client net.Conn) (*relayed, error) {
	time.Sleep(r.roundTrip)
	r.mu.Lock()
	defer r.mu.Unlock()
	server, err := net.Dial("tcp", r.server)
	if err != nil {
		return nil, err
	}
	c := &relayed{client: client, server: server}
	r.open[c] = true
	r.opened++
	r.peak = max(r.peak, len(r.open))
	return c, nil
}

type delayed struct {
	data []byte
	due  time.Time
}

// receive gives what the client sends, until it hangs up.
func (r *Relay) receive(c *relayed) <-chan delayed {
	chunks := make(chan delayed, 256)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 64<<10)
		for {
			n, err := c.client.Read(buffer)
			if err != nil {
				break
			}
			r.sends.Add(1)
			chunks <- delayed{bytes.Clone(buffer[:n]), time.Now().Add(r.roundTrip)}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, c)
	}()
	return chunks
}

func (r *Relay) carryAnswers(c *relayed) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := c.server.Read(buffer)
		if c.silent.Load() {
			return
		}
		if err != nil {
			_ = c.client.Close()
			return
		}
		_, _ = c.client.Write(buffer[:n])
		if left := r.untilSilence.Add(-int64(n)); left <= 0 && left+int64(n) > 0 {
			r.Silence()
		}
	}
}
