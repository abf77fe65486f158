package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/fileverity/fileverity-go"
)

type checkWorker struct {
	river.WorkerDefaults[checkArgs]
	db     *pgxpool.Pool
	client *fileverity.Client
}

// Work is safe to run again, and twice at once, at any time.
func (w *checkWorker) Work(ctx context.Context, job *river.Job[checkArgs]) error {
	err := w.check(ctx, job.Args.CheckID)
	var failure *fileverity.Error
	switch {
	case !errors.As(err, &failure):
		return err // nil, or the database's, which River retries
	case failure.Retryable() && failure.RetryAfter > 0:
		return river.JobSnooze(failure.RetryAfter)
	case failure.Retryable() && job.Attempt < job.MaxAttempts:
		return err
	}

	// The job's context may be what ran out, and the record must be marked all the same.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	const mark = `UPDATE checks SET state = 'needs_review', problem = $2 WHERE id = $1 AND state = 'pending'`
	if _, dbErr := w.db.Exec(ctx, mark, job.Args.CheckID, err.Error()); dbErr != nil {
		return dbErr
	}
	return river.JobCancel(err)
}

func (w *checkWorker) check(ctx context.Context, id int64) error {
	var name, key, analysisID string
	var content []byte
	var firstUsed time.Time
	// The first use is committed before anything is sent, and is never moved.
	err := w.db.QueryRow(ctx, `
		UPDATE checks SET key_first_used = coalesce(key_first_used, now()) WHERE id = $1 AND state = 'pending'
		RETURNING file_name, content, idempotency_key, key_first_used, coalesce(analysis_id, '')`,
		id).Scan(&name, &content, &key, &firstUsed, &analysisID)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // another job has settled it
	}
	if err != nil {
		return err
	}

	if analysisID == "" {
		analysis, err := w.client.SubmitFile(ctx,
			fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes(name, content)}, Model: "fvimg-2"},
			fileverity.WithIdempotencyKey(key), fileverity.WithKeyFirstUsed(firstUsed))
		if err != nil {
			return err
		}
		// With the id stored, the job no longer depends on the key's 24 hours.
		analysisID = analysis.ID
		if _, err := w.db.Exec(ctx, `UPDATE checks SET analysis_id = $2 WHERE id = $1`, id, analysisID); err != nil {
			return err
		}
	}

	analysis, err := w.client.WaitForAnalysis(ctx, analysisID)
	if err != nil {
		return err
	}
	_, err = w.db.Exec(ctx, `UPDATE checks SET state = 'done', result = $2, problem = NULL WHERE id = $1`, id, analysis.Response.Body)
	return err
}
