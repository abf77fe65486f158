//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/integration/link"
	"github.com/fileverity/fileverity-go/internal/rig"
)

const roundTrip = 100 * time.Millisecond

// trip is work done through a real proxy, over a simulated link.
type trip struct {
	name          string
	haproxy       bool
	directives    string // for nginx
	bitsPerSecond int    // 0 for a link that is distant but not narrow
	// The client has done the same work once before, unless it is cold or is primed with a single call.
	cold, primed  bool
	callers, each int
	size          int // of each upload; 0 for a small call
}

var trips = []trip{
	{name: "nginx, a small call", callers: 1, each: 1},
	{name: "nginx, a photo of 300 KiB", callers: 1, each: 1, size: 300 << 10},
	{name: "nginx, a photo of 5 MiB", callers: 1, each: 1, size: 5 << 20},
	{name: "HAProxy, a photo of 3 MiB", haproxy: true, callers: 1, each: 1, size: 3 << 20},
	{name: "nginx, 32 photos of 1 MiB", callers: 32, each: 1, size: 1 << 20},
	{name: "HAProxy, 32 photos of 1 MiB", haproxy: true, callers: 32, each: 1, size: 1 << 20},
	{name: "nginx, keepalive_requests 20, 1,000 calls", directives: "keepalive_requests 20;", callers: 50, each: 20},
	{name: "nginx, cold, a small call", cold: true, callers: 1, each: 1},
	{name: "nginx, cold, 64 small calls", cold: true, callers: 64, each: 1},
	{name: "nginx, 10,000 callers after one call", primed: true, callers: 10_000, each: 1},
	{name: "HAProxy, 10,000 callers after one call", haproxy: true, primed: true, callers: 10_000, each: 1},
	{name: "nginx, cold, 500 kbit/s, 64 small calls", bitsPerSecond: 500_000, cold: true, callers: 64, each: 1},
	{name: "nginx, cold, 500 kbit/s, 16 photos of 300 KiB", bitsPerSecond: 500_000, cold: true, callers: 16, each: 1, size: 300 << 10},
}

func compareOverNetworks(srv *server, only, clients *regexp.Regexp, rounds int) error {
	for _, t := range trips {
		if !only.MatchString("network " + t.name) {
			continue
		}
		fmt.Printf("\nnetwork %s\n", t.name)
		lines, errs := make([]string, len(contenders)), make([]error, len(contenders))
		var wg sync.WaitGroup
		for i, contender := range contenders {
			if !clients.MatchString(contender.name) {
				continue
			}
			wg.Go(func() {
				var took time.Duration
				var failed int
				took, failed, errs[i] = t.measure(srv, contender.new, rounds)
				lines[i] = fmt.Sprintf("  %-14s %10s %7.1f round trips %6d failed\n", contender.name, duration(took.Seconds()), float64(took)/float64(roundTrip), failed)
			})
			if t.bitsPerSecond == 0 { // on a narrow link they mostly wait, each on a link of its own
				wg.Wait()
			}
		}
		wg.Wait()
		if fmt.Print(strings.Join(lines, "")); errors.Join(errs...) != nil {
			return errors.Join(errs...)
		}
	}
	return nil
}

// measure returns the median time, and the most calls that failed in one round.
func (t trip) measure(srv *server, newClient func(url string) client, rounds int) (_ time.Duration, failed int, _ error) {
	if rounds = min(rounds, 3); t.bitsPerSecond > 0 || t.callers > 1000 {
		rounds = 1
	}
	var times []time.Duration
	for range rounds {
		took, failures, err := t.round(srv, newClient)
		if err != nil {
			return 0, 0, err
		}
		times, failed = append(times, took), max(failed, failures)
	}
	slices.Sort(times)
	return times[len(times)/2], failed, nil
}

// round has a proxy and a link of its own, so that a cold client is cold even if its library keeps a global pool.
func (t trip) round(srv *server, newClient func(url string) client) (took time.Duration, failed int, err error) {
	upstream := strings.TrimPrefix(srv.Plain, "http://")
	var proxy *rig.Proxy
	if t.haproxy {
		proxy, err = rig.StartHAProxy(upstream)
	} else {
		proxy, err = rig.StartNginx(upstream, t.directives)
	}
	if err != nil {
		return 0, 0, err
	}
	defer proxy.Stop()
	way, err := link.Distant(proxy.Address, roundTrip)
	if err != nil {
		return 0, 0, err
	}
	defer way.Stop()
	if t.bitsPerSecond > 0 {
		if way, err = link.Narrow(way.Address, t.bitsPerSecond); err != nil {
			return 0, 0, err
		}
		defer way.Stop()
	}

	c := newClient("https://" + way.Address)
	if t.primed {
		trip{callers: 1, each: 1}.run(c)
	} else if !t.cold {
		t.run(c)
	}
	took, failed = t.run(c)
	return took, failed, nil
}

func (t trip) run(c client) (time.Duration, int) {
	limit := 30 * time.Second
	if t.bitsPerSecond > 0 {
		limit = 3 * time.Minute
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	photo := make([]byte, t.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(photo)
	call := c.createAnalysis
	if t.size > 0 {
		call = func(ctx context.Context) error { return c.upload(ctx, bytes.NewReader(photo), int64(t.size)) }
	}
	var failed atomic.Int64
	took := fromGoroutines(t.callers, t.callers*t.each, func(int) {
		if call(ctx) != nil {
			failed.Add(1)
		}
	})
	return took, int(failed.Load())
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
