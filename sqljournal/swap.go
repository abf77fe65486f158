package sqljournal

import (
	"bytes"
	"context"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/internal/intent"
)

// onlyRead is the old revision of a swap that stands for a Get. No entry has it, so nothing is written.
const onlyRead = -1

// swap is one call of Swap.
type swap struct {
	old   int64
	entry fileverity.JournalEntry
	ctx   context.Context
	rank  int
	done  chan swapResult

	// The queue's lock guards the rest.
	ended        bool
	groupLimit   int
	failures     int
	resends      int // the failures in which the database did not answer
	failure      error
	firstFailure time.Time
}

type swapResult struct {
	stored fileverity.JournalEntry
	err    error
}

// The ranks, in the order in which swaps are served. The end of a call has only seconds to be stored, while a new intent can wait.
const (
	endsCall = iota
	beginsCall
	reads
)

func newSwap(ctx context.Context, old int64, entry fileverity.JournalEntry) *swap {
	entry.Answer = bytes.Clone(entry.Answer) // the swap may outlive its caller
	s := &swap{old: old, entry: entry, ctx: ctx, rank: beginsCall, done: make(chan swapResult, 1), groupLimit: maxGroup}
	switch {
	case intent.EndsCall(ctx) || entry.State == fileverity.EntryAnswered:
		s.rank = endsCall
	case old == onlyRead:
		s.rank = reads
	}
	return s
}

// isAbandoned reports whether the caller has left. A write that ends a call is stored even then.
func (s *swap) isAbandoned() bool {
	outlivesCaller := s.rank == endsCall && s.old != onlyRead
	return s.ctx.Err() != nil && !outlivesCaller
}

func (s *swap) isNeedless() bool { return s.ended || s.isAbandoned() }

func (s *swap) mayHaveLanded() bool { return s.failures > 0 && s.old != onlyRead }

// end gives the caller its result, unless it has one.
func (s *swap) end(stored fileverity.JournalEntry, err error) {
	if !s.ended {
		s.ended = true
		s.done <- swapResult{stored, err}
	}
}

// failed counts an attempt. The swap goes again until it has been failing for retryFor.
func (s *swap) failed(err error, retryFor time.Duration) {
	s.failures++
	s.endAfter(retryFor, err)
}

// endAfter gives err to the caller once the swap has been failing for retryFor.
func (s *swap) endAfter(retryFor time.Duration, err error) {
	if s.failure == nil {
		s.firstFailure = time.Now()
	}
	s.failure = err
	if time.Since(s.firstFailure) >= retryFor {
		s.end(fileverity.JournalEntry{}, err)
	}
}
