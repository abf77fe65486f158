package weather_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// drawing builds a condition from a seed, and a description of it.
type drawing struct {
	*rand.Rand
	condition
	notes []string
}

func newDrawing(seed int) *drawing {
	d := &drawing{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
	d.work = seconds(d.between(0.02, 20)).Round(ms)
	d.workVaries = oneOf(d, 0, 0.2, 0.5)
	d.retryAfter = d.IntN(3) > 0
	d.note("seed %d: work of %s ± %.0f%%, retry-after on 429s %t", seed, d.work, 100*d.workVaries, d.retryAfter)
	return d
}

func (d *drawing) String() string { return strings.Join(d.notes, "; ") }

func (d *drawing) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

// between draws on a logarithmic scale, so that 1 to 10 is as likely as 10 to 100.
func (d *drawing) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func oneOf[T any](d *drawing, choices ...T) T { return choices[d.IntN(len(choices))] }

// drawCondition returns traffic that meets one kind of trouble or, two times in five, two kinds. Successive seeds take the kinds in turn.
func drawCondition(seed int) *drawing {
	d := newDrawing(seed)
	length := seconds(d.between(30, 240))
	n := int(d.between(500, 3000))
	perSecond := float64(n) / length.Seconds()
	var deadline time.Duration
	if d.IntN(2) == 0 {
		deadline = (scale(d.work, 1+d.workVaries) + seconds(d.between(1, 60))).Round(ms)
	}
	d.calls = newCalls(d.Rand, n, perSecond, deadline)
	d.note("%d calls, %.1f a second, deadline %s", n, perSecond, deadline)
	if d.IntN(5) == 0 {
		d.workers = int(d.between(2, float64(n)))
		d.note("in a batch of %d workers", d.workers)
	}

	troubles := []func(){
		func() { d.addLimit(perSecond / d.between(0.5, 4)) },
		func() { d.addOutage(length) },
		d.addRandomFaults,
		d.addDoomedCalls,
		d.addImpatientCalls,
	}
	first := []int{0, 1, 0, 2, 0, 3, 4}[seed%7] // limits come in the most kinds, so they get the most seeds
	troubles[first]()
	if second := d.IntN(2 * len(troubles)); second != first && second < len(troubles) {
		troubles[second]()
	}
	return d
}

// drawBatch returns a batch without deadlines, under a limit that would let it through in 3 s to 10 minutes.
func drawBatch(seed int) *drawing {
	d := newDrawing(seed)
	n := int(d.between(100, 2000))
	d.calls = newCalls(d.Rand, n, 1, 0)
	d.workers = min(n, int(d.between(2, 4*float64(n))))
	d.note("%d calls from %d workers", n, d.workers)
	d.addLimit(float64(n) / d.between(3, 600))
	return d
}

// addLimit adds a limit of any kind that admits about perSecond.
func (d *drawing) addLimit(perSecond float64) {
	within := func(length time.Duration) int { return int(math.Ceil(perSecond * length.Seconds())) }
	window := oneOf(d, time.Second, time.Minute)
	d.limit = oneOf(d,
		fixedWindow(within(window), window, scale(window, d.Float64())),
		slidingWindow(within(window), window),
		bucket(within(seconds(d.between(0.1, 10))), perSecond),
		atATime(within(d.work), d.work),
	)
	d.note("%s", d.limit.name)
	if d.IntN(3) == 0 {
		d.shareLimit()
	}
}

func (d *drawing) shareLimit() {
	d.clients, d.twoEndpoints = oneOf(d, 2, 4, 8), false
	if d.IntN(2) == 0 {
		d.clients, d.twoEndpoints = 1, true
	}
	if d.workers > 0 {
		d.workers = max(d.workers, 4*d.clients) // a lone caller keeps its schedule, whatever that costs
	}
	d.note("shared by %d clients with %d workers, two endpoints %t", d.clients, d.workers, d.twoEndpoints)
}

func (d *drawing) addOutage(length time.Duration) {
	from := scale(length, d.Float64()/2)
	if d.workers > 0 {
		from = 0 // a batch may be over in a moment
	}
	down := outage{from: from.Round(ms), until: (from + seconds(d.between(1, 100))).Round(ms), reply: reply{status: http.StatusServiceUnavailable}}
	switch d.IntN(5) {
	case 0:
		down.announced = true
	case 1:
		down.reply.retryAfter = oneOf(d, 1, 5, 30)
	case 2:
		down.reply.status = 0
	case 3:
		down.takes = seconds(d.between(0.1, 10)).Round(ms)
	}
	d.outage = down
	d.note("down from %s to %s with %+v after %s, announced %t", down.from, down.until, down.reply, down.takes, down.announced)
}

func (d *drawing) addRandomFaults() {
	share := d.between(0.02, 0.8)
	d.random429 = share * oneOf(d, 0, 0.5, 1)
	d.random503 = share - d.random429
	d.note("%.0f%% 429s and %.0f%% 503s at random", 100*d.random429, 100*d.random503)
}

func (d *drawing) addDoomedCalls() {
	share := min(d.between(0.05, 1.5), 1)  // one time in eight it is every call, as when a quota is used up
	model := oneOf(d, "fvimg-2", "broken") // with the usual model, it is the files that fail
	d.doomedStatus = oneOf(d, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable)
	for i := range d.calls {
		if d.Float64() < share {
			d.calls[i].doomed, d.calls[i].model = true, model
		}
	}
	d.note("%.0f%% of the calls, with the model %s, always get %d", 100*share, model, d.doomedStatus)
}

func (d *drawing) addImpatientCalls() {
	share := d.between(0.1, 0.9)
	deadline := scale(d.work, d.between(0.05, 1)).Round(ms)
	for i := range d.calls {
		if d.Float64() < share {
			d.calls[i].deadline = deadline
		}
	}
	d.note("%.0f%% of the calls have a deadline of %s", 100*share, deadline)
}
