package weather_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	ms = time.Millisecond
	// roundTrip is what every answer takes, on top of any work.
	roundTrip = 20 * ms
)

// A limiter returns 0 to admit a request that arrives at now and will take work. Otherwise it returns the time until it would.
type limiter func(now, work time.Duration) time.Duration

// limit describes a rate limit. Its zero value is no limit.
type limit struct {
	name string
	// burst is how many requests it admits at once, and perSecond how many it admits in the long run.
	burst     int
	perSecond float64
	start     func() limiter
}

func fixedWindow(size int, length, phase time.Duration) limit {
	return limit{fmt.Sprintf("%d in a window of %s", size, length), size, float64(size) / length.Seconds(), func() limiter {
		var end time.Duration
		var used int
		return func(now, _ time.Duration) time.Duration {
			if now >= end {
				end, used = (now+phase).Truncate(length)+length-phase, 0
			}
			if used == size {
				return end - now
			}
			used++
			return 0
		}
	}}
}

// slots admits a request while fewer than size are held. Each is held for as long as hold says.
func slots(size int, hold func(work time.Duration) time.Duration) limiter {
	freeAt := make([]time.Duration, size) // sorted
	return func(now, work time.Duration) time.Duration {
		if freeAt[0] > now {
			return freeAt[0] - now
		}
		end := now + hold(work)
		place, _ := slices.BinarySearch(freeAt[1:], end)
		freeAt = slices.Insert(freeAt[1:], place, end)
		return 0
	}
}

func slidingWindow(size int, length time.Duration) limit {
	return limit{fmt.Sprintf("%d in any %s", size, length), size, float64(size) / length.Seconds(), func() limiter {
		return slots(size, func(time.Duration) time.Duration { return length })
	}}
}

func atATime(size int, usualWork time.Duration) limit {
	return limit{fmt.Sprintf("%d at a time", size), size, float64(size) / usualWork.Seconds(), func() limiter {
		return slots(size, func(work time.Duration) time.Duration { return work })
	}}
}

func bucket(size int, perSecond float64) limit {
	return limit{fmt.Sprintf("a bucket of %d at %.1f a second", size, perSecond), size, perSecond, func() limiter {
		tokens, last := float64(size), time.Duration(0)
		return func(now, _ time.Duration) time.Duration {
			tokens = min(float64(size), tokens+(now-last).Seconds()*perSecond)
			last = now
			if tokens < 1 {
				return seconds((1-tokens)/perSecond) + 1
			}
			tokens--
			return 0
		}
	}}
}

// quota admits size requests, and no more. Its refusals ask for a minute's wait.
func quota(size int) limit {
	return limit{start: func() limiter {
		var used int
		return func(_, _ time.Duration) time.Duration {
			if used == size {
				return time.Minute
			}
			used++
			return 0
		}
	}}
}

// reply is what the simulated service answers. Status 0 is a connection that broke.
type reply struct {
	status int
	// retryAfter is in whole seconds, and 0 if there is no such header.
	retryAfter int
}

// outage is a time in which every request fails.
type outage struct {
	from, until time.Duration
	reply       reply
	// announced makes retry-after name the end.
	announced bool
	// takes is how much longer than a round trip a failure takes.
	takes time.Duration
}

// weather is how the service behaves.
type weather struct {
	// A request takes work, give or take the share workVaries.
	work       time.Duration
	workVaries float64
	limit      limit
	// retryAfter puts that header on every 429.
	retryAfter bool
	outage     outage
	// The shares of requests that get a 429 or a 503 at random.
	random429, random503 float64
	// doomedStatus is the answer to every request of a doomed call.
	doomedStatus int
	// finished makes every analysis a completed one.
	finished bool
}

// service answers requests as its weather says. It must be made inside a synctest bubble.
type service struct {
	weather
	start time.Time

	mu       sync.Mutex
	admit    limiter
	arrivals []time.Duration
	served   int
	// early counts the requests that came before their call's retry-after had passed.
	early int
}

func newService(w weather) *service {
	s := &service{weather: w, start: time.Now(), admit: func(_, _ time.Duration) time.Duration { return 0 }}
	if w.limit.start != nil {
		s.admit = w.limit.start()
	}
	return s
}

// serve answers one request of the call, unless ctx ends first. Work that was admitted keeps its share of the limit even then.
func (s *service) serve(ctx context.Context, c *call) (reply, error) {
	answer, takes := s.decide(c)
	select {
	case <-time.After(takes):
		c.notBefore = time.Since(s.start) + time.Duration(answer.retryAfter)*time.Second
		return answer, nil
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

func (s *service) decide(c *call) (answer reply, takes time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.start)
	s.arrivals = append(s.arrivals, now)
	if now < c.notBefore {
		s.early++
	}
	// Each call has its own dice, so its n-th request has the same luck with any client.
	dice := rand.New(&c.dice)
	luck := dice.Float64()
	vary := 1 + s.workVaries*(2*dice.Float64()-1)
	work := scale(s.work, vary)

	switch down := s.outage; {
	case down.from <= now && now < down.until:
		if down.announced {
			down.reply.retryAfter = wholeSeconds(down.until - now)
		}
		return down.reply, roundTrip + scale(down.takes, vary)
	case c.doomed && s.doomedStatus == http.StatusTooManyRequests, luck < s.random429:
		return s.refusal(time.Second), roundTrip
	case c.doomed:
		return reply{status: s.doomedStatus}, roundTrip
	case luck < s.random429+s.random503:
		return reply{status: http.StatusServiceUnavailable}, roundTrip
	}
	if wait := s.admit(now, work); wait > 0 {
		return s.refusal(wait), roundTrip
	}
	s.served++
	return reply{status: http.StatusOK}, roundTrip + work
}

func (s *service) refusal(wait time.Duration) reply {
	if !s.retryAfter {
		wait = 0
	}
	return reply{http.StatusTooManyRequests, wholeSeconds(wait)}
}

// busiest returns the most requests that arrived within span of each other, from the time since on.
func (s *service) busiest(since, span time.Duration) (most int) {
	for i, from := range s.arrivals {
		if from >= since {
			end, _ := slices.BinarySearch(s.arrivals, from+span)
			most = max(most, end-i)
		}
	}
	return most
}

func seconds(n float64) time.Duration { return scale(time.Second, n) }

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }
