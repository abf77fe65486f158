package link

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type arrivals chan time.Time

func (a arrivals) Write(p []byte) (int, error) {
	a <- time.Now()
	return len(p), nil
}

// burst sends packets of 1,000 bytes all at once, and returns how long each one that arrived took.
func burst(t *testing.T, shape Shape, packets int) (took []time.Duration) {
	synctest.Test(t, func(*testing.T) {
		start := time.Now()
		arrived := make(arrivals, packets)
		from, sender := io.Pipe()
		go carry(from, arrived, shape, 1)
		for range packets {
			_, _ = sender.Write(make([]byte, 1000))
		}
		_ = sender.Close()
		time.Sleep(time.Hour)
		for len(arrived) > 0 {
			took = append(took, (<-arrived).Sub(start))
		}
	})
	return took
}

func TestPacketsQueueAndThoseBeyondTheQueueAreDropped(t *testing.T) {
	const ms = time.Millisecond
	shape := Shape{RoundTrip: 100 * ms, BitsPerSecond: 800_000, Queue: 25 * ms} // 10 ms for each packet
	assert.Equal(t, []time.Duration{60 * ms, 70 * ms, 80 * ms}, burst(t, shape, 10))
}

func TestAShareOfPacketsIsLost(t *testing.T) {
	shape := Shape{BitsPerSecond: 100_000_000, Queue: time.Minute, Loss: 0.01}
	assert.InDelta(t, 9900, len(burst(t, shape, 10_000)), 30)
}
