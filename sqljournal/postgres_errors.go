package sqljournal

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// PostgreSQL's error codes, and classes of them.
const (
	classConnection     = "08"
	protocolViolation   = "08P01" // also PgBouncer's code for its own refusals
	readOnlyTransaction = "25006"
	noSuchStatement     = "26000"
	classRollback       = "40" // a serialization failure or a deadlock
	statementExists     = "42P05"
	tooManyConnections  = "53300"
	lockTimeout         = "55P03"
	statementTimeout    = "57014"
	classServerWentAway = "57P"
)

// retryLostFor is long enough to use up a pool's bad connections, one after another.
const retryLostFor = 2 * time.Second

const (
	adviceOnReadOnly = "the session is read-only, as on a standby or under default_transaction_read_only: " +
		"connect to the primary, or list all hosts with target_session_attrs=read-write"
	adviceOnPooler = "a pooler such as PgBouncer in transaction mode loses the driver's prepared statements: " +
		"add default_query_exec_mode=exec to the URL for pgx, or binary_parameters=yes for lib/pq"
)

var (
	errNoAnswer     = errors.New("the database has not answered")
	errNoConnection = errors.New("waiting for a connection")
)

// refusal is the journal's own objection to a database, on a connection that works.
type refusal struct{ error }

// sqlState is empty for an error that did not come from the server.
func sqlState(err error) string {
	var fromServer interface{ SQLState() string }
	if errors.As(err, &fromServer) {
		return fromServer.SQLState()
	}
	return ""
}

func hasState(err error, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(sqlState(err), prefix) {
			return true
		}
	}
	return false
}

// connectionLost reports whether a statement's error leaves its connection of no use: silent, broken or read-only.
func connectionLost(err error) bool {
	if err == nil || errors.As(err, new(refusal)) {
		return false
	}
	return sqlState(err) == "" || hasState(err, classConnection, classServerWentAway, readOnlyTransaction)
}

// retryStatementFor is how long a statement that fails with err is worth repeating.
func retryStatementFor(err error) time.Duration {
	switch {
	case errors.Is(err, errNoAnswer) || hasState(err, classRollback):
		return giveUpAfter
	case connectionLost(err):
		return retryLostFor
	}
	return 0
}

// retrySwapFor also outlasts the server's own timeouts and broken connections, since a swap that fails may leave a doubt.
func retrySwapFor(err error) time.Duration {
	broken := connectionLost(err) && !hasState(err, readOnlyTransaction)
	if broken || hasState(err, lockTimeout, statementTimeout) {
		return giveUpAfter
	}
	return retryStatementFor(err)
}

// retryConnectFor waits for a pool or a server that is full. A server that is down is reported at once.
func retryConnectFor(err error) time.Duration {
	if errors.Is(err, errNoConnection) || hasState(err, tooManyConnections, protocolViolation) {
		return giveUpAfter
	}
	return 0
}

// losesStatements reports whether a prepared statement was missing, there already, or replaced by another.
func losesStatements(err error) bool {
	return hasState(err, noSuchStatement, statementExists) || hasState(err, protocolViolation) && strings.Contains(err.Error(), "bind message")
}

// withAdvice names the setting behind a statement's error.
func withAdvice(err error) error {
	switch {
	case hasState(err, readOnlyTransaction):
		return fmt.Errorf("%w: %s", err, adviceOnReadOnly)
	case losesStatements(err):
		return fmt.Errorf("%w: %s", err, adviceOnPooler)
	}
	return err
}
