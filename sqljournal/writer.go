package sqljournal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fileverity/fileverity-go"
)

const (
	maxGroup      = 32
	maxGroupBytes = 4 << 20

	// groupTimeout frees a lane from a database that hangs. A group serves many callers, so it has none's context.
	groupTimeout = 30 * time.Second
)

// swap is one call of Swap. write sets stored.
type swap struct {
	old           int64
	entry, stored fileverity.JournalEntry
	err           error
	done          chan struct{}
}

// writer sends waiting swaps to the database in groups, on a few lanes. A lone swap goes at once. Under load, many share
// one flush to disk, and the journal needs no more connections than database/sql keeps open by default.
type writer struct {
	lanes int
	// write gets swaps of different entries.
	write func(context.Context, []*swap) error

	mu      sync.Mutex
	running int
	waiting []*swap
	writing map[string]bool // by ID, so that the swaps of one entry land in the order in which they came
}

func (w *writer) swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if err := ctx.Err(); err != nil {
		return fileverity.JournalEntry{}, err
	}
	s := &swap{old: old, entry: entry, done: make(chan struct{})}
	w.mu.Lock()
	if w.waiting = append(w.waiting, s); w.running < w.lanes {
		w.running++
		go w.runLane()
	}
	w.mu.Unlock()

	select {
	case <-s.done:
		return s.stored, s.err
	case <-ctx.Done():
		w.mu.Lock()
		defer w.mu.Unlock()
		w.waiting = slices.DeleteFunc(w.waiting, func(other *swap) bool { return other == s })
		return fileverity.JournalEntry{}, ctx.Err()
	}
}

func (w *writer) runLane() {
	for group := w.nextGroup(nil); len(group) > 0; group = w.nextGroup(group) {
		ctx, cancel := context.WithTimeout(context.Background(), groupTimeout)
		err := w.write(ctx, group)
		cancel()
		for _, s := range group {
			s.err = err
			close(s.done)
		}
	}
}

// nextGroup takes the oldest swaps that may go now. If there are none, the lane ends.
func (w *writer) nextGroup(written []*swap) (group []*swap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range written {
		delete(w.writing, s.entry.ID)
	}
	size := 0
	w.waiting = slices.DeleteFunc(w.waiting, func(s *swap) bool {
		if len(group) == maxGroup || size > maxGroupBytes || w.writing[s.entry.ID] {
			return false
		}
		group, size, w.writing[s.entry.ID] = append(group, s), size+len(s.entry.Answer), true
		return true
	})
	if len(group) == 0 {
		w.running--
	}
	return group
}
