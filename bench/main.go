//go:build unix

// Bench measures this SDK beside bare net/http and three peers, against one server in another process: through real
// proxies over real TCP with delay and loss, and on loopback. It measures the journal beside DBOS Transact and
// hand-written SQL. Only the network rows need root.
//
//	go run -C bench . [-only REGEXP] [-clients REGEXP] [-rounds 5] [-cpuprofile FILE]
//
// docs/performance.md has the method and the current figures.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
)

func main() {
	log.SetFlags(0)
	only := flag.String("only", "", "measure only the rows whose name matches this `regexp`")
	clients := flag.String("clients", "", "measure only the clients whose name matches this `regexp`")
	rounds := flag.Int("rounds", 5, "rounds of which the median is taken")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	serving := flag.Bool("serve", false, "be the server; the benchmark starts this itself")
	calling := flag.Bool("call", false, "be the client of a network row; the benchmark starts this itself")
	flag.Parse()

	var err error
	switch {
	case *serving:
		serve()
	case *calling:
		err = carryOutOrder()
	default:
		err = run(regexp.MustCompile(*only), regexp.MustCompile(*clients), max(*rounds, 1), *profile)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(only, clients *regexp.Regexp, rounds int, profile string) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	srv, err := startServer()
	if err != nil {
		return err
	}
	defer srv.stop()
	if err := srv.trust(dir); err != nil {
		return err
	}
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	// A service has a heap of its own. Without one, a megabyte of garbage starts a collection, and timings jump.
	defer runtime.KeepAlive(make([]byte, 32<<20))

	fmt.Printf("%s, %s/%s, %d cores, median of %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), rounds)
	if err := compareOverNetworks(only, clients, rounds); err != nil {
		return err
	}
	if err := compareJournals(srv, dir, only, rounds); err != nil {
		return err
	}
	if err := compare(srv, dir, only, clients, rounds); err != nil {
		return err
	}
	return measureAtScale(srv, dir, only)
}
