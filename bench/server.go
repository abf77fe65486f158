//go:build unix

package main

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

type addresses struct {
	Plain, TLS  string // the second offers HTTP/2 too
	Certificate []byte
}

// counters is what the server has seen so far.
type counters struct{ Connections, Requests, Bytes int64 }

// serve does as little as it can for each request, and ends when its standard input does.
func serve() {
	var connections, requests, received atomic.Int64
	buffers := sync.Pool{New: func() any { return new([256 << 10]byte) }}
	var detection atomic.Pointer[string]
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/control" {
			segments, _ := strconv.Atoi(r.URL.RawQuery)
			detection.Store(new(detectionOf(segments)))
			_ = json.NewEncoder(w).Encode(counters{connections.Load(), requests.Load(), received.Load()})
			return
		}
		buffer := buffers.Get().(*[256 << 10]byte)
		n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, buffer[:])
		buffers.Put(buffer)
		requests.Add(1)
		received.Add(n)

		body := `{"id":"analysis_8Hk2pQ4vN9sL1xR7cW3mY6zB","status":"completed","model":"fvimg-2","file":"file_8Hk2pQ4vN9sL1xR7cW3mY6zB"}`
		if strings.HasSuffix(r.URL.Path, "/text/detections") {
			body = *detection.Load()
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.Header().Set("X-Request-Id", "req_8Hk2pQ4vN9sL1xR7")
		_, _ = io.WriteString(w, body)
	})

	plain, secure := httptest.NewUnstartedServer(handler), httptest.NewUnstartedServer(handler)
	for _, s := range []*httptest.Server{plain, secure} {
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		}
	}
	plain.Start()
	secure.EnableHTTP2 = true
	secure.StartTLS()
	_ = json.NewEncoder(os.Stdout).Encode(addresses{plain.URL, secure.URL, secure.Certificate().Raw})
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func detectionOf(segments int) string {
	parts := make([]string, segments)
	for i := range parts {
		parts[i] = fmt.Sprintf(`{"start":%d,"end":%d,"score":0.%04d}`, i*97, i*97+96, i*7919%10_000)
	}
	return `{"verdict":"mixed","ai_fraction":0.42,"segments":[` + strings.Join(parts, ",") + `]}`
}

type server struct {
	addresses
	stop func()
}

func startServer() (*server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "-serve")
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	s := &server{stop: func() { _, _ = stdin.Close(), cmd.Wait() }}
	if err := json.NewDecoder(stdout).Decode(&s.addresses); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// trust goes through the environment, which leaves every client on its default transport.
func (s *server) trust(dir string) error {
	path := filepath.Join(dir, "server.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate})
	return errors.Join(os.WriteFile(path, certificate, 0o600), os.Setenv("SSL_CERT_FILE", path))
}

// The server is controlled over a connection that no measured client shares.
var controlClient = &http.Client{Transport: &http.Transport{}}

// control sets how many segments a text detection has, and returns the counters.
func (s *server) control(segments int) (c counters, err error) {
	resp, err := controlClient.Get(s.Plain + "/control?" + strconv.Itoa(segments))
	if err != nil {
		return c, err
	}
	defer resp.Body.Close()
	return c, json.NewDecoder(resp.Body).Decode(&c)
}
