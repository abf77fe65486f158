//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/integration/link"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// load is the work of a trial. The client starts cold, with no connection.
type load struct {
	Callers, Calls int
	Size           int  // of each upload; 0 for a small call
	Primed         bool // one call goes first, and is not timed
	Repeat         bool // a second pass follows at once, on the warm connections
}

// pass is what came of one load.
type pass struct {
	Took   time.Duration
	Failed int64
}

// order is what a trial asks of its client's process.
type order struct {
	Client, URL string
	Load        load
}

// run gives the trial a link, a server, a proxy and a client process of its own, so that no trial warms another.
func (t *trial) run(ctx context.Context) error {
	line, err := link.Start(t.row.shape, uint64(t.round))
	if err != nil {
		return err
	}
	defer line.Stop()

	return line.Server.Do(func() error {
		srv, err := startServer()
		if err != nil {
			return err
		}
		defer srv.stop()
		proxy, err := t.row.startProxy(strings.TrimPrefix(srv.Plain, "http://"))
		if err != nil {
			return err
		}
		defer proxy.Stop()
		return line.Client.Do(func() error { return t.runClient(ctx, proxy) })
	})
}

func (r networkRow) startProxy(upstream string) (*rig.Proxy, error) {
	if r.haproxy {
		return rig.StartHAProxy(link.ServerHost, upstream)
	}
	return rig.StartNginx(link.ServerHost, upstream, r.directives)
}

func (t *trial) runClient(ctx context.Context, proxy *rig.Proxy) error {
	self, selfErr := os.Executable()
	input, inputErr := json.Marshal(order{Client: t.client, URL: "https://" + proxy.Address, Load: t.row.load})
	if err := errors.Join(selfErr, inputErr); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, "-call")
	// Go reads the trusted certificates during the first handshake. With only one to read, that takes no time.
	cmd.Env = []string{"SSL_CERT_FILE=" + proxy.CertificateFile, "SSL_CERT_DIR=" + os.DevNull}
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return err
	}
	return json.Unmarshal(output, &t.passes)
}

// carryOutOrder is the client's process. It reads an order, and prints its passes.
func carryOutOrder() error {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	var c client
	for _, contender := range contenders {
		if contender.name == o.Client {
			c = contender.new(o.URL)
		}
	}
	if o.Load.Primed {
		load{Callers: 1, Calls: 1}.run(c)
	}
	passes := []pass{o.Load.run(c)}
	if o.Load.Repeat {
		passes = append(passes, o.Load.run(c))
	}
	return json.NewEncoder(os.Stdout).Encode(passes)
}

// passLimit ends a pass. The calls that are still under way then count as failed.
const passLimit = 4 * time.Minute

func (l load) run(c client) pass {
	ctx, cancel := context.WithTimeout(context.Background(), passLimit)
	defer cancel()
	photo := make([]byte, l.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(photo)
	call := c.createAnalysis
	if l.Size > 0 {
		call = func(ctx context.Context) error { return c.upload(ctx, bytes.NewReader(photo), int64(l.Size)) }
	}
	var failed atomic.Int64
	took := fromGoroutines(l.Callers, l.Calls, func(int) {
		if call(ctx) != nil {
			failed.Add(1)
		}
	})
	return pass{Took: took, Failed: failed.Load()}
}

// fromGoroutines times calls of work, numbered from 1.
func fromGoroutines(goroutines, calls int, work func(int)) time.Duration {
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range goroutines {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= calls; i = int(next.Add(1)) {
				work(i)
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}
