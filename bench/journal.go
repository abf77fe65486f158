//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/internal/rig"
	"github.com/fileverity/fileverity-go/sqljournal"
)

const (
	journalGoroutines = 32
	intentsInARound   = 8000
)

type namedDurable struct {
	name string
	durable
}

// store is a journal and a client on it.
type store struct {
	namedDurable
	db     *sql.DB
	client *fileverity.Client
}

func compareJournals(srv *server, dir string, only *regexp.Regexp, rounds int) error {
	wanted := func(row string) bool { return only.MatchString("journal " + row) }
	if !slices.ContainsFunc([]string{"intents", "one caller", "SubmitFile", "1,000,000 entries"}, wanted) {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	postgres, err := rig.StartPostgres()
	if err != nil {
		return err
	}
	defer postgres.Stop()
	plain := newSDK(srv.Plain).(sdk).Client

	var stores []store
	for _, kind := range []struct {
		name    string
		connect func() (*sql.DB, error)
		open    func(context.Context, *sql.DB) (*sqljournal.Journal, error)
	}{
		{"journal on PostgreSQL", func() (*sql.DB, error) { return openPostgres(postgres.URL) }, sqljournal.Postgres},
		{"journal on SQLite", func() (*sql.DB, error) { return sql.Open("sqlite", filepath.Join(dir, "journal.db")) }, sqljournal.SQLite},
	} {
		db, err := kind.connect()
		journal, openErr := kind.open(ctx, db)
		if err := errors.Join(err, openErr); err != nil {
			return err
		}
		defer db.Close()
		client, call := withJournal(plain, journal)
		stores = append(stores, store{namedDurable{kind.name, call}, db, client})
	}
	floorDB, err := openPostgres(postgres.URL)
	if err != nil {
		return err
	}
	defer floorDB.Close()
	floor, floorErr := byHand(ctx, floorDB, plain)
	engine, workflows, err := withDBOS(ctx, postgres.URL, plain)
	if err := errors.Join(err, floorErr); err != nil {
		return err
	}
	defer dbos.Shutdown(engine, time.Second) //nolint:errcheck // the database goes next
	all := []namedDurable{{"by hand, the floor", floor}, {"DBOS", workflows}, stores[0].namedDurable, stores[1].namedDurable}

	for _, row := range []struct {
		name    string
		measure func() error
	}{
		{"intents", func() error { return compareIntents(ctx, srv, all, journalGoroutines, intentsInARound, rounds) }},
		{"one caller", func() error { return compareIntents(ctx, srv, all, 1, 500, rounds) }},
		{"SubmitFile", func() error { return measureSubmits(ctx, dir, plain, stores) }},
		{"1,000,000 entries", func() error { return measureLargeTable(ctx, srv, stores, rounds) }},
	} {
		if wanted(row.name) {
			fmt.Printf("\njournal %s\n", row.name)
			if err := row.measure(); err != nil {
				return err
			}
		}
	}
	return nil
}

var lastName atomic.Int64

// compareIntents takes the contenders in turn within each round: new names, and then the same again.
func compareIntents(ctx context.Context, srv *server, all []namedDurable, goroutines, intents, rounds int) error {
	type pass struct {
		rates      []float64
		statements int64
	}
	passes := make([][2]pass, len(all))
	for range rounds {
		for i, d := range all {
			base := lastName.Add(int64(intents)) - int64(intents)
			for p, wantRequests := range []int{intents, 0} {
				before, beforeErr := srv.control(0)
				counted := statements.Load()
				var failure atomic.Pointer[error]
				took := fromGoroutines(goroutines, intents, func(n int) {
					if err := d.durable(ctx, fmt.Sprint("claim-", base+int64(n))); err != nil {
						failure.Store(&err)
					}
				})
				after, err := srv.control(0)
				if failure.Load() != nil {
					err = *failure.Load()
				} else if sent := after.Requests - before.Requests; sent != int64(wantRequests) {
					err = fmt.Errorf("%s made %d requests, not %d", d.name, sent, wantRequests)
				}
				if err := errors.Join(err, beforeErr); err != nil {
					return err
				}
				passes[i][p] = pass{append(passes[i][p].rates, float64(intents)/took.Seconds()), statements.Load() - counted}
			}
		}
	}
	for i, d := range all {
		fmt.Printf("  %-22s", d.name)
		for p, title := range []string{"new", "answered"} {
			slices.Sort(passes[i][p].rates)
			fmt.Printf("  %s %6.0f/s", title, passes[i][p].rates[rounds/2])
			if n := passes[i][p].statements; n > 0 {
				fmt.Printf(" (%.2f statements)", float64(n)/float64(intents))
			}
		}
		fmt.Println()
	}
	return nil
}

func measureSubmits(ctx context.Context, dir string, plain *fileverity.Client, stores []store) error {
	for _, f := range []struct {
		file
		goroutines, calls int
	}{{file{size: 20 << 10}, journalGoroutines, 4000}, {file{size: 1 << 30}, 1, 2}} {
		for i, s := range append([]store{{namedDurable: namedDurable{name: "no journal"}, client: plain}}, stores...) {
			var name atomic.Int64
			w := f.workload("", f.calls, func(_ client, ctx context.Context, content io.Reader, _ int64) error {
				var opts []fileverity.CallOption
				if i > 0 {
					opts = append(opts, fileverity.WithIntent("submit", fmt.Sprint(f.size, "-", name.Add(1)%int64(f.calls))))
				}
				upload := fileverity.UploadFileParams{Source: fileverity.FromReader("upload", content)}
				return errorOf(s.client.SubmitFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: model}, opts...))
			})
			if err := w.prepare(dir); err != nil {
				return err
			}
			fmt.Printf("  %-9s %-22s", size(float64(f.size)), s.name)
			for _, title := range []string{"new", "answered"}[:min(i+1, 2)] {
				errs := make([]error, f.calls)
				took := fromGoroutines(f.goroutines, f.calls, func(n int) { errs[n-1] = w.call(ctx, nil) })
				if err := errors.Join(errs...); err != nil {
					return err
				}
				fmt.Printf("  %s %9s each", title, duration(took.Seconds()/float64(f.calls)))
			}
			fmt.Println()
		}
	}
	return nil
}

// measureLargeTable adds 1,000,000 entries, of which one in a hundred is in doubt.
func measureLargeTable(ctx context.Context, srv *server, stores []store, rounds int) error {
	const fill = `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000),
		answered AS (SELECT * FROM fileverity_journal WHERE state = 'answered' LIMIT 1)
		INSERT INTO fileverity_journal (id, name, state, first_used, revision, record, answer)
		SELECT 'test:fvd1-' || (CAST(i AS bigint) * 2654435761 % 4294967296) || substr(id, 20), name,
			CASE WHEN i % 100 = 0 THEN 'in_doubt' ELSE state END, first_used, revision, record, answer FROM n, answered`
	var all []namedDurable
	for _, s := range stores {
		if err := errors.Join(s.durable(ctx, "model"), errorOf(s.db.ExecContext(ctx, fill))); err != nil {
			return err
		}
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		listed, start := 0, time.Now()
		for _, err := range s.client.IntentsInDoubt(ctx) {
			if listed++; err != nil {
				return err
			}
			if listed == 9999 {
				runtime.GC()
				runtime.ReadMemStats(&after)
			}
		}
		fmt.Printf("  %-22s  listing %d doubts: %s, holding %s\n", s.name, listed, duration(time.Since(start).Seconds()), size(float64(after.HeapAlloc)-float64(before.HeapAlloc)))
		all = append(all, s.namedDurable)
	}
	return compareIntents(ctx, srv, all, journalGoroutines, intentsInARound, rounds)
}
