//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fileverity/fileverity-go/integration/link"
)

// networkRow is work done through a real proxy, over real TCP.
type networkRow struct {
	name       string
	shape      link.Shape
	haproxy    bool
	directives string // for nginx
	load       load
	once       bool // it takes too long for several rounds
	alone      bool // it needs all of the CPU
}

var (
	onePhoto   = load{Callers: 1, Calls: 1, Size: 3 << 20, Repeat: true}
	manyPhotos = load{Callers: 32, Calls: 32, Size: 1 << 20}
	smallBurst = load{Callers: 64, Calls: 64, Repeat: true}
	crowd      = load{Callers: 10_000, Calls: 10_000, Primed: true}
)

// The rows that take minutes come first, so that the others run meanwhile.
var networkRows = []networkRow{
	{name: "nginx, 1% loss, 32 photos of 1 MiB", shape: lossy("cubic"), load: manyPhotos, once: true},
	{name: "nginx, 1% loss with BBR, 32 photos of 1 MiB", shape: lossy("bbr"), load: manyPhotos, once: true},
	{name: "nginx, 500 kbit/s, 16 photos of 300 KiB", shape: link.Narrow, load: load{Callers: 16, Calls: 16, Size: 300 << 10}, once: true},
	{name: "nginx, 500 kbit/s, 64 small calls", shape: link.Narrow, load: smallBurst, once: true},
	{name: "HAProxy, 32 photos of 1 MiB", shape: link.Broadband, haproxy: true, load: manyPhotos, once: true},
	{name: "nginx, 32 photos of 1 MiB", shape: link.Broadband, load: manyPhotos, once: true},
	{name: "HAProxy, a photo of 3 MiB", shape: link.Broadband, haproxy: true, load: onePhoto},
	{name: "nginx, a photo of 3 MiB", shape: link.Broadband, load: onePhoto},
	{name: "nginx, a small call", shape: link.Broadband, load: load{Callers: 1, Calls: 1, Repeat: true}},
	{name: "nginx, 64 small calls", shape: link.Broadband, load: smallBurst},
	{name: "nginx, 64 small calls after one call", shape: link.Broadband, load: load{Callers: 64, Calls: 64, Primed: true}},
	{name: "nginx, 1% loss, 64 small calls", shape: lossy("cubic"), load: smallBurst},
	{name: "nginx, keepalive_requests 20, 1,000 calls", shape: link.Broadband, directives: "keepalive_requests 20;",
		load: load{Callers: 50, Calls: 1000}, once: true},
	{name: "nginx, 10,000 callers after one call", shape: link.Broadband, load: crowd, once: true, alone: true},
}

func lossy(congestion string) link.Shape {
	shape := link.Broadband
	shape.Loss = 0.01
	shape.Congestion = congestion
	return shape
}

const (
	maxNetworkRounds = 3

	// A trial that lasts longer than headStart is mostly waiting for its link, so the next one starts beside it.
	headStart = 3 * time.Second
)

// A trial is one round of one row by one client.
type trial struct {
	row    networkRow
	client string
	round  int
	passes []pass
}

func compareOverNetworks(only, clients *regexp.Regexp, rounds int) error {
	trials := planTrials(only, clients, min(rounds, maxNetworkRounds))
	if len(trials) == 0 {
		return nil
	}
	if !link.Available() {
		fmt.Println("\nThe network rows are left out: they need root, on Linux.")
		return nil
	}
	// After Ctrl-C, each trial still stops its programs and removes their folders.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := runTrials(ctx, trials); err != nil {
		return err
	}
	printTrials(trials)
	return nil
}

// planTrials takes the clients in turn within each round, so that a busy moment costs them all alike.
func planTrials(only, clients *regexp.Regexp, rounds int) (trials []*trial) {
	for _, row := range networkRows {
		if !only.MatchString("network " + row.name) {
			continue
		}
		for round := range rounds {
			for _, contender := range contenders {
				if clients.MatchString(contender.name) {
					trials = append(trials, &trial{row: row, client: contender.name, round: round})
				}
			}
			if row.once {
				break
			}
		}
	}
	return trials
}

// runTrials stops at the first trial that cannot be run.
func runTrials(ctx context.Context, trials []*trial) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	for _, t := range trials {
		if t.row.alone {
			running.Wait()
		}
		if ctx.Err() != nil {
			break
		}
		done := make(chan struct{})
		running.Go(func() {
			defer close(done)
			if err := t.run(ctx); err != nil {
				fail(fmt.Errorf("network %s: %s: %w", t.row.name, t.client, err))
			}
		})
		select {
		case <-done:
		case <-time.After(headStart):
		}
	}
	running.Wait()
	return context.Cause(ctx)
}

func printTrials(trials []*trial) {
	fmt.Printf("\n%-46s %-14s %10s %10s %7s\n", "network", "client", "first", "repeated", "failed")
	for _, row := range networkRows {
		name := row.name
		for _, contender := range contenders {
			rounds := slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return t.row != row || t.client != contender.name })
			if len(rounds) == 0 {
				continue
			}
			repeated := ""
			if row.load.Repeat {
				repeated = medianTime(rounds, 1)
			}
			fmt.Printf("%-46s %-14s %10s %10s %7d\n", name, contender.name, medianTime(rounds, 0), repeated, mostFailed(rounds))
			name = ""
		}
	}
}

func medianTime(rounds []*trial, pass int) string {
	var times []time.Duration
	for _, t := range rounds {
		times = append(times, t.passes[pass].Took)
	}
	slices.Sort(times)
	return fmt.Sprintf("%.2f s", times[len(times)/2].Seconds())
}

func mostFailed(rounds []*trial) (most int64) {
	for _, t := range rounds {
		for _, p := range t.passes {
			most = max(most, p.Failed)
		}
	}
	return most
}
