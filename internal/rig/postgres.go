//go:build unix

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// Postgres is a throwaway PostgreSQL server with default settings.
type Postgres struct {
	// URL is that of an empty database, for the superuser "test".
	URL string
	// Address is the host and port in URL.
	Address string

	programs, dir string
	owner         *syscall.Credential
}

// StartPostgres makes a new cluster and starts it.
func StartPostgres() (*Postgres, error) {
	return startPostgres("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
}

// StartStandby starts a read-only copy that follows the server.
func (p *Postgres) StartStandby() (*Postgres, error) {
	return startPostgres("pg_basebackup", "--dbname="+p.URL, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}

// PostgresURL is the URL of a server's empty database, by way of that address.
func PostgresURL(address string) string {
	return fmt.Sprintf("postgres://test@%s/postgres?sslmode=disable", address)
}

// startPostgres starts a server on the data folder that program makes.
func startPostgres(program string, args ...string) (*Postgres, error) {
	initdb, findErr := find("initdb", "/usr/lib/postgresql/*/bin")
	address, addressErr := FreeAddress()
	if err := errors.Join(findErr, addressErr); err != nil {
		return nil, err
	}
	initdb, err := filepath.EvalSymlinks(initdb) // the other programs are beside the real one
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{URL: PostgresURL(address.String()), Address: address.String(), programs: filepath.Dir(initdb), dir: dir}
	p.owner, err = ownerOf(dir)
	if err == nil {
		err = p.run(program, args...)
	}
	if err == nil {
		err = p.run("pg_ctl", "start", "--wait", "--log=log", "-o", fmt.Sprintf("-h 127.0.0.1 -p %d -k ''", address.Port))
	}
	if err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

// Crash stops the server with no shutdown and starts it again, so it must recover from its log.
func (p *Postgres) Crash() error {
	return p.run("pg_ctl", "restart", "--mode=immediate", "--wait", "--log=log")
}

// Stop ends the server and deletes its data.
func (p *Postgres) Stop() {
	_ = p.run("pg_ctl", "stop", "--mode=immediate")
	_ = os.RemoveAll(p.dir)
}

// ownerOf gives dir to nobody if this process is root's, since PostgreSQL and PgBouncer refuse to run as root.
func ownerOf(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}

func (p *Postgres) run(program string, args ...string) error {
	cmd := exec.Command(filepath.Join(p.programs, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
