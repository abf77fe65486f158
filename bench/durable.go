//go:build unix

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// A durable makes the call that name stands for once, and remembers its answer. All use this SDK for the call itself.
type durable func(ctx context.Context, name string) error

var analysisParams = fileverity.CreateAnalysisParams{Model: model, File: fileID}

// statements counts those that go to PostgreSQL through openPostgres.
var statements atomic.Int64

type statementCounter struct{}

func (statementCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	statements.Add(1)
	return ctx
}
func (statementCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func openPostgres(url string) (*sql.DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.Tracer = statementCounter{}
	return stdlib.OpenDB(*config), nil
}

// byHand is the floor: one statement before the call and one after, on a pool that keeps 32 connections.
func byHand(ctx context.Context, db *sql.DB, c *fileverity.Client) (durable, error) {
	db.SetMaxOpenConns(journalGoroutines)
	db.SetMaxIdleConns(journalGoroutines)
	db.SetConnMaxIdleTime(time.Second) // the server takes only 100, from all contenders together
	_, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS by_hand (name text PRIMARY KEY, first_used timestamptz DEFAULT now(), answer bytea)")
	return func(ctx context.Context, name string) error {
		const before = "WITH added AS (INSERT INTO by_hand (name) VALUES ($1) ON CONFLICT DO NOTHING) SELECT answer FROM by_hand WHERE name = $1"
		var stored []byte
		if err := db.QueryRowContext(ctx, before, name).Scan(&stored); !errors.Is(err, sql.ErrNoRows) {
			return errors.Join(err, json.Unmarshal(stored, &answer{}))
		}
		analysis, err := c.CreateAnalysis(ctx, analysisParams, fileverity.WithIdempotencyKey(name))
		if err != nil {
			return err
		}
		return errorOf(db.ExecContext(ctx, "UPDATE by_hand SET answer = $2 WHERE name = $1", name, []byte(analysis.Response.Body)))
	}, err
}

func withJournal(c *fileverity.Client, journal *sqljournal.Journal) (*fileverity.Client, durable) {
	c, err := c.With(fileverity.WithJournal(journal))
	if err != nil {
		panic(err)
	}
	return c, func(ctx context.Context, name string) error {
		return errorOf(c.CreateAnalysis(ctx, analysisParams, fileverity.WithIntent(name)))
	}
}

// withDBOS makes the call the one step of a workflow, whose id is the name.
func withDBOS(ctx context.Context, url string, c *fileverity.Client) (dbos.Context, durable, error) {
	engine, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", DatabaseURL: url, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, nil, err
	}
	workflow := func(ctx dbos.Context, name string) (*fileverity.Analysis, error) {
		return dbos.RunAsStep(ctx, func(ctx context.Context) (*fileverity.Analysis, error) {
			return c.CreateAnalysis(ctx, analysisParams, fileverity.WithIdempotencyKey(name))
		})
	}
	dbos.RegisterWorkflow(engine, workflow)
	return engine, func(_ context.Context, name string) error {
		handle, err := dbos.RunWorkflow(engine, workflow, name, dbos.WithWorkflowID(name))
		if err != nil {
			return err
		}
		return errorOf(handle.GetResult())
	}, dbos.Launch(engine)
}
