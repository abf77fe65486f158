package check

import (
	"context"
	"sync/atomic"
)

// NoCap is the MaxChecks of a run that may pay for any number.
const NoCap = -1

// budget caps the checks of a run. A check holds its place before it is sent, and gives it back if it was not billed.
type budget struct {
	places    chan struct{} // nil if there is no cap
	spent     atomic.Int64
	exhausted chan struct{} // closed once every place is spent
	refused   atomic.Bool   // a check has had to be left out
}

func newBudget(checks int) *budget {
	b := &budget{exhausted: make(chan struct{})}
	if checks != NoCap {
		b.places = make(chan struct{}, checks)
	}
	if checks == 0 {
		close(b.exhausted)
	}
	return b
}

// reserve takes a place. If checks under way hold them all, it waits, since one of those may not be billed.
func (b *budget) reserve(ctx context.Context) bool {
	if b.places == nil {
		return true
	}
	select {
	case b.places <- struct{}{}:
		return ctx.Err() == nil
	case <-b.exhausted:
		b.refused.Store(true)
	case <-ctx.Done():
	}
	return false
}

// settle keeps a reserved place for good, or gives it back.
func (b *budget) settle(spent bool) {
	switch {
	case b.places == nil:
	case !spent:
		<-b.places
	case b.spent.Add(1) == int64(cap(b.places)):
		close(b.exhausted)
	}
}
