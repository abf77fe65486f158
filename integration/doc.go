// Package integration holds only tests: the client on real PostgreSQL, PgBouncer, SQLite, nginx and HAProxy, and against
// Node 26's form parser. They start their own servers on loopback, and fail if a program is missing. .ci/run installs them.
package integration
