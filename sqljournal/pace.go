package sqljournal

import (
	"math/bits"
	"sync"
	"time"
)

const (
	// There is a lane for each laneGap that a statement takes on an idle machine. That makes 2 on loopback, where
	// groups are cheaper than more statements, and 16 at 2 ms, where a swap should not wait for another's round trip.
	laneGap  = 125 * time.Microsecond
	minLanes = 2
	maxLanes = 32

	// refusedFor is how long the journal keeps to one lane after the server has refused a connection.
	refusedFor = 5 * time.Second

	// minPatience leaves an answer time for a second attempt, within the 5 s that it has to be stored.
	minPatience = 2 * time.Second
)

// pace learns how quick the database is, and so how many statements to run at once and how long to wait for one.
type pace struct {
	mu        sync.Mutex
	laneLimit int
	refusedAt time.Time
	slowest   time.Duration // of the recent statements
	// The quickest recent statements show distance and disk, and not the load that more lanes would add to.
	quickestRead, quickestWrite time.Duration
	readsInARow                 int
}

// limitLanes leaves three quarters of the connections that the server allows to the application and its other replicas.
func (p *pace) limitLanes(serverLimit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.laneLimit = min(serverLimit/4, maxLanes)
}

func (p *pace) refused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusedAt = time.Now()
}

// timed takes the time of a statement, and how many were under way as it ended.
func (p *pace) timed(took time.Duration, wrote bool, underWay int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slowest = max(took, p.slowest-p.slowest/8)
	quickest := &p.quickestRead
	p.readsInARow++
	if wrote {
		quickest = &p.quickestWrite
		p.readsInARow = 0
	}
	if *quickest == 0 || took < *quickest {
		*quickest = took
	}
	// With so little load, a slower statement means that the database has moved away, so the figure drifts up to it.
	if underWay <= minLanes {
		*quickest += (took - *quickest) / 256
	}
}

func (p *pace) lanes() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.refusedAt) < refusedFor {
		return 1
	}
	quickest := p.quickestRead
	if p.readsInARow < maxLanes { // the disk matters only while there are writes
		quickest = max(quickest, p.quickestWrite)
	}
	return max(min(int(quickest/laneGap), p.laneLimit), minLanes)
}

// patience is how long an attempt may stay silent, after so many that failed. On a quick database that is
// 2, 4, 2, 8, 2, 4, 2, 16 s: a slow statement gets its time, and a database that is back is soon noticed.
func (p *pace) patience(failures int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	doublings := min(bits.TrailingZeros(uint(failures+1)), 3)
	return min(max(minPatience, 2*p.slowest)<<doublings, giveUpAfter)
}
