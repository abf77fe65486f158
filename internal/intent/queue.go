package intent

import (
	"context"
	"slices"
	"sync"
)

// queues lets the callers of one intent share their writes. If each of 300 callers swapped by itself,
// one would win in each round trip and 299 would try again.
type queues struct {
	mu   sync.Mutex
	byID map[string]*queue
}

// queue holds the changes that wait for one entry. The caller that has the turn writes them all.
type queue struct {
	journal *Journal
	name    Name
	members int // the mutex of queues guards it

	turn   chan struct{} // a lock that a caller can stop waiting for
	latest version       // what the last write left in the store; turn guards it

	mu      sync.Mutex
	waiting []*ticket
}

type ticket struct {
	change change
	seen   int64 // the revision that its caller saw last

	done   chan struct{}
	stored version
	err    error
}

// update is [queue.update] for a caller that needs the queue only once.
func (j *Journal) update(ctx context.Context, name Name, seen version, c change) (version, error) {
	if err := ctx.Err(); err != nil {
		return version{}, err
	}
	q := j.join(name)
	defer q.leave()
	return q.update(ctx, seen, c)
}

// join returns the intent's queue, which the caller must leave. All calls share one mutex here,
// so in a process that is short of CPU this can take seconds.
func (j *Journal) join(name Name) *queue {
	j.queues.mu.Lock()
	defer j.queues.mu.Unlock()
	q := j.queues.byID[name.id]
	if q == nil {
		q = &queue{journal: j, name: name, turn: make(chan struct{}, 1)}
		j.queues.byID[name.id] = q
	}
	q.members++
	return q
}

func (q *queue) leave() {
	all := &q.journal.queues
	all.mu.Lock()
	defer all.mu.Unlock()
	q.members--
	if q.members == 0 {
		delete(all.byID, q.name.id)
	}
}

// update applies c to the intent's record, and returns what is stored then. seen is the version that the caller saw last.
// If ctx ends first, another caller may still write the change, as a store may finish a write that was given up.
func (q *queue) update(ctx context.Context, seen version, c change) (version, error) {
	mine := &ticket{change: c, seen: seen.entry.Revision, done: make(chan struct{})}
	q.add(mine)

	select {
	case <-mine.done:
		return mine.stored, mine.err
	case <-ctx.Done():
		return version{}, ctx.Err()
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	}
	select {
	case <-mine.done: // the caller before has written it
		return mine.stored, mine.err
	default:
		return q.writeWaiting(ctx, seen)
	}
}

// writeWaiting writes all the changes in the queue. Its caller has the turn.
func (q *queue) writeWaiting(ctx context.Context, seen version) (version, error) {
	tickets, changes := q.peek()
	base := seen
	if q.latest.exists() {
		base = q.latest
	}
	isGuess := !base.exists() || slices.ContainsFunc(tickets, func(t *ticket) bool { return t.seen != base.entry.Revision })
	stored, err := q.journal.write(ctx, q.name, base, isGuess, changes)
	q.latest = stored
	// If only this caller has run out of time, the others stay in the queue and one of them writes next.
	if err == nil || ctx.Err() == nil {
		q.complete(tickets, stored, err)
	}
	return stored, err
}

func (q *queue) add(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, t)
}

func (q *queue) peek() (tickets []*ticket, changes []change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.waiting {
		changes = append(changes, t.change)
	}
	return slices.Clone(q.waiting), changes
}

// complete ends the tickets that peek returned, which are still the first in the queue.
func (q *queue) complete(tickets []*ticket, stored version, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = q.waiting[len(tickets):]
	for _, t := range tickets {
		t.stored, t.err = stored, err
		close(t.done)
	}
}
