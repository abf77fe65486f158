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

	programs, dir string
	owner         *syscall.Credential
}

// StartPostgres makes a new cluster and starts it.
func StartPostgres() (*Postgres, error) {
	initdb, findErr := find("initdb", "/usr/lib/postgresql/*/bin")
	address, addressErr := FreeAddress()
	if err := errors.Join(findErr, addressErr); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{URL: fmt.Sprintf("postgres://test@%s/postgres?sslmode=disable", address), programs: filepath.Dir(initdb), dir: dir}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		err = p.giveToNobody()
	}
	if err == nil {
		err = p.run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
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

func (p *Postgres) giveToNobody() error {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(p.dir, uid, gid)
}

func (p *Postgres) run(program string, args ...string) error {
	cmd := exec.Command(filepath.Join(p.programs, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
