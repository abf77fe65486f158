package sqljournal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fileverity/fileverity-go"
)

const (
	maxGroup      = 64
	maxGroupBytes = 1 << 20

	// onlyRead is the old revision of a swap that stands for a Get. No entry has it, so nothing is written.
	onlyRead = -1
)

var errRowLocked = errors.New("another transaction holds a lock on the intent's row, or a trigger drops the write")

// writer is a database as the queue sees it.
type writer interface {
	// lanes is how many groups may be under way at once.
	lanes() int
	// writeNext gets a connection, and only then takes a group, so that no swap waits for one slow connection.
	// It ends with the queue's finish, fail or failWaiting.
	writeNext(q *queue)
	whyNoConnection() error
}

// queue hands waiting swaps to a writer. A swap goes alone while a lane is free, and otherwise in the next group.
type queue struct {
	writer writer

	mu   sync.Mutex
	rows map[string]*row // by ID
	// ready has the rows that wait for a lane, in two classes: those where a call ends, and the others.
	// A row may be listed twice, or have nothing left to do.
	ready   [2][]*row
	running int // lanes
	writing int // lanes that have a group
}

// row has the swaps of one entry. Only one of them is sent at a time.
type row struct {
	id      string
	waiting []*swap
	// taken are the swaps under way. The first is sent, and its result also answers the others.
	taken []*swap
	busy  bool // under way, or pausing after a failure
}

// swap is one call of Swap.
type swap struct {
	old   int64
	entry fileverity.JournalEntry
	ctx   context.Context
	done  chan swapResult

	groupLimit   int
	failures     int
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

func (s *swap) callerLeft() bool { return s.ctx.Err() != nil }

func newQueue(w writer) *queue { return &queue{writer: w, rows: map[string]*row{}} }

func (q *queue) swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if err := ctx.Err(); err != nil {
		return fileverity.JournalEntry{}, err
	}
	s := &swap{old: old, entry: entry, ctx: ctx, done: make(chan swapResult, 1), groupLimit: maxGroup}
	q.add(s)
	select {
	case result := <-s.done:
		return result.stored, result.err
	case <-ctx.Done():
		return fileverity.JournalEntry{}, fmt.Errorf("%w: %w", ctx.Err(), q.whyLate(s))
	}
}

func (q *queue) add(s *swap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.rows[s.entry.ID]
	if r == nil {
		r = &row{id: s.entry.ID}
		q.rows[r.id] = r
	}
	r.waiting = append(r.waiting, s)
	if !r.busy {
		q.schedule(r, s.rank())
	}
}

func (q *queue) whyLate(s *swap) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case s.failure != nil:
		return s.failure
	case q.writing == 0:
		return q.writer.whyNoConnection()
	}
	return errNoAnswer
}

// schedule lists a row as ready, and starts a lane if one is free.
func (q *queue) schedule(r *row, rank int) {
	class := min(rank, beginsCall)
	q.ready[class] = append(q.ready[class], r)
	if q.running < q.writer.lanes() {
		q.running++
		go func() {
			for q.laneGoesOn() {
				q.writer.writeNext(q)
			}
		}()
	}
}

func (q *queue) laneGoesOn() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running <= q.writer.lanes() && q.nextReady() != nil {
		return true
	}
	q.running--
	return false
}

// nextReady returns the row whose turn it is, with the swap to send at the front, or nil.
func (q *queue) nextReady() *row {
	for class := range q.ready {
		for len(q.ready[class]) > 0 {
			if r := q.ready[class][0]; !r.busy && q.tidy(r) {
				return r
			}
			q.ready[class] = q.ready[class][1:]
		}
	}
	return nil
}

// tidy drops the swaps whose callers have left, and sorts the rest. It forgets a row that has none, and reports false.
func (q *queue) tidy(r *row) bool {
	r.waiting = slices.DeleteFunc(r.waiting, (*swap).callerLeft)
	slices.SortStableFunc(r.waiting, func(a, b *swap) int { return cmp.Compare(a.rank(), b.rank()) })
	if len(r.waiting) == 0 && q.rows[r.id] == r {
		delete(q.rows, r.id)
	}
	return len(r.waiting) > 0
}

// take returns the next swaps to send, each of another entry. There are none if another lane was quicker.
func (q *queue) take() (group []*swap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limit, size := maxGroup, 0
	for r := q.nextReady(); r != nil && size < maxGroupBytes; r = q.nextReady() {
		s := r.waiting[0]
		limit = min(limit, s.groupLimit)
		if len(group) >= limit {
			break
		}
		group = append(group, s)
		size += len(s.entry.Answer)
		r.busy = true
		r.taken, r.waiting = r.waiting, nil
	}
	if len(group) > 0 {
		q.writing++
	}
	return group
}

// underWay counts the groups that were taken and have not ended.
func (q *queue) underWay() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.writing
}

// finish answers a group with what its entries hold now, by ID. A swap whose old revision is still stored
// was not tried or met a lock, and goes again.
func (q *queue) finish(group []*swap, stored map[string]fileverity.JournalEntry) {
	q.endGroup(group, func(s *swap, wasSent bool) (again bool) {
		entry := stored[s.entry.ID]
		if entry.Revision == s.old {
			return !wasSent || s.failed(errRowLocked, giveUpAfter)
		}
		if !wasSent {
			entry.Record = bytes.Clone(entry.Record)
			entry.Answer = bytes.Clone(entry.Answer)
		}
		s.done <- swapResult{stored: entry}
		return false
	})
}

// fail has a group's swaps tried again, until each has been failing for retryFor. One swap may be the cause,
// so they go in groups of half the size, and only a swap that fails alone gets the error.
func (q *queue) fail(group []*swap, err error, retryFor time.Duration) {
	if len(group) > 1 {
		retryFor = giveUpAfter
	}
	q.endGroup(group, func(s *swap, _ bool) (again bool) {
		s.groupLimit = (len(group) + 1) / 2
		return s.failed(err, retryFor)
	})
}

// failWaiting is for a lane that got no connection. That concerns the waiting swaps only if no other lane has one.
func (q *queue) failWaiting(err error, retryFor time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.writing > 0 {
		return
	}
	for _, r := range q.rows {
		r.waiting = slices.DeleteFunc(r.waiting, func(s *swap) bool { return !s.keepsWaiting(err, retryFor) })
	}
}

// failed counts an attempt, and reports whether the swap goes again.
func (s *swap) failed(err error, retryFor time.Duration) bool {
	s.failures++
	return s.keepsWaiting(err, retryFor)
}

// keepsWaiting gives err to the caller once the swap has been failing for retryFor.
func (s *swap) keepsWaiting(err error, retryFor time.Duration) bool {
	if s.failure == nil {
		s.firstFailure = time.Now()
	}
	s.failure = err
	if time.Since(s.firstFailure) < retryFor {
		return true
	}
	s.done <- swapResult{err: err}
	return false
}

// endGroup passes each swap that was taken to settle, and puts those that go again back at the front of their row.
func (q *queue) endGroup(group []*swap, settle func(s *swap, wasSent bool) (again bool)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writing--
	for _, sent := range group {
		r := q.rows[sent.entry.ID]
		again := slices.DeleteFunc(r.taken, func(s *swap) bool { return !settle(s, s == sent) })
		r.waiting = append(again, r.waiting...)
		r.taken = nil
		if !slices.Contains(again, sent) {
			q.reopen(r)
			continue
		}
		time.AfterFunc(pauseAfter(sent.failures), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.reopen(r)
		})
	}
}

func (q *queue) reopen(r *row) {
	r.busy = false
	if q.tidy(r) {
		q.schedule(r, r.waiting[0].rank())
	}
}

// pauseAfter is random, up to 2 ms after one failure, 4 ms after two, and 512 ms at most.
func pauseAfter(failures int) time.Duration { return rand.N(time.Millisecond << min(failures, 9)) }
