package main

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/fileverity/fileverity-go"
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
	_, err = db.Exec(ctx, schema)
	return err
}

// enqueue stores a file with its key and queues its job, both or neither.
func enqueue(ctx context.Context, db *pgxpool.Pool, name string, content []byte) (id int64, err error) {
	queue, err := river.NewClient(riverpgxv5.New(db), &river.Config{})
	if err != nil {
		return 0, err
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		const insert = `INSERT INTO checks (file_name, content, idempotency_key) VALUES ($1, $2, $3) RETURNING id`
		if err := tx.QueryRow(ctx, insert, name, content, fileverity.NewIdempotencyKey()).Scan(&id); err != nil {
			return err
		}
		_, err := queue.InsertTx(ctx, tx, checkArgs{CheckID: id}, nil)
		return err
	})
	return id, err
}
