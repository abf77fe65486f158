// Package rig starts real servers on loopback for the tests and benchmarks of the other modules:
// PostgreSQL, PgBouncer, nginx and HAProxy, each from the machine's own installation and in a folder of its own.
package rig

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"
)

// Started fails the test if start does, and stops the server when the test ends.
func Started[S interface{ Stop() }](t testing.TB, start func() (S, error)) S {
	t.Helper()
	server, err := start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server
}

// FreeAddress returns an address on loopback that nothing listens on.
func FreeAddress() (*net.TCPAddr, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return listener.Addr().(*net.TCPAddr), listener.Close()
}

// find looks on PATH, and then where Debian puts the program.
func find(program, debianDir string) (string, error) {
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	if paths, _ := filepath.Glob(filepath.Join(debianDir, program)); len(paths) > 0 {
		return paths[len(paths)-1], nil
	}
	return "", fmt.Errorf("%s is not installed: .ci/run installs it", program)
}
