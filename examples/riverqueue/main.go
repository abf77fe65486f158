// Riverqueue checks files through River, a job queue on PostgreSQL, with any number of workers on any number of machines.
//
//	export DATABASE_URL=postgres://… FILEVERITY_API_KEY=…
//	go run . migrate
//	go run . enqueue FILE…
//	go run . work
//	go run . resolve ID ANALYSIS_ID   # finish a check that needs review with the analysis that the vendor found
//	go run . release ID               # or try it again, for one more charge at most
//
// The results are in the table checks. A test key's samples go in the column sample, and a live worker checks those files anew.
//
// A new service deletes legacy.go, legacy.sql, legacy_test.go, testdata and the marked line in this file.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/fileverity/fileverity-go"
)

func main() {
	jobTimeout := flag.Duration("job-timeout", 5*time.Minute, "how long a job may run; a dead worker's jobs are taken over after this")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, flag.Args(), *jobTimeout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type command func(context.Context, *pgxpool.Pool) error

func run(ctx context.Context, args []string, jobTimeout time.Duration) error {
	cmd := parseCommand(args, jobTimeout)
	if cmd == nil || os.Getenv("DATABASE_URL") == "" {
		return errors.New("usage: DATABASE_URL=… riverqueue [-job-timeout 5m] migrate | enqueue FILE… | work | resolve ID ANALYSIS_ID | release ID")
	}
	cmd = withEarlierChecks(args[0], cmd) // delete this line with legacy.go

	db, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	return cmd(ctx, db)
}

// parseCommand returns nil if args are no command.
func parseCommand(args []string, jobTimeout time.Duration) command {
	switch {
	case len(args) == 0:
		return nil
	case args[0] == "migrate":
		return migrate
	case args[0] == "enqueue":
		return func(ctx context.Context, db *pgxpool.Pool) error { return enqueueFiles(ctx, db, args[1:]) }
	case args[0] == "work":
		return func(ctx context.Context, db *pgxpool.Pool) error { return work(ctx, db, jobTimeout) }
	case args[0] == "resolve" && len(args) == 3:
		return func(ctx context.Context, db *pgxpool.Pool) error {
			return review(ctx, db, args[1], resolveWith(args[2]))
		}
	case args[0] == "release" && len(args) == 2:
		return func(ctx context.Context, db *pgxpool.Pool) error { return review(ctx, db, args[1], release) }
	}
	return nil
}

func newClient(ctx context.Context, db *pgxpool.Pool) (*fileverity.Client, error) {
	journal, err := openJournal(ctx, db)
	if err != nil {
		return nil, err
	}
	return fileverity.NewClient(fileverity.WithJournal(journal))
}

func enqueueFiles(ctx context.Context, db *pgxpool.Pool, paths []string) error {
	table, err := openChecks(db, &river.Config{})
	if err != nil {
		return err
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		id, err := table.enqueue(ctx, strings.ToValidUTF8(filepath.Base(path), "_"), content)
		if err != nil {
			return err
		}
		fmt.Printf("check %d: %q\n", id, path)
	}
	return nil
}

func work(ctx context.Context, db *pgxpool.Pool, jobTimeout time.Duration) error {
	client, err := newClient(ctx, db)
	if err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, &checkWorker{db: db, client: client})
	table, err := openChecks(db, &river.Config{
		Queues:     map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		Workers:    workers,
		JobTimeout: jobTimeout,
		// Well inside the 24 hours in which the key still protects the work of a worker that died.
		RescueStuckJobsAfter: jobTimeout + time.Second,
	})
	if err != nil {
		return err
	}
	if err := table.queueOrphans(ctx, client); err != nil {
		return fmt.Errorf("has migrate been run? %w", err)
	}
	if err := table.queue.Start(ctx); err != nil {
		return err
	}
	<-table.queue.Stopped()
	return nil
}
