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
	// connecting counts the connections that were asked for and have not come. Middleware may ask for several at once.
	connecting  int32
	connections int32
	reused      bool          // one of the connections came from the pool
	wroteWhole  bool          // net/http wrote a request to its end; known only if the body is watched
	idleTime    time.Duration // how long the last one had been idle
	conn        net.Conn      // the latest connection
	// Middleware can make round trips of its own under the same trace. Those get an answer, so only a send that
	// got none counts as lost.
	sends, answers int32
}

func (e *events) unanswered() int { return int(e.sends - e.answers) }

// resends counts the lost sends that came before the attempt's last one.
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
	ignoring bool // nothing that is written to the latest connection can reach a server
	stopped  bool
	hasBody  bool
	// late has the connections that came only after the attempt had been reported as unsent.
	late []net.Conn
}

func (t *trace) attach(ctx context.Context, dog *watchdog, body bodyKind) context.Context {
	t.watchdog = dog
	t.hasBody = body != noBody
	if body == watched {
		t.hooks.WroteRequest = t.wroteRequest
	}
	t.hooks.GetConn = t.getConn
	t.hooks.GotConn = t.gotConn
	t.hooks.WroteHeaders = t.wroteHeaders
	t.hooks.GotFirstResponseByte = t.gotAnswer
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

func (t *trace) getConn(string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connecting++
	if t.connections-t.answers >= maxSends {
		t.watchdog.cancel(ErrConnectionLost)
	}
}

func (t *trace) gotConn(info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connecting = max(t.connecting-1, 0)
	t.ignoring = true
	switch {
	case info.Conn == nil, info.Conn.RemoteAddr() == nil:
		// httputil.DumpRequestOut plays a round trip on a connection that leads nowhere.
	case t.stopped && t.connections == 0:
		t.late = append(t.late, info.Conn)
		if !t.hasBody { // its headers are the whole request
			t.closeLate()
		}
	default:
		t.ignoring = false
		t.conn = info.Conn
		t.connections++
		t.reused = t.reused || info.Reused
		t.idleTime = info.IdleTime
		t.watchdog.progress()
	}
}

func (t *trace) wroteHeaders() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ignoring {
		t.sends++
	}
	t.closeLate()
}

// closeLate stops a request that middleware has kept going after it was reported as unsent. On HTTP/2 that breaks
// other calls too, so it is left until the headers are written. A request whose context has ended writes none there.
func (t *trace) closeLate() {
	for _, conn := range t.late {
		_ = conn.Close()
	}
}

func (t *trace) wroteRequest(info httptrace.WroteRequestInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ignoring && info.Err == nil {
		t.wroteWhole = true
	}
}

func (t *trace) gotAnswer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ignoring {
		t.answers++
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
	return t.connecting > 0 && !t.stopped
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
