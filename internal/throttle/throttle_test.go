package throttle_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/internal/throttle"
)

var schedule = []time.Duration{time.Second, 4 * time.Second, 9 * time.Second}

func join(th *throttle.Throttle) *throttle.Caller {
	c := &throttle.Caller{MaxPause: 2 * time.Minute, Schedule: 14 * time.Second}
	th.Join(throttle.Resource{Name: "checks"}, c)
	return c
}

// releases has callers wait at once, and returns when each one that was let through went. Then it does what then says.
func releases(t *testing.T, callers []*throttle.Caller, then func(*throttle.Caller)) (times []time.Duration, order []int) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	start := time.Now()
	for i, c := range callers {
		wg.Go(func() {
			defer c.Leave()
			if _, err := c.Wait(t.Context(), schedule); err != nil {
				assert.ErrorIs(t, err, throttle.ErrDown)
				assert.Equal(t, 14*time.Second, time.Since(start))
				return
			}
			mu.Lock()
			times, order = append(times, time.Since(start)), append(order, i)
			mu.Unlock()
			then(c)
		})
	}
	wg.Wait()
	return times, order
}

func crowdOf(th *throttle.Throttle, n int) (callers []*throttle.Caller) {
	for range n {
		callers = append(callers, join(th))
		time.Sleep(time.Nanosecond)
	}
	return callers
}

func TestAPauseEndsOldestFirstWithYieldersLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var th throttle.Throttle
		callers := crowdOf(&th, 4)
		callers[0].Yields = true
		require.True(t, callers[2].Refused(5*time.Second))
		times, order := releases(t, callers, func(*throttle.Caller) {})
		assert.Equal(t, []int{1, 2, 3, 0}, order)
		assert.Equal(t, []time.Duration{5 * time.Second, 5100 * time.Millisecond}, times[:2], "10 a second while none is served")
	})
}

func TestTheFifthRefusalInARowIsNoStray(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := join(&throttle.Throttle{})
		refuseAfter := func(served, refusals int) (paused []bool) {
			for range served {
				c.Served()
			}
			for range refusals {
				paused = append(paused, c.Refused(time.Second))
			}
			time.Sleep(2 * time.Second)
			return paused
		}
		assert.Equal(t, []bool{false, false, false, false, true}, refuseAfter(100, 5))
		assert.Equal(t, []bool{true}, refuseAfter(100, 1), "the limit is known to be real")
		time.Sleep(time.Minute)
		assert.Equal(t, []bool{false}, refuseAfter(4, 1))
	})
}

func TestAnOutageNeedsACrowdAndThenGetsFourProbesASecond(t *testing.T) {
	for failed, wantTries := range map[int]int{19: 100, 20: 55} {
		synctest.Test(t, func(t *testing.T) {
			var th throttle.Throttle
			for _, c := range crowdOf(&th, 30)[:failed] {
				c.Failed(0)
				c.Failed(0) // one caller counts once
			}
			times, _ := releases(t, crowdOf(&th, 100), func(*throttle.Caller) {})
			assert.InDelta(t, wantTries, len(times), 1)
		})
	}
}

func TestRecoveryIsCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var th throttle.Throttle
		callers := crowdOf(&th, 6000)
		for _, c := range callers[:20] {
			c.Failed(time.Minute)
		}
		times, _ := releases(t, callers, (*throttle.Caller).Served)
		require.Len(t, times, 6000)
		assert.Equal(t, time.Minute, slices.Min(times))
		assert.InDelta(t, 64, slices.Max(times).Seconds(), 0.1)
	})
}
