//go:build unix

package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const pgBouncerConfig = `[databases]
* = host=%s port=%s user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
ignore_startup_parameters = extra_float_digits
`

// StartPgBouncer pools the server's connections in transaction mode. [PostgresURL] gives the URL of its Address.
func (p *Postgres) StartPgBouncer() (*Proxy, error) {
	program, findErr := find("pgbouncer", "/usr/sbin")
	address, addressErr := FreeAddress()
	host, port, splitErr := net.SplitHostPort(p.Address)
	if err := errors.Join(findErr, addressErr, splitErr); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(p.dir, "pgbouncer")
	if err != nil {
		return nil, err
	}
	owner, ownerErr := ownerOf(dir)
	config := filepath.Join(dir, "config")
	writeErr := os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, host, port, address.Port), 0o644)
	if err := errors.Join(ownerErr, writeErr); err != nil {
		return nil, err
	}
	pooler := &Proxy{Address: address.String(), dir: dir, cmd: exec.Command(program, "--quiet", config)}
	pooler.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: owner}
	if err := pooler.cmd.Start(); err != nil {
		return nil, err
	}
	return pooler.onceListening()
}
