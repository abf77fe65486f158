//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

// sample is the cost of one call, but for connections, which are those that a round opened.
type sample struct{ cpu, wall, allocations, bytes, connections float64 }

func compare(srv *server, dir string, only, clients *regexp.Regexp, rounds int) error {
	for _, protocol := range []struct{ name, url string }{{"loopback", srv.Plain}, {"loopback TLS", srv.TLS}} {
		printed := false
		for _, w := range workloads() {
			if !only.MatchString(protocol.name + " " + w.name) {
				continue
			}
			if !printed {
				fmt.Printf("\n%-36s %-14s %10s %7s %10s %7s %7s %10s %6s\n", protocol.name, "client", "CPU", "×floor", "wall", "×floor", "allocs", "allocated", "conns")
				printed = true
			}
			if err := compareOn(w, srv, protocol.url, dir, clients, rounds); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return nil
}

// compareOn takes the clients in turn within each round, so that a busy moment costs them all alike.
func compareOn(w workload, srv *server, url, dir string, clients *regexp.Regexp, rounds int) error {
	if w.prepare != nil {
		if err := w.prepare(dir); err != nil {
			return err
		}
	}
	samples := make([][]sample, len(contenders))
	for range rounds {
		for i, contender := range contenders {
			if !clients.MatchString(contender.name) {
				continue
			}
			s, err := measure(w, contender.new(url), srv)
			if err != nil {
				return fmt.Errorf("%s: %w", contender.name, err)
			}
			samples[i] = append(samples[i], s)
		}
	}

	floor, name := median(samples[0]), w.name
	for i, contender := range contenders {
		if len(samples[i]) > 0 {
			s := median(samples[i])
			fmt.Printf("%-36s %-14s %10s %7.2f %10s %7.2f %7.0f %10s %6.0f\n", name, contender.name,
				duration(s.cpu), s.cpu/floor.cpu, duration(s.wall), s.wall/floor.wall, s.allocations, size(s.bytes), s.connections)
			name = ""
		}
	}
	return nil
}

func measure(w workload, c client, srv *server) (sample, error) {
	// A context that can end, as a service's does: it costs each client what it would there.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// Without FreeOSMemory, a client would inherit the pages that the last one faulted in.
	warmUp, collect := w.calls/20, debug.FreeOSMemory
	if w.warmHeap {
		warmUp, collect = w.calls, runtime.GC
	}
	first, err := srv.control(w.segments)
	if err := errors.Join(err, c.getAnalysis(ctx), w.run(ctx, c, warmUp)); err != nil {
		return sample{}, err
	}
	warm, warmErr := srv.control(w.segments)

	var before, after runtime.MemStats
	collect()
	runtime.ReadMemStats(&before)
	cpu, start := cpuTime(), time.Now()
	err = w.run(ctx, c, w.calls)
	wall, cpu := time.Since(start), cpuTime()-cpu
	runtime.ReadMemStats(&after)

	last, lastErr := srv.control(w.segments)
	if last.Requests-warm.Requests < int64(w.calls) || last.Bytes-warm.Bytes < int64(w.calls)*w.sends {
		err = cmp.Or(err, errors.New("the server did not get all of the work"))
	}
	if closer, ok := c.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
	n := float64(w.calls)
	return sample{
		cpu: cpu.Seconds() / n, wall: wall.Seconds() / n, connections: float64(last.Connections - first.Connections),
		allocations: float64(after.Mallocs-before.Mallocs) / n, bytes: float64(after.TotalAlloc-before.TotalAlloc) / n,
	}, errors.Join(err, warmErr, lastErr)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func median(samples []sample) (m sample) {
	if len(samples) == 0 {
		return m
	}
	of := func(field func(sample) float64) float64 {
		values := make([]float64, len(samples))
		for i, s := range samples {
			values[i] = field(s)
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return sample{
		cpu: of(func(s sample) float64 { return s.cpu }), wall: of(func(s sample) float64 { return s.wall }),
		allocations: of(func(s sample) float64 { return s.allocations }), bytes: of(func(s sample) float64 { return s.bytes }),
		connections: of(func(s sample) float64 { return s.connections }),
	}
}

func duration(seconds float64) string { return scaled(seconds*1e6, 1000, "µs ms s") }
func size(bytes float64) string       { return scaled(bytes/1024, 1024, "KiB MiB GiB") }

func scaled(value, step float64, units string) string {
	names := strings.Fields(units)
	for ; value >= step && len(names) > 1; names = names[1:] {
		value /= step
	}
	return fmt.Sprintf("%.1f %s", value, names[0])
}
