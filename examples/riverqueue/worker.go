package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/fileverity/fileverity-go"
)

const (
	intentKind = "river-check"
	// snooze is how long a job waits for something that is not its own fault. A snooze uses up no attempt.
	snooze = time.Minute
)

type checkWorker struct {
	river.WorkerDefaults[checkArgs]
	db     *pgxpool.Pool
	client *fileverity.Client
}

// Work is safe to run again, and twice at once, at any time.
func (w *checkWorker) Work(ctx context.Context, job *river.Job[checkArgs]) error {
	err := w.check(ctx, job.Args.CheckID)
	if err == nil {
		return nil
	}
	log.Printf("check %d: %v", job.Args.CheckID, err)
	aboutTheAccount := []int{http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden}
	failure, isFromClient := errors.AsType[*fileverity.Error](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled): // a shutdown
		return river.JobSnooze(0)
	case !isFromClient, errors.Is(err, fileverity.ErrJournal): // the database
		return river.JobSnooze(snooze)
	case slices.Contains(aboutTheAccount, failure.StatusCode) && failure.Code != fileverity.ErrKeyExpired:
		return river.JobSnooze(snooze)
	case failure.Retryable() && failure.RetryAfter > 0:
		return river.JobSnooze(failure.RetryAfter)
	case failure.Retryable() && job.Attempt < job.MaxAttempts:
		return err
	}

	// The job's context may be what ran out, and the record must be marked all the same.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	const mark = `UPDATE checks SET state = 'needs_review', problem = $2 WHERE id = $1 AND state <> 'done'`
	if _, dbErr := w.db.Exec(ctx, mark, job.Args.CheckID, err.Error()); dbErr != nil {
		return river.JobSnooze(snooze)
	}
	return river.JobCancel(err)
}

func (w *checkWorker) check(ctx context.Context, id int64) error {
	const query = `SELECT file_name, content, idempotency_key FROM checks WHERE id = $1 AND state = ANY($2)`
	var name, key string
	var content []byte
	err := w.db.QueryRow(ctx, query, id, statesToWorkOn(w.client)).Scan(&name, &content, &key)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // another job has settled it
	}
	if err != nil {
		return err
	}

	// Under the intent, this resumes wherever an earlier job stopped.
	analysis, err := w.client.AnalyzeFile(ctx, paramsFor(name, content), fileverity.WithIntent(intentKind, key))
	if err != nil {
		return err
	}

	if w.client.TestMode() {
		_, err = w.db.Exec(ctx, `UPDATE checks SET state = 'sampled', sample = $2 WHERE id = $1 AND state = 'pending'`, id, analysis.Response.Body)
		return err
	}
	_, err = w.db.Exec(ctx, `UPDATE checks SET state = 'done', analysis_id = $2, result = $3, problem = NULL WHERE id = $1`, id, analysis.ID, analysis.Response.Body)
	return err
}

func paramsFor(name string, content []byte) fileverity.SubmitFileParams {
	upload := fileverity.UploadFileParams{Source: fileverity.FromBytes(name, content)}
	return fileverity.SubmitFileParams{Upload: upload, Model: "fvimg-2"}
}

// statesToWorkOn gives a live key the checks that only a test key has seen.
func statesToWorkOn(client *fileverity.Client) []string {
	if client.TestMode() {
		return []string{"pending"}
	}
	return []string{"pending", "sampled"}
}
