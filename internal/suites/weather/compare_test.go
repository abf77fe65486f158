package weather_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/fileverity/fileverity-go/internal/apitest"
)

var seeds = flag.Int("seeds", 14, "how many random conditions, and how many random batches, to try")

// inAHundred is how many of the seeds make up that many in a hundred, rounded up.
func inAHundred(n int) int { return (n**seeds + 99) / 100 }

// The seed fixes a condition but not the client's own dice, so the figures vary a little between runs.
func TestNeverWorseThanPlainRetries(t *testing.T) {
	t.Parallel()
	var worse, better, calls, failed, plainFailed int
	var worst float64
	for seed := range *seeds {
		cond := drawCondition(seed)
		ours, plain := cond.run(t, sdk), cond.run(t, plainRetries)
		moreFailed := float64(ours.failed-plain.failed) / float64(len(cond.calls))
		slowerForNothing := ours.median > plain.median+time.Second && ours.failed >= plain.failed
		assert.LessOrEqual(t, moreFailed, 0.10, "%s", cond)
		switch {
		case moreFailed > 0.02 || slowerForNothing:
			worse++
			t.Logf("worse: %d fail against %d, median %s against %s: %s", ours.failed, plain.failed, ours.median, plain.median, cond)
		case moreFailed < -0.02:
			better++
		}
		worst = max(worst, moreFailed)
		calls += len(cond.calls)
		failed += ours.failed
		plainFailed += plain.failed
	}
	t.Logf("of %d conditions, %d are worse and %d better; at worst %.1f%% more calls fail; of %d calls, %d fail against %d",
		*seeds, worse, better, 100*worst, calls, failed, plainFailed)
	assert.LessOrEqual(t, worse, inAHundred(1))
}

// shortest is how long the batch takes for a client that knows the limit, and sends each call at the first moment that it may.
func (cond condition) shortest() time.Duration {
	admit := cond.limit.start()
	freeAt := make([]time.Duration, cond.workers)
	var now time.Duration
	for i := range cond.calls {
		worker := i % cond.workers // the workers end in the order that they began
		now = max(now, freeAt[worker])
		for wait := admit(now, cond.work); wait > 0; wait = admit(now, cond.work) {
			now += wait
		}
		freeAt[worker] = now + roundTrip + cond.work
	}
	return slices.Max(freeAt)
}

func TestABatchGetsThroughAnyLimit(t *testing.T) {
	t.Parallel()
	var lossy, slow, verySlow, wasteful int
	var ratios, requests []float64
	for seed := range *seeds {
		batch := drawBatch(seed)
		ours, shortest := batch.run(t, sdk), batch.shortest()
		twice := 2*shortest + 10*time.Second
		lossy += Count(ours.failed > 0)
		slow += Count(ours.took > scale(shortest, 1.5)+5*time.Second)
		verySlow += Count(ours.took > twice)
		wasteful += Count(ours.requestsPerCall() > 6)

		// Calls that the throttle cannot see may starve a client for longer than it waits.
		if batch.clients == 0 {
			assert.Zero(t, ours.failed, "%s", batch)
		}
		// A limit that allows no burst is idle between requests that come at random.
		if batch.clients == 0 && batch.limit.burst > 1 {
			assert.LessOrEqual(t, ours.took, twice, "%s", batch)
		}
		ratios = append(ratios, ours.took.Seconds()/shortest.Seconds())
		requests = append(requests, ours.requestsPerCall())
	}
	slices.Sort(ratios)
	slices.Sort(requests)
	t.Logf("of %d batches, %d lose a call, %d take over 1.5 times the shortest time plus 5 s, %d over twice plus 10 s, and %d over 6 requests a call",
		*seeds, lossy, slow, verySlow, wasteful)
	t.Logf("the median takes %.2f times the shortest time and %.1f requests a call; the most is %.1f requests",
		ratios[*seeds/2], requests[*seeds/2], slices.Max(requests))
	assert.LessOrEqual(t, lossy, inAHundred(1))
	assert.LessOrEqual(t, slow, inAHundred(10))
	assert.LessOrEqual(t, verySlow, inAHundred(2))
	assert.LessOrEqual(t, wasteful, inAHundred(1))
}
