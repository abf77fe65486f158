//go:build unix

package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

// newDatabase migrates a schema of its own, at DATABASE_URL or on a throwaway server, and points the environment at it.
func newDatabase(t *testing.T) *pgxpool.Pool {
	if os.Getenv("DATABASE_URL") == "" {
		t.Setenv("DATABASE_URL", startPostgres(t))
	}
	name := "test_" + strings.ToLower(rand.Text())
	t.Setenv("PGOPTIONS", "-c search_path="+name)
	db, err := pgxpool.New(t.Context(), os.Getenv("DATABASE_URL"))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	execute(t, db, "CREATE SCHEMA "+name)
	t.Cleanup(func() { execute(t, db, "DROP SCHEMA "+name+" CASCADE") })
	require.NoError(t, migrate(t.Context(), db))
	return db
}

func startPostgres(t *testing.T) (url string) {
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); err != nil && len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	require.NoError(t, err, "install PostgreSQL, or set DATABASE_URL")

	dir, err := os.MkdirTemp("", "postgres") //nolint:usetesting // the server's user cannot enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	attributes := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		require.NoError(t, os.Chown(dir, uid, gid))
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	command := func(name string, args ...string) {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), name), append([]string{"-D", "data"}, args...)...)
		cmd.Dir, cmd.SysProcAttr = dir, attributes
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}

	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	port := free.Addr().(*net.TCPAddr).Port
	require.NoError(t, free.Close())
	command("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	command("pg_ctl", "start", "--wait", "--log=log", "-o", fmt.Sprintf("-F -h 127.0.0.1 -p %d -k ''", port))
	t.Cleanup(func() { command("pg_ctl", "stop", "--mode=immediate") })
	return fmt.Sprintf("postgres://test@127.0.0.1:%d/postgres", port)
}
