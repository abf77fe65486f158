package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/fileverity/fileverity-go"
)

// decision is what a person decides about the intent of the check with that key.
type decision func(ctx context.Context, client *fileverity.Client, key string) error

// review records a decision about a check that needs review, and queues the check again.
func review(ctx context.Context, db *pgxpool.Pool, id string, decide decision) error {
	client, err := newClient(ctx, db)
	if err != nil {
		return err
	}
	table, err := openChecks(db, &river.Config{})
	if err != nil {
		return err
	}
	var key string
	err = db.QueryRow(ctx, `SELECT idempotency_key FROM checks WHERE id::text = $1 AND state = 'needs_review'`, id).Scan(&key)
	if errors.Is(err, pgx.ErrNoRows) {
		return fmt.Errorf("no check with the id %q needs review", id)
	}
	if err != nil {
		return err
	}
	if err := decide(ctx, client, key); err != nil {
		return err
	}
	_, err = table.queueEach(ctx, `UPDATE checks SET state = 'pending' WHERE idempotency_key = $1 AND state = 'needs_review' RETURNING id`, key)
	return err
}

// resolveWith gives the check an analysis that is paid for, whose findings a worker then fetches.
func resolveWith(analysisID string) decision {
	return func(ctx context.Context, client *fileverity.Client, key string) error {
		// The journal never replaces an answer, so a mistyped id must not reach it.
		analysis, err := client.GetAnalysis(ctx, analysisID)
		if err != nil {
			return err
		}
		return client.ResolveIntent(ctx, analysis.Response.Body, intentKind, key)
	}
}

// release accepts one more charge at most. Only an expired doubt needs that: any other check is simply tried again.
func release(ctx context.Context, client *fileverity.Client, key string) error {
	intent, err := client.LookupIntent(ctx, intentKind, key)
	switch {
	case errors.Is(err, fileverity.ErrIntentNotFound):
		return nil
	case intent.State == fileverity.EntryInDoubt && time.Now().After(intent.Expires):
		return client.ReleaseIntent(ctx, intentKind, key)
	case hasFailed(intent):
		return errors.New("its analysis ended with no result, and trying again would only repeat that: enqueue the file to pay for another")
	}
	return err
}

func hasFailed(intent fileverity.Intent) bool {
	var analysis fileverity.Analysis
	return intent.Answer.Decode(&analysis) == nil && slices.Contains([]string{"failed", "canceled", "cancelled"}, analysis.Status)
}
