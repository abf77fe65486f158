package sqljournal

import (
	"context"
	"time"

	"github.com/fileverity/fileverity-go"
)

// onlyRead is the old revision of a swap that stands for a Get. No entry has it, so nothing is written.
const onlyRead = -1

// swap is one call of Swap.
type swap struct {
	old   int64
	entry fileverity.JournalEntry
	ctx   context.Context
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

// The order in which swaps are served. An answer is paid for and has only seconds to be stored, while a new intent can wait.
const (
	endsCall = iota
	beginsCall
	reads
)

func (s *swap) rank() int {
	switch {
	case s.old == onlyRead:
		return reads
	case s.old == 0 && s.entry.State == fileverity.EntryInDoubt:
		return beginsCall
	}
	return endsCall
}

// isAbandoned reports whether the caller has left. An answer is paid for, so it is stored even then.
func (s *swap) isAbandoned() bool {
	return s.ctx.Err() != nil && s.entry.State != fileverity.EntryAnswered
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
