package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/fileverity/fileverity-go"
)

// Nobody knows how long the vendor keeps an analysis. So the server waits for each one, even if no caller asks for it,
// and the journal keeps the findings.

// startCollecting first notes the claim in the database, so that the wait outlives a restart.
func (c claims) startCollecting(ctx context.Context, id string) error {
	if err := c.store.addUnfinished(ctx, id); err != nil {
		return err
	}
	go c.collect(id)
	return nil
}

func (c claims) resumeCollecting(ctx context.Context) error {
	ids, err := c.store.unfinished(ctx)
	for _, id := range ids {
		go c.collect(id)
	}
	return err
}

// collect leaves a claim that it cannot finish to the next request for it, or to the next start.
func (c claims) collect(id string) {
	ctx, cancel := context.WithTimeout(c.background, 24*time.Hour)
	defer cancel()
	analysisID, err := c.analysisID(ctx, id)
	if err == nil {
		_, err = c.client.WaitForAnalysis(ctx, analysisID, fileverity.WithIntent(intentKind, id), fileverity.WithMaxRetryAfter(time.Hour))
	}
	isFinished := err == nil || errors.Is(err, fileverity.ErrAnalysisFailed) || errors.Is(err, fileverity.ErrAnalysisCanceled)
	if isFinished || errors.Is(err, fileverity.ErrIntentErased) {
		err = c.store.removeUnfinished(ctx, id)
	}
	if err != nil {
		log.Println("collecting findings:", err)
	}
}
