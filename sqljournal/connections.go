package sqljournal

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/fileverity/fileverity-go/internal/detach"
)

const (
	// defaultIdle is how many connections database/sql keeps open by default. The journal keeps further ones itself,
	// for spareFor after their last use. After maxHold it gives them back, so that the pool's own lifetimes apply.
	defaultIdle = 2
	spareFor    = time.Second
	maxHold     = time.Minute

	maxConnectWait = 8 * time.Second
)

// connections takes connections to PostgreSQL from the user's pool, and gets rid of those that a failover has left behind.
type connections struct {
	db *sql.DB
	pace

	mu              sync.Mutex
	spare           []*connection
	connectTimeouts int // in a row

	dropping      sync.Mutex
	droppedIdleAt time.Time
}

type connection struct {
	*sql.Conn
	takenAt time.Time
	expiry  *time.Timer // while it is spare
}

func (c *connections) whyNoConnection() error { return whyNoConnection(c.db) }

func (c *connections) run(ctx context.Context, statement statementFunc) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	start := time.Now()
	for failures := 0; ; failures++ {
		conn, err := c.connect(ctx)
		retryFor := retryConnectFor(err)
		if err == nil {
			err = c.attempt(ctx, conn, c.patience(failures), detached(statement))
			retryFor = retryStatementFor(err)
		}
		if err == nil || time.Since(start) >= retryFor {
			return err
		}
		select {
		case <-time.After(pauseAfter(failures)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// detached has a statement return when its context ends, even if the driver does not.
func detached(statement statementFunc) statementFunc {
	return func(ctx context.Context, conn *sql.Conn) error {
		_, err := detach.Run(ctx, func() (struct{}, error) { return struct{}{}, statement(ctx, conn) }, func(struct{}) {})
		return err
	}
}

// connect returns a connection, which must be passed to attempt or to release.
func (c *connections) connect(ctx context.Context) (*connection, error) {
	c.mu.Lock()
	timeouts := c.connectTimeouts
	conn := c.takeSpare()
	c.mu.Unlock()
	if conn != nil {
		return conn, nil
	}

	start := time.Now()
	conn, err := c.fromPool(ctx, min(c.patience(timeouts), maxConnectWait))
	if err != nil && ctx.Err() != nil {
		return nil, err
	}
	timedOut := errors.Is(err, errNoConnection)
	if timedOut {
		c.dropIdle(start) // pgx pings an idle connection before it gives it out, so a silent one hangs here
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		c.connectTimeouts = 0
	case timedOut:
		c.connectTimeouts++
	default:
		c.refused()
	}
	return conn, err
}

func (c *connections) fromPool(ctx context.Context, limit time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// lib/pq ignores the context during its handshake.
	conn, err := detach.Run(ctx, func() (*sql.Conn, error) { return c.db.Conn(ctx) }, func(late *sql.Conn) { _ = late.Close() })
	switch {
	case err == nil:
		return &connection{Conn: conn, takenAt: time.Now()}, nil
	case expired(ctx):
		return nil, fmt.Errorf("%w: %w", errNoConnection, c.whyNoConnection())
	}
	return nil, err
}

// expired does not rely on ctx.Err alone, since a socket's deadline can pass just before the context's timer fires.
func expired(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return ctx.Err() != nil || !time.Now().Before(deadline)
}

// attempt runs a statement once, for up to limit, and then releases or discards conn.
func (c *connections) attempt(ctx context.Context, conn *connection, limit time.Duration, statement statementFunc) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stopWatching := context.AfterFunc(limited, interrupterOf(conn.Conn))
	err := statement(limited, conn.Conn)
	interrupted := !stopWatching()
	switch {
	case interrupted || expired(limited): // even a success is in doubt now, since a cancelled commit does not wait for a standby
		err = errNoAnswer
		go discard(conn.Conn)
	case connectionLost(err):
		go endSession(conn.Conn)
	default:
		c.release(conn)
		return withAdvice(err)
	}
	if ctx.Err() == nil {
		c.dropIdle(conn.takenAt)
	}
	return withAdvice(err)
}

// release keeps conn as a spare, since a pool with no settings would close it and the next statement would have to connect.
// It does so only while the pool has idle ones, so it never holds what the application is waiting for.
func (c *connections) release(conn *connection) {
	if c.db.Stats().Idle < defaultIdle || time.Since(conn.takenAt) > maxHold {
		_ = conn.Close()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spare = append(c.spare, conn)
	conn.expiry = time.AfterFunc(spareFor, func() {
		c.mu.Lock()
		c.spare = slices.DeleteFunc(c.spare, func(other *connection) bool { return other == conn })
		c.mu.Unlock()
		_ = conn.Close()
	})
}

// takeSpare returns the one that was used last, so that the others can expire, or nil. The caller holds the lock.
func (c *connections) takeSpare() *connection {
	for len(c.spare) > 0 {
		last := len(c.spare) - 1
		conn := c.spare[last]
		c.spare = c.spare[:last]
		if conn.expiry.Stop() {
			return conn
		}
	}
	return nil
}

// dropIdle closes the idle connections after one was lost. They lead to the same server, and finding out
// one at a time would take minutes. It does nothing if it has run since the lost one was taken.
func (c *connections) dropIdle(takenAt time.Time) {
	c.dropping.Lock()
	defer c.dropping.Unlock()
	if c.droppedIdleAt.After(takenAt) {
		return
	}
	c.droppedIdleAt = time.Now()

	c.mu.Lock()
	for conn := c.takeSpare(); conn != nil; conn = c.takeSpare() {
		go discard(conn.Conn)
	}
	c.mu.Unlock()

	var wg sync.WaitGroup
	for range c.db.Stats().Idle {
		wg.Go(func() {
			if conn, err := c.fromPool(context.Background(), 100*time.Millisecond); err == nil {
				go discard(conn.Conn)
			}
		})
	}
	wg.Wait()
}

// discard has database/sql close conn, and not use it again.
func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// endSession leaves a transaction open, so that pgxpool and PgBouncer close the session too, and do not hand it out again.
func endSession(conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), minPatience)
	defer cancel()
	_, _ = conn.ExecContext(ctx, "BEGIN")
	discard(conn)
}

// interrupterOf returns a function that ends a statement on a silent socket. pgx does so when the context ends.
// lib/pq would keep its place in the pool until TCP gives up, but its Close may be called during a statement.
func interrupterOf(conn *sql.Conn) (interrupt func()) {
	interrupt = func() {}
	_ = conn.Raw(func(raw any) error {
		if pq, ok := raw.(driver.Conn); ok && reflect.TypeOf(raw).String() == "*pq.conn" {
			interrupt = func() { _ = pq.Close() }
		}
		return nil
	})
	return interrupt
}
