package main

// This file carries over the checks that release 0.1.0 began. A new service needs none of it.
//
// That release had no journal. It sent a check's idempotency_key itself, and kept the key's first use and
// the analysis's id in the check's row. Release 0.2.0 left those in the row until a worker came to it.

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fileverity/fileverity-go"
)

//go:embed legacy.sql
var upgradeTable string

// withEarlierChecks upgrades before every command, so that a forgotten migrate cannot cost a second charge.
func withEarlierChecks(name string, next command) command {
	return func(ctx context.Context, db *pgxpool.Pool) error {
		if _, err := db.Exec(ctx, upgradeTable); err != nil {
			return err
		}
		// These two have no API key, and so cannot know whether the journal's live or test entries are meant.
		if name != "migrate" && name != "enqueue" {
			if err := carryOverAll(ctx, db); err != nil {
				return fmt.Errorf("carrying over the checks of release 0.1.0: %w", err)
			}
		}
		return next(ctx, db)
	}
}

type earlierCheck struct {
	Key        string
	FirstUsed  time.Time
	AnalysisID string
}

func carryOverAll(ctx context.Context, db *pgxpool.Pool) error {
	const undefinedTable, undefinedColumn = "42P01", "42703"
	rows, _ := db.Query(ctx, `
		SELECT idempotency_key, least(handed_over_first_used, $1), coalesce(analysis_id, '') FROM checks
		WHERE handed_over_first_used IS NOT NULL AND state <> 'done'`, time.Now()) // CollectRows reports its error
	earlier, err := pgx.CollectRows(rows, pgx.RowToStructByPos[earlierCheck])
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code == undefinedTable || failure.Code == undefinedColumn) {
		return nil // no earlier release has used this database
	}
	if err != nil {
		return err
	}

	client, err := newClient(ctx, db)
	if err != nil {
		return err
	}
	client, err = client.With(fileverity.WithMiddleware(func(http.RoundTripper) http.RoundTripper { return offline{} }))
	if err != nil {
		return err
	}
	for _, check := range earlier {
		if err := check.carryOver(ctx, db, client); err != nil {
			return err
		}
	}
	return nil
}

// carryOver puts the check in the journal: as a doubt, and then as answered if its analysis is known.
func (c earlierCheck) carryOver(ctx context.Context, db *pgxpool.Pool, client *fileverity.Client) error {
	intent, err := client.LookupIntent(ctx, intentKind, c.Key)
	if errors.Is(err, fileverity.ErrIntentNotFound) {
		intent, err = c.addDoubt(ctx, db, client)
	}
	if err != nil || intent.State != fileverity.EntryInDoubt || c.AnalysisID == "" {
		return err
	}
	answer, err := json.Marshal(map[string]string{"id": c.AnalysisID})
	if err != nil {
		return err
	}
	err = client.ResolveIntent(ctx, answer, intentKind, c.Key)
	if errors.Is(err, fileverity.ErrInvalidArgument) {
		return nil // another worker has just given it the answer
	}
	return err
}

// addDoubt makes the call that 0.1.0 made. The journal takes over its key before any send, and the offline client sends nothing.
func (c earlierCheck) addDoubt(ctx context.Context, db *pgxpool.Pool, client *fileverity.Client) (fileverity.Intent, error) {
	var name string
	var content []byte
	if err := db.QueryRow(ctx, `SELECT file_name, content FROM checks WHERE idempotency_key = $1`, c.Key).Scan(&name, &content); err != nil {
		return fileverity.Intent{}, err
	}
	_, submitErr := client.SubmitFile(ctx, paramsFor(name, content), fileverity.WithRetrySchedule(),
		fileverity.WithIntent(intentKind, c.Key), fileverity.WithIdempotencyKey(c.Key), fileverity.WithKeyFirstUsed(c.FirstUsed))
	if errors.Is(submitErr, fileverity.ErrInvalidArgument) {
		return fileverity.Intent{}, nil // the file cannot be sent, so no worker can pay for it either
	}
	intent, err := client.LookupIntent(ctx, intentKind, c.Key)
	if err != nil {
		return intent, errors.Join(submitErr, err)
	}
	return intent, nil
}

type offline struct{}

func (offline) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, errors.New("nothing is sent while checks are carried over")
}
