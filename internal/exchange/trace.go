package exchange

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync"
	"time"
)

// maxSends bounds net/http's own resends of a request with no body. On HTTP/2 it has no limit and no wait.
const maxSends = 3

// events is what net/http told of a request's way out. A transport of another kind may tell nothing.
type events struct {
	connecting  bool // net/http has asked for a connection, and has not got it yet
	connections int
	reused      bool          // one of the connections came from the pool
	idleTime    time.Duration // how long the last one had been idle
	// Middleware can make round trips of its own under the same trace. Those get an answer, so only a send that
	// got none counts as lost.
	sends, answers int
}

func (e *events) unanswered() int { return e.sends - e.answers }

// resends counts the lost sends but for the attempt's own, which is the last.
func (e *events) resends(answered bool) int {
	if answered {
		return max(e.unanswered(), 0)
	}
	return max(e.unanswered()-1, 0)
}

// trace collects the events of one attempt. Its hooks run on several goroutines.
type trace struct {
	hooks    httptrace.ClientTrace
	watchdog *watchdog

	mu sync.Mutex
	events
	conn     net.Conn // the latest connection
	ignoring bool     // nothing that is written to the latest connection can reach a server
	stopped  bool
}

func (t *trace) attach(ctx context.Context, dog *watchdog) context.Context {
	t.watchdog = dog
	t.hooks.GetConn = t.getConn
	t.hooks.GotConn = t.gotConn
	t.hooks.WroteHeaders = t.wroteHeaders
	t.hooks.GotFirstResponseByte = t.gotAnswer
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

func (t *trace) getConn(string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connecting = true
	if t.connections-t.answers >= maxSends {
		t.watchdog.cancel(ErrConnectionLost)
	}
}

func (t *trace) gotConn(info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connecting = false
	t.ignoring = true
	switch {
	case info.Conn == nil, info.Conn.RemoteAddr() == nil:
		// httputil.DumpRequestOut plays a round trip on a connection that leads nowhere.
	case t.stopped && t.connections == 0:
		// The attempt was reported as unsent, but middleware has kept it going.
		_ = info.Conn.Close()
	default:
		t.ignoring = false
		t.conn = info.Conn
		t.connections++
		t.reused = t.reused || info.Reused
		t.idleTime = info.IdleTime
		t.watchdog.progress()
	}
}

func (t *trace) wroteHeaders() { t.count(&t.sends) }
func (t *trace) gotAnswer()    { t.count(&t.answers) }

func (t *trace) count(n *int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ignoring {
		*n++
	}
}

// hasLostSend reports whether a request has gone out and got no answer.
func (t *trace) hasLostSend() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unanswered() > 0
}

func (t *trace) isConnecting() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.connecting && !t.stopped
}

func (t *trace) lastConn() net.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.conn
}

// stop returns the events of the attempt.
func (t *trace) stop() events {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	return t.events
}
