package main

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

//go:embed schema.sql
var schema string

// checkArgs names the record and nothing else, so any number of jobs for it are one intent.
type checkArgs struct {
	CheckID int64 `json:"check_id"`
}

func (checkArgs) Kind() string { return "fileverity_check" }

func migrate(ctx context.Context, db *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(db), nil)
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	if _, err := db.Exec(ctx, schema); err != nil {
		return err
	}
	_, err = openJournal(ctx, db)
	return err
}

func openJournal(ctx context.Context, db *pgxpool.Pool) (*sqljournal.Journal, error) {
	return sqljournal.Postgres(ctx, stdlib.OpenDBFromPool(db))
}

// checks is the table of that name and its queue.
type checks struct {
	db    *pgxpool.Pool
	queue *river.Client[pgx.Tx]
}

func openChecks(db *pgxpool.Pool, config *river.Config) (checks, error) {
	queue, err := river.NewClient(riverpgxv5.New(db), config)
	return checks{db, queue}, err
}

// queueEach runs a statement that returns ids of checks, and queues a job for each, all or nothing.
func (c checks) queueEach(ctx context.Context, statement string, args ...any) (ids []int64, err error) {
	err = pgx.BeginFunc(ctx, c.db, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, statement, args...) // CollectRows reports its error
		ids, err = pgx.CollectRows(rows, pgx.RowTo[int64])
		if err != nil || len(ids) == 0 {
			return err
		}
		jobs := make([]river.InsertManyParams, len(ids))
		for i, id := range ids {
			jobs[i].Args = checkArgs{CheckID: id}
		}
		_, err := c.queue.InsertManyTx(ctx, tx, jobs)
		return err
	})
	return ids, err
}

// enqueue names the check by a UUID, since two databases that share a workspace would have the same ids.
func (c checks) enqueue(ctx context.Context, name string, content []byte) (id int64, err error) {
	const insert = `INSERT INTO checks (file_name, content, idempotency_key) VALUES ($1, $2, $3) RETURNING id`
	ids, err := c.queueEach(ctx, insert, name, content, fileverity.NewIdempotencyKey())
	if err != nil {
		return 0, err
	}
	return ids[0], nil
}

// queueOrphans finds unfinished checks that have no job, as when a worker is killed during a job's last attempt.
func (c checks) queueOrphans(ctx context.Context, client *fileverity.Client) error {
	_, err := c.queueEach(ctx, `
		SELECT id FROM checks WHERE state = ANY($1)
		EXCEPT SELECT (args->>'check_id')::bigint FROM river_job WHERE kind = $2 AND finalized_at IS NULL`, statesToWorkOn(client), checkArgs{}.Kind())
	return err
}
