package throttle

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// What the throttle does to calls is tested through the client, in internal/suites/weather.

func healthyCall(t *Throttle, kind Kind) {
	var c Caller
	t.Join(kind, &c)
	c.Skips()
	c.SetInFlight(true)
	c.SetInFlight(false)
	c.Succeeded(time.Now(), time.Millisecond)
	c.Leave()
}

func TestIdleKindsAreDroppedAndBusyOnesKept(t *testing.T) {
	throttle := New()
	var busy Caller
	throttle.Join(Kind{Model: "busy"}, &busy)
	for i := range 100_000 {
		healthyCall(throttle, Kind{Account: strconv.Itoa(i)})
	}
	assert.Less(t, len(throttle.kinds), 1100)
	assert.Same(t, busy.kind, throttle.kinds[Kind{Model: "busy"}])
}

func TestAHealthyCallAllocatesNothing(t *testing.T) {
	throttle := New()
	assert.Zero(t, testing.AllocsPerRun(100, func() { healthyCall(throttle, Kind{}) }))
}

func BenchmarkAHealthyCall(b *testing.B) {
	throttle := New()
	for b.Loop() {
		healthyCall(throttle, Kind{"an account", "POST /analyses", "fvimg-2"})
	}
}
