package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

const (
	// maxFailuresInARow ends a run during an outage, when each further file would only fail too.
	maxFailuresInARow = 20
	// waitAfterInterrupt is how long an interrupted run still waits for analyses. Their ids are stored, so the next run can go on.
	waitAfterInterrupt = 3 * time.Second
)

// Interrupts are the two ways in which the user ends a run.
type Interrupts struct {
	// First ends when no more files are to be started, and Second when the requests under way are to be dropped.
	First, Second context.Context
}

type runner struct {
	Batch
	client   *fileverity.Client
	budget   *budget
	finished func(*File)

	running        context.Context         // ends when no more files are to be started
	stop           context.CancelCauseFunc // ends running, and lets the files under way finish
	waiting        context.Context         // ends when analyses are no longer waited for
	failuresInARow atomic.Int32
}

// Run carries out the plan, and calls finished for each file once its State is set.
// It returns an error if the run ended before every file had its turn.
func (b Batch) Run(interrupts Interrupts, client *fileverity.Client, plan *Plan, finished func(*File)) error {
	client, err := client.With(fileverity.WithJournal(b.Results), fileverity.WithAttemptHook(traceAttempt))
	if err != nil {
		return err
	}
	r := &runner{Batch: b, client: client, budget: newBudget(b.MaxChecks), finished: finished}
	r.running, r.stop = context.WithCancelCause(interrupts.First)
	defer r.stop(nil)

	waiting, stopWaiting := context.WithCancel(interrupts.Second)
	defer stopWaiting()
	unwatch := context.AfterFunc(interrupts.First, func() { time.AfterFunc(waitAfterInterrupt, stopWaiting) })
	defer unwatch()
	r.waiting = waiting

	for _, f := range plan.Files {
		if f.Skipped == "" && f.Problem != nil && !f.needsJob() { // it could not be read
			r.stopIfUnwritten(r.failByItself(f))
		}
	}
	inParallel(r.running, b.Concurrency, plan.Jobs, func(job Job) { r.stopIfUnwritten(r.runJob(interrupts.Second, job)) })

	if r.budget.refused.Load() {
		r.stop(fmt.Errorf("-max-checks allows %d", b.MaxChecks))
	}
	if r.running.Err() != nil {
		return fmt.Errorf("stopped early, and the next run resumes: %w", context.Cause(r.running))
	}
	return nil
}

func (r *runner) stopIfUnwritten(err error) {
	if err != nil {
		r.stop(fmt.Errorf("the results file cannot be written: %w", err))
	}
}

// runJob takes a job as far as it can go, and records where each of its files ended. Its error is that of the results file.
func (r *runner) runJob(ctx context.Context, job Job) error {
	if at := r.Results.Check(job.sum()).Result; at != 0 { // another path with these bytes has the result
		line, err := r.Results.Read(at)
		if err != nil {
			return err
		}
		return r.succeed(job, line)
	}

	mayCost := r.CostOf(job) != Free
	if mayCost && !r.budget.reserve(r.running) {
		return nil
	}
	outcome := r.check(ctx, job)
	if mayCost {
		r.budget.settle(outcome.sentPaidRequest && r.Results.Check(job.sum()).MayBeBilled)
	}
	if errors.Is(outcome.err, fileverity.ErrJournal) {
		return outcome.err
	}
	wasInterrupted := errors.Is(outcome.err, context.Canceled) && r.waiting.Err() != nil
	if wasInterrupted {
		return nil // the journal's last line says where it stands
	}
	r.stopIfHopeless(outcome)

	sent, err := r.Results.Sent(job.sum())
	switch {
	case err != nil:
		return err
	case outcome.err == nil:
		job[0].Replayed = outcome.replayed
		return r.succeed(job, results.Line{State: results.Done, Intent: sent.Intent, Replayed: outcome.replayed, Result: outcome.result})
	}
	return r.fail(job, sent.Intent, outcome)
}

// stopIfHopeless stops the run on a failure that every other file would meet too.
func (r *runner) stopIfHopeless(outcome outcome) {
	failure, isFromClient := errors.AsType[*fileverity.Error](outcome.err)
	switch {
	case outcome.err == nil:
		r.failuresInARow.Store(0)
	case !isFromClient:
	case failure.StatusCode == http.StatusUnauthorized, failure.StatusCode == http.StatusForbidden:
		r.stop(fmt.Errorf("the service refused the API key: %w", failure))
	case failure.StatusCode == http.StatusPaymentRequired:
		r.stop(fmt.Errorf("the service asks for payment: %w", failure))
	case outcome.foundNoEndpoint, failure.StatusCode/100 == 3:
		r.stop(fmt.Errorf("the service is not at %s: correct FILEVERITY_BASE_URL, which ends in /v1: %w", r.client.BaseURL(), failure))
	case failure.Retryable() && r.failuresInARow.Add(1) >= maxFailuresInARow:
		r.stop(fmt.Errorf("the service at %s failed %d files in a row", r.client.BaseURL(), maxFailuresInARow))
	}
}

func (r *runner) succeed(job Job, line results.Line) error {
	for _, f := range job {
		line.Path = f.Path
		if err := r.Results.Write(line); err != nil {
			return err
		}
		f.State = results.Done
		f.Problem = nil
		r.finished(f)
	}
	return nil
}

func (r *runner) fail(job Job, intent results.Intent, outcome outcome) error {
	line := results.Line{State: results.Failed, Intent: intent, FileID: outcome.fileID, WrongURL: outcome.wrongURL}
	failure, isFromClient := errors.AsType[*fileverity.Error](outcome.err)
	if isFromClient && failure.Outcome == fileverity.OutcomeRan {
		line.Body = string(failure.Body)
	}

	problem := outcome.err
	goneAndExpired := errors.Is(problem, errGone) && r.hasExpired(job.sum())
	switch {
	case goneAndExpired && r.Release:
		line.Intent = results.Intent{} // the path no longer stands for those bytes
		problem = errors.New("it is gone, so -release has nothing to send, and later runs leave it out")
	case goneAndExpired, errors.Is(problem, fileverity.ErrKeyExpired):
		line.State = results.Unknown
		problem = errors.New("it may have been billed, and its key has expired: -release accepts one more charge at most")
	case errors.Is(problem, fileverity.ErrAnalysisFailed), errors.Is(problem, fileverity.ErrAnalysisCanceled):
		// The results file knows a failed analysis by this code, so the message must have it.
		problem = fmt.Errorf("%s gave no result (%s): -release pays for another analysis", intent.AnalysisID, string(failure.Code))
	}

	var errs []error
	for _, f := range job {
		if f.Problem != nil {
			errs = append(errs, r.failByItself(f))
			continue
		}
		f.Problem = problem
		errs = append(errs, r.record(f, line))
	}
	return cmp.Or(errs...)
}

// failByItself records a problem of the file, not of its check: it was edited, or cannot be read.
// If the path may have been billed, the line repeats that intent, so that later runs still know of it.
func (r *runner) failByItself(f *File) error {
	line := results.Line{State: results.Failed}
	if f.edited {
		line.State = results.Edited
	}
	if history := r.Results.History(f.Path); history.Bound {
		sent, err := r.Results.Sent(history.Sum)
		if err != nil {
			return err
		}
		line.Intent = sent.Intent
	}
	return r.record(f, line)
}

// record writes a line about a file's problem, unless the last run said the same.
func (r *runner) record(f *File, line results.Line) error {
	line.Path = f.Path
	line.Error = f.Problem.Error()
	f.State = line.State
	r.finished(f)

	last, err := r.Results.Read(r.Results.History(f.Path).Last)
	isRepeat := last.State == line.State && last.Failure == line.Failure && last.Key == line.Key
	if err != nil || isRepeat {
		return err
	}
	return r.Results.Write(line)
}
