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
)

var errRowLocked = errors.New("another transaction holds a lock on the intent's row, or a trigger drops the write")

// writer is a database as the queue sees it.
type writer interface {
	// lanes is how many groups may be under way at once.
	lanes() int
	// writeNext gets a connection, and only then takes a group, so that no swap waits for one slow connection.
	// It ends with the queue's finish, finishLate, fail or failWaiting.
	writeNext(q *queue)
	whyNoConnection() error
}

// queue hands waiting swaps to a writer. A group is the swaps that share one commit, and a lane is a goroutine that
// writes one group after another. A swap goes alone while a lane is free, and otherwise in the next group.
type queue struct {
	writer writer

	mu   sync.Mutex
	rows map[string]*row // by ID
	// ready has the rows that wait for a lane: first those of rank endsCall, and then all others.
	// A row may be listed twice, or have nothing left to do.
	ready   [2][]*row
	running int // lanes, but for those whose statement is overdue
	writing int // those of them that have a group
}

// row has the swaps of one entry. Only one of them is sent at a time.
type row struct {
	id      string
	waiting []*swap
	// taken are the swaps under way. The first is sent, and its result also answers the others.
	taken []*swap
	busy  bool // under way, or pausing after a failure
}

func newQueue(w writer) *queue { return &queue{writer: w, rows: map[string]*row{}} }

func (q *queue) swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	s := newSwap(ctx, old, entry)
	if s.isAbandoned() {
		return fileverity.JournalEntry{}, ctx.Err()
	}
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
		q.schedule(r, s.rank)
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
	q.startLane()
}

func (q *queue) startLane() {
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

// tidy drops the swaps that are no longer needed, and sorts the rest. If none is left, it forgets the row and reports false.
func (q *queue) tidy(r *row) bool {
	r.waiting = slices.DeleteFunc(r.waiting, (*swap).isNeedless)
	slices.SortStableFunc(r.waiting, func(a, b *swap) int { return cmp.Compare(a.rank, b.rank) })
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

// findings has what a group's entries hold after its statement, by ID. An absent entry is there as the zero entry.
// An ID is missing if the statement settled nothing about it.
type findings map[string]fileverity.JournalEntry

// finish answers a group. A swap whose old revision is still stored was not tried or met a lock, and goes again.
func (q *queue) finish(group []*swap, found findings) {
	q.endGroup(group, func(s *swap, wasSent bool) {
		entry, settled := found.settle(s)
		switch {
		case settled && wasSent:
			s.end(entry, nil)
		case settled:
			entry.Record = bytes.Clone(entry.Record)
			entry.Answer = bytes.Clone(entry.Answer)
			s.end(entry, nil)
		case wasSent:
			s.failed(errRowLocked, giveUpAfter)
		}
	})
}

func (f findings) settle(s *swap) (_ fileverity.JournalEntry, settled bool) {
	entry, ok := f[s.entry.ID]
	return entry, ok && entry.Revision != s.old
}

// resend has a group's swaps sent again, while the statement that is overdue goes on. Its lane makes way for another,
// and must end with finishLate.
func (q *queue) resend(group []*swap) {
	q.mu.Lock()
	q.running--
	for _, s := range group {
		s.resends++
	}
	q.startLane()
	q.mu.Unlock()
	q.fail(group, errNoAnswer, giveUpAfter)
}

// finishLate answers the swaps of an overdue statement, unless a later one was quicker.
func (q *queue) finishLate(group []*swap, found findings) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running++
	for _, s := range group {
		if entry, settled := found.settle(s); settled {
			s.end(entry, nil)
		}
	}
}

// fail has a group's swaps tried again, until each has been failing for retryFor. One swap may be the cause,
// so they go in groups of half the size, and only a swap that fails alone gets the error.
func (q *queue) fail(group []*swap, err error, retryFor time.Duration) {
	if len(group) > 1 {
		retryFor = giveUpAfter
	}
	q.endGroup(group, func(s *swap, _ bool) {
		s.groupLimit = (len(group) + 1) / 2
		s.failed(err, retryFor)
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
		for _, s := range r.waiting {
			if s.mayHaveLanded() { // giving up would leave a doubt, so it waits for a server that restarts
				s.endAfter(giveUpAfter, err)
			} else {
				s.endAfter(retryFor, err)
			}
		}
	}
}

// endGroup passes each swap that was taken to settle, and puts those that it did not end back at the front of their row.
func (q *queue) endGroup(group []*swap, settle func(s *swap, wasSent bool)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writing--
	for _, sent := range group {
		r := q.rows[sent.entry.ID]
		for _, s := range r.taken {
			settle(s, s == sent)
		}
		r.waiting = append(r.taken, r.waiting...)
		r.taken = nil
		if sent.ended {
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
		q.schedule(r, r.waiting[0].rank)
	}
}

// pauseAfter is random, up to 2 ms after one failure, 4 ms after two, and 512 ms at most.
func pauseAfter(failures int) time.Duration { return rand.N(time.Millisecond << min(failures, 9)) }
