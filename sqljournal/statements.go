package sqljournal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go"
)

// formatTime gives a fixed width, so that SQLite can compare times as text.
func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// resultOf runs a statement that has a result.
func resultOf[T any](ctx context.Context, s store, statement func(context.Context, *sql.Conn) (T, error)) (T, error) {
	var result atomic.Pointer[T] // an attempt that was given up may still finish
	err := s.run(ctx, func(ctx context.Context, conn *sql.Conn) error {
		value, err := statement(ctx, conn)
		if err == nil {
			result.Store(&value)
		}
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return *result.Load(), nil
}

// queryValue expands and runs a query for one value.
func queryValue[T any](ctx context.Context, s store, query string, args ...any) (T, error) {
	return resultOf(ctx, s, func(ctx context.Context, conn *sql.Conn) (value T, err error) {
		err = conn.QueryRowContext(ctx, s.expand(query), args...).Scan(&value)
		return value, err
	})
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// queryEntries runs a query that selects {entry}.
func queryEntries(ctx context.Context, conn *sql.Conn, query string, args ...any) ([]fileverity.JournalEntry, error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return scanEntries(rows)
}

func scanEntries(rows *sql.Rows) (entries []fileverity.JournalEntry, err error) {
	defer rows.Close()
	for rows.Next() {
		var e fileverity.JournalEntry
		var firstUsed string
		if err := rows.Scan(&e.ID, &e.Revision, &e.Name, &e.State, &firstUsed, (*[]byte)(&e.Record), &e.Answer); err != nil {
			return nil, err
		}
		if e.FirstUsed, err = time.Parse(time.RFC3339, firstUsed); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, errors.Join(rows.Err(), rows.Close())
}

// whyNoConnection names what keeps db from giving out a connection.
func whyNoConnection(db *sql.DB) error {
	if stats := db.Stats(); stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections {
		return fmt.Errorf("the pool is exhausted, with all %d connections in use: raise SetMaxOpenConns, or give the journal a *sql.DB of its own", stats.InUse)
	}
	return errors.New("no connection came: the database does not answer, or a pool beneath the *sql.DB is exhausted (pgxpool's pool_max_conns)")
}
