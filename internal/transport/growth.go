package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

const (
	// freeConnections are opened as soon as calls ask for them. A stock proxy takes that many.
	freeConnections = 512

	// growthWait is how long the first call in line waits for a connection to come free, before it opens a further one.
	growthWait = time.Millisecond
)

var errNotNeeded = errors.New("the call no longer needs a new connection")

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// growth lets a large pool grow only while its connections are slow to come free. 10,000 quick calls at once so share
// a pool that a proxy can take, while calls that last for seconds get up to 1,000 more connections a second.
type growth struct {
	next dialFunc
	// connections counts those that are open, and those that are asked for.
	connections atomic.Int32
	line        chan struct{} // a lock that is given in order of arrival
}

func limitGrowth(next dialFunc) dialFunc {
	g := &growth{next: next, line: make(chan struct{}, 1)}
	return g.dial
}

// dial runs beside the call that asked for it. net/http gives that call any connection that comes free meanwhile.
func (g *growth) dial(ctx context.Context, network, address string) (net.Conn, error) {
	uncount := sync.OnceFunc(func() { g.connections.Add(-1) })
	if g.connections.Add(1) > freeConnections && !g.waitInLine(ctx) {
		uncount()
		return nil, errNotNeeded
	}
	conn, err := g.next(ctx, network, address)
	if err != nil {
		uncount()
		return nil, err
	}
	return &countedConn{Conn: conn, uncount: uncount}, nil
}

// waitInLine reports whether the call still needs a connection after its turn.
func (g *growth) waitInLine(ctx context.Context) bool {
	g.line <- struct{}{}
	defer func() { <-g.line }()
	if !exchange.NeedsConnection(ctx) {
		return false
	}
	time.Sleep(growthWait)
	return exchange.NeedsConnection(ctx)
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (c *countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}
