package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/fileverity/fileverity-go"
)

// maxFailuresInARow ends a run during an outage, when each further file would only fail too.
const maxFailuresInARow = 20

type batch struct {
	options
	client  *fileverity.Client
	results *resultsFile
	budget  *budget
	tally   *tally

	running        context.Context
	stop           context.CancelCauseFunc // starts no more files, and lets those under way end
	failuresInARow atomic.Int32
}

// checkAll returns an error if the run ended before every file had its turn.
func (b *batch) checkAll(ctx context.Context, files []*file, groups []*group) error {
	b.running, b.stop = context.WithCancelCause(ctx)
	defer b.stop(nil)
	defer b.tally.showProgress(files)()
	stopOn := func(err error) {
		if err != nil {
			b.stop(fmt.Errorf("the results file cannot be written: %w", err))
		}
	}
	for _, f := range files {
		if !f.grouped && f.skipped == "" && b.running.Err() == nil {
			stopOn(b.fail(ctx, f, f.past.intent, f.problem))
		}
	}
	inParallel(b.running, b.concurrency, groups, func(g *group) { stopOn(b.settle(ctx, g)) })

	if b.budget.refused.Load() {
		b.stop(fmt.Errorf("-max-checks allows %d", b.maxChecks))
	}
	if b.running.Err() != nil {
		return fmt.Errorf("stopped early, and the same command resumes: %w", context.Cause(b.running))
	}
	return nil
}

// watch stops the run on a failure that every other file would meet too. err is nil for a success.
func (b *batch) watch(err error) {
	var failure *fileverity.Error
	switch {
	case err == nil:
		b.failuresInARow.Store(0)
	case !errors.As(err, &failure):
	case failure.StatusCode == http.StatusUnauthorized || failure.StatusCode == http.StatusForbidden:
		b.stop(fmt.Errorf("the service refused the API key: %w", err))
	case failure.StatusCode == http.StatusPaymentRequired:
		b.stop(fmt.Errorf("the service asks for payment: %w", err))
	case failure.Retryable() && b.failuresInARow.Add(1) >= maxFailuresInARow:
		b.stop(fmt.Errorf("the service failed %d files in a row", maxFailuresInARow))
	}
}
