package sqljournal

import (
	"cmp"
	"context"
	"database/sql"
	"time"
)

// The two probes differ in their number of parameters, so that the server refuses to run one in place of the other.
const (
	backendProbe = "SELECT pg_backend_pid() + $1::int"
	otherProbe   = "SELECT $1::int + $2::int"

	probeFor = 250 * time.Millisecond
)

// checkPooler fails if a pooler in transaction mode loses the driver's prepared statements.
// That shows only once two connections compete, so it would otherwise first show under load.
func checkPooler(ctx context.Context, c *connections) error {
	if c.db.Stats().MaxOpenConnections == 1 {
		return nil
	}
	return c.run(ctx, func(ctx context.Context, first *sql.Conn) error {
		second, err := c.fromPool(ctx, time.Second)
		if err != nil {
			return nil // the journal can work on one connection
		}
		defer second.Close()
		shared, err := shareSessions(ctx, first, second.Conn)
		if shared && err == nil {
			err = compete(ctx, first, second.Conn)
		}
		if losesStatements(err) {
			return refusal{withAdvice(err)}
		}
		return err
	})
}

// shareSessions reports whether the connections are seen to share or to change their session on the server.
func shareSessions(ctx context.Context, first, second *sql.Conn) (bool, error) {
	var backends [3]int
	for i, conn := range []*sql.Conn{first, second, first} {
		if err := conn.QueryRowContext(ctx, backendProbe, 0).Scan(&backends[i]); err != nil {
			return false, err
		}
	}
	return backends[0] == backends[1] || backends[0] != backends[2], nil
}

// compete keeps both connections busy at once.
func compete(ctx context.Context, first, second *sql.Conn) error {
	errs := make(chan error, 2)
	repeat := func(conn *sql.Conn, query string, args ...any) {
		var err error
		for start := time.Now(); err == nil && time.Since(start) < probeFor; {
			err = conn.QueryRowContext(ctx, query, args...).Scan(new(int))
		}
		errs <- err
	}
	go repeat(first, backendProbe, 0)
	go repeat(second, otherProbe, 0, 0)
	return cmp.Or(<-errs, <-errs)
}
