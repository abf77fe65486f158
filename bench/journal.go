//go:build unix

package main

import (
	"cmp"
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

// journals has the contenders of the journal's rows.
type journals struct {
	srv      *server
	dir      string
	rounds   int
	postgres *rig.Postgres
	plain    *fileverity.Client
	stores   []store
	all      []namedDurable // on loopback
}

type journalRow struct {
	name    string
	measure func(*journals, context.Context) error
}

func journalRows() []journalRow {
	rows := []journalRow{
		{"intents", func(j *journals, ctx context.Context) error {
			return j.compare(ctx, j.all, journalGoroutines, intentsInARound)
		}},
		{"one caller", func(j *journals, ctx context.Context) error { return j.compare(ctx, j.all, 1, 500) }},
	}
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		for _, callers := range []int{1, 8, 32, 256} {
			rows = append(rows, journalRow{fmt.Sprintf("at %d ms, callers: %d", roundTrip.Milliseconds(), callers), func(j *journals, ctx context.Context) error {
				return j.compareAtDistance(ctx, roundTrip, callers)
			}})
		}
	}
	return append(rows, journalRow{"AnalyzeFile", (*journals).measureFiles}, journalRow{"1,000,000 entries", (*journals).measureLargeTable})
}

func compareJournals(srv *server, dir string, only *regexp.Regexp, rounds int) error {
	rows := slices.DeleteFunc(journalRows(), func(row journalRow) bool { return !only.MatchString("journal " + row.name) })
	if len(rows) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	postgres, err := rig.StartPostgres()
	if err != nil {
		return err
	}
	defer postgres.Stop()
	j := &journals{srv: srv, dir: dir, rounds: rounds, postgres: postgres, plain: newSDK(srv.Plain).(sdk).Client}

	floor, onPostgres, closeBoth, err := j.bothOn(ctx, postgres.URL)
	if err != nil {
		return err
	}
	defer closeBoth()
	file, err := sql.Open("sqlite", filepath.Join(dir, "journal.db"))
	if err != nil {
		return err
	}
	defer file.Close()
	onSQLite, err := j.storeOn(ctx, "journal on SQLite", file, sqljournal.SQLite)
	if err != nil {
		return err
	}
	engine, workflows, err := withDBOS(ctx, postgres.URL, j.plain)
	if err != nil {
		return err
	}
	defer dbos.Shutdown(engine, time.Second) //nolint:errcheck // the database goes next
	j.stores = []store{onPostgres, onSQLite}
	j.all = []namedDurable{floor, {"DBOS", workflows}, onPostgres.namedDurable, onSQLite.namedDurable}

	for _, row := range rows {
		fmt.Printf("\njournal %s\n", row.name)
		if err := row.measure(j, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (j *journals) storeOn(ctx context.Context, name string, db *sql.DB, open func(context.Context, *sql.DB) (*sqljournal.Journal, error)) (store, error) {
	journal, err := open(ctx, db)
	if err != nil {
		return store{}, err
	}
	client, call := withJournal(j.plain, journal)
	return store{namedDurable{name, call}, db, client}, nil
}

// bothOn opens the floor, and the journal on a *sql.DB with no settings.
func (j *journals) bothOn(ctx context.Context, url string) (floor namedDurable, journal store, closeBoth func(), err error) {
	floorDB, floorErr := openPostgres(url)
	journalDB, journalErr := openPostgres(url)
	if err := errors.Join(floorErr, journalErr); err != nil {
		return floor, journal, nil, err
	}
	floor.name = "by hand, the floor"
	floor.durable, floorErr = byHand(ctx, floorDB, j.plain)
	journal, journalErr = j.storeOn(ctx, "journal on PostgreSQL", journalDB, sqljournal.Postgres)
	return floor, journal, func() { _, _ = floorDB.Close(), journalDB.Close() }, errors.Join(floorErr, journalErr)
}

// compareAtDistance gives the floor about a second of work in each round.
func (j *journals) compareAtDistance(ctx context.Context, roundTrip time.Duration, callers int) error {
	relay, err := rig.StartRelay(j.postgres.Address, roundTrip)
	if err != nil {
		return err
	}
	defer relay.Stop()
	floor, journal, closeBoth, err := j.bothOn(ctx, rig.PostgresURL(relay.Address))
	if err != nil {
		return err
	}
	defer closeBoth()
	intents := max(min(callers, journalGoroutines)*int(400*time.Millisecond/roundTrip), 4*callers)
	return j.compare(ctx, []namedDurable{floor, journal.namedDurable}, callers, intents)
}

var lastName atomic.Int64

// compare takes the contenders in turn within each round: new names, and then the same again.
// Each first makes a few calls that are not timed, which open its connections.
func (j *journals) compare(ctx context.Context, all []namedDurable, goroutines, intents int) error {
	passes := make([][2][]pace, len(all))
	for range j.rounds {
		for i, d := range all {
			warmUp := min(8*goroutines, intents)
			_, warmErr := j.timePass(ctx, d, goroutines, newNames(warmUp), warmUp)
			names := newNames(intents)
			first, firstErr := j.timePass(ctx, d, goroutines, names, intents)
			second, secondErr := j.timePass(ctx, d, goroutines, names, 0)
			if err := errors.Join(warmErr, firstErr, secondErr); err != nil {
				return err
			}
			passes[i][0] = append(passes[i][0], first)
			passes[i][1] = append(passes[i][1], second)
		}
	}
	for i, d := range all {
		fmt.Printf("  %-22s", d.name)
		for p, title := range []string{"new", "answered"} {
			mine, first := medianPace(passes[i][p]), medianPace(passes[0][p])
			fmt.Printf("  %s %6.0f/s %5.2f×", title, mine.rate, mine.rate/first.rate)
			if mine.statements > 0 {
				fmt.Printf(" (%.2f statements)", mine.statements)
			}
		}
		fmt.Println()
	}
	return nil
}

// pace is intents a second, and statements for each intent.
type pace struct{ rate, statements float64 }

func medianPace(passes []pace) pace {
	slices.SortFunc(passes, func(a, b pace) int { return cmp.Compare(a.rate, b.rate) })
	return passes[len(passes)/2]
}

func newNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("claim-", lastName.Add(1))
	}
	return names
}

func (j *journals) timePass(ctx context.Context, d namedDurable, goroutines int, names []string, wantRequests int) (pace, error) {
	before, beforeErr := j.srv.control(0)
	counted := statements.Load()
	errs := make([]error, len(names))
	took := fromGoroutines(goroutines, len(names), func(n int) { errs[n-1] = d.durable(ctx, names[n-1]) })
	after, afterErr := j.srv.control(0)
	if err := cmp.Or(beforeErr, cmp.Or(errs...), afterErr); err != nil {
		return pace{}, fmt.Errorf("%s: %w", d.name, err)
	}
	if sent := after.Requests - before.Requests; sent != int64(wantRequests) {
		return pace{}, fmt.Errorf("%s made %d requests, not %d", d.name, sent, wantRequests)
	}
	intents := float64(len(names))
	return pace{intents / took.Seconds(), float64(statements.Load()-counted) / intents}, nil
}

func (j *journals) measureFiles(ctx context.Context) error {
	for _, f := range []struct {
		file
		goroutines, calls int
	}{{file{size: 20 << 10}, journalGoroutines, 4000}, {file{size: 1 << 30}, 1, 2}} {
		for i, s := range append([]store{{name: "no journal", client: j.plain}}, j.stores...) {
			var name atomic.Int64
			w := f.workload("", f.calls, func(_ client, ctx context.Context, content io.Reader, _ int64) error {
				var opts []fileverity.CallOption
				if i > 0 {
					opts = append(opts, fileverity.WithIntent("submit", fmt.Sprint(f.size, "-", name.Add(1)%int64(f.calls))))
				}
				upload := fileverity.UploadFileParams{Source: fileverity.FromReader("upload", content)}
				return errorOf(s.client.AnalyzeFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: model}, opts...))
			})
			if err := w.prepare(j.dir); err != nil {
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
func (j *journals) measureLargeTable(ctx context.Context) error {
	const fill = `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000),
		answered AS (SELECT * FROM fileverity_journal WHERE state = 'answered' LIMIT 1)
		INSERT INTO fileverity_journal (id, name, state, first_used, revision, record, answer)
		SELECT 'test:fvd1-' || (CAST(i AS bigint) * 2654435761 % 4294967296) || substr(id, 20), name,
			CASE WHEN i % 100 = 0 THEN 'in_doubt' ELSE state END, first_used, revision, record, answer FROM n, answered`
	var all []namedDurable
	for _, s := range j.stores {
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
	return j.compare(ctx, all, journalGoroutines, intentsInARound)
}
