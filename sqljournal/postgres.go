package sqljournal

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
)

//go:embed postgres.sql
var postgresSchema string

// Postgres returns the first journal on db's search_path, and keeps to that one. If there is none, it creates the tables
// in the current schema. Any number of processes may do so at once.
// Gets and swaps use a quarter of the connections that the server allows, and 32 at most. A stall may double that.
func Postgres(ctx context.Context, db *sql.DB) (*Journal, error) {
	if db == nil {
		return nil, errNilDB
	}
	p := &postgres{connections: &connections{db: db}}
	if err := checkPooler(ctx, p.connections); err != nil {
		return nil, fmt.Errorf("sqljournal: opening the database: %w", err)
	}
	at, err := resultOf(ctx, p, locate)
	if err != nil {
		return nil, fmt.Errorf("sqljournal: opening the database: %w", err)
	}
	p.useSchema(at.schema)
	p.limitLanes(at.maxConnections)
	return open(ctx, p, at.tablesExist, func() error {
		// Statements sent together are one transaction. Without the lock, two that create a table at once collide.
		const begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('fileverity_journal'));"
		_, err := p.change(ctx, begin+"SET LOCAL search_path = "+at.schema+";"+postgresSchema)
		return err
	})
}

type postgres struct {
	*connections
	dialect                      *strings.Replacer
	swapStatement, readStatement string
	bytesUnderWay                atomic.Int64 // of the answers that all lanes are sending or receiving
}

func (p *postgres) useSchema(schema string) {
	// The time is read as text of a fixed form, since a driver may not parse the session's DateStyle.
	const entry = `id, revision, name, state, to_char(first_used AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), record, answer`
	p.dialect = strings.NewReplacer("{journal}", schema+".fileverity_journal", "{format}", schema+".fileverity_journal_format", "{entry}", entry)
	p.swapStatement = p.expand(swapStatement)
	p.readStatement = p.expand(readStatement)
}

func (p *postgres) expand(query string) string { return p.dialect.Replace(query) }

func (p *postgres) change(ctx context.Context, statement string, args ...any) (int64, error) {
	return resultOf(ctx, p, func(ctx context.Context, conn *sql.Conn) (int64, error) {
		return rowsAffected(conn.ExecContext(ctx, statement, args...))
	})
}

// location is where the journal is, or is to be created.
type location struct {
	schema         string // quoted
	tablesExist    bool
	maxConnections int
}

// locateStatement reads the search_path itself, since PostgreSQL passes over a schema that the user may not use.
// A journal in such a schema must give an error, and not count as absent.
const locateStatement = `
WITH journals AS (
    SELECT relnamespace AS schema, place
    FROM regexp_matches(current_setting('search_path'), '(?:"[^"]*")+|[^",[:space:]]+', 'g') WITH ORDINALITY AS path (item, place), pg_class
    WHERE relname = 'fileverity_journal'
        AND relnamespace = to_regnamespace(CASE
            WHEN item[1] IN ('$user', '"$user"') THEN quote_ident(current_user)
            WHEN item[1] LIKE '"%' THEN item[1]
            ELSE quote_ident(lower(item[1] COLLATE "C"))
        END)
),
journal AS (SELECT schema FROM journals ORDER BY has_schema_privilege(schema, 'USAGE') DESC, place LIMIT 1)
SELECT coalesce((SELECT schema::regnamespace::text FROM journal), quote_ident(current_schema()), ''),
    EXISTS (SELECT FROM journal, pg_class WHERE relnamespace = schema AND relname = 'fileverity_journal_format'),
    least(current_setting('max_connections')::int,
        (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
        (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())),
    current_setting('transaction_read_only')::boolean`

func locate(ctx context.Context, conn *sql.Conn) (location, error) {
	var at location
	var readOnly bool
	err := conn.QueryRowContext(ctx, locateStatement).Scan(&at.schema, &at.tablesExist, &at.maxConnections, &readOnly)
	switch {
	case err != nil:
		return at, err
	case readOnly:
		return at, refusal{errors.New(adviceOnReadOnly)}
	case at.schema == "":
		return at, refusal{errors.New("search_path names no schema that exists and that this user may use")}
	}
	return at, nil
}
