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

// queue holds the changes that wait for one entry. The caller that holds its lock writes them all.
type queue struct {
	lock    chan struct{} // a channel, so that a caller can stop waiting for it
	latest  version       // what the last write left in the store; lock guards it
	waiting []*ticket
	members int
}

type ticket struct {
	change change
	seen   int64 // the revision that its caller saw last

	done   chan struct{}
	stored version
	err    error
}

// update applies c to the intent's record, and returns what is stored then. seen is the version that the caller saw last.
// If ctx ends first, another caller may still write the change, as a store may finish a write that was given up.
func (j *Journal) update(ctx context.Context, name Name, seen version, c change) (version, error) {
	if err := ctx.Err(); err != nil {
		return version{}, err
	}
	mine := &ticket{change: c, seen: seen.entry.Revision, done: make(chan struct{})}
	q := j.queues.join(name.id, mine)
	defer j.queues.leave(name.id, q)

	select {
	case <-mine.done:
		return mine.stored, mine.err
	case <-ctx.Done():
		return version{}, ctx.Err()
	case q.lock <- struct{}{}:
		defer func() { <-q.lock }()
	}
	select {
	case <-mine.done: // the last holder of the lock has written it
		return mine.stored, mine.err
	default:
		return j.writeWaiting(ctx, name, seen, q)
	}
}

// writeWaiting writes all the changes in the queue, under its lock.
func (j *Journal) writeWaiting(ctx context.Context, name Name, seen version, q *queue) (version, error) {
	tickets, changes := j.queues.peek(q)
	base := seen
	if q.latest.exists() {
		base = q.latest
	}
	isGuess := !base.exists() || slices.ContainsFunc(tickets, func(t *ticket) bool { return t.seen != base.entry.Revision })
	stored, err := j.write(ctx, name, base, isGuess, changes)
	q.latest = stored
	// If only this caller has run out of time, the others stay in the queue and one of them writes next.
	if err == nil || ctx.Err() == nil {
		j.queues.complete(q, tickets, stored, err)
	}
	return stored, err
}

func (all *queues) join(id string, t *ticket) *queue {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[string]*queue{}
	}
	q := all.byID[id]
	if q == nil {
		q = &queue{lock: make(chan struct{}, 1)}
		all.byID[id] = q
	}
	q.members++
	q.waiting = append(q.waiting, t)
	return q
}

func (all *queues) peek(q *queue) (tickets []*ticket, changes []change) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, t := range q.waiting {
		changes = append(changes, t.change)
	}
	return slices.Clone(q.waiting), changes
}

// complete ends the tickets that peek returned, which are still the first in the queue.
func (all *queues) complete(q *queue, tickets []*ticket, stored version, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q.waiting = q.waiting[len(tickets):]
	for _, t := range tickets {
		t.stored, t.err = stored, err
		close(t.done)
	}
}

func (all *queues) leave(id string, q *queue) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q.members--
	if q.members == 0 {
		delete(all.byID, id)
	}
}
