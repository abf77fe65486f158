// Package model_test runs crashing callers against one journal on a fake clock, and checks the promise from the wire.
package model_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

var modelSeeds = flag.Uint64("model.seeds", 12, "seeds that the journal's model test runs")

// model runs callers against one journal and one server on a fake clock. It keeps its own account of each intent,
// From what it sees on the wire, and notes each breach of the promise.
type model struct {
	World
	mu       sync.Mutex
	breaches []string
	refusals int
}

// modelIntent is tried in two variants, which are different requests under one name.
type modelIntent struct {
	name     string
	kind     int
	releases int
	// clean holds while every send was proven unbilled, and no caller died or lost its journal.
	clean bool
}

// modelCall is one process making one call. It may die between any two steps, and then neither writes nor sends.
type modelCall struct {
	*model
	intent *modelIntent
	random *rand.Rand
	dead   bool
}

func (m *model) note(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// survives is called between steps. It lets other callers in, and now and then stops this one for hours or for good.
func (c *modelCall) survives() bool {
	var pause time.Duration
	c.note(func() {
		pause = time.Duration(c.random.Int64N(int64(3 * time.Millisecond)))
		switch chance := c.random.Float64(); {
		case chance < 0.02:
			c.dead, c.intent.clean = true, false
		case chance < 0.025:
			pause, c.intent.clean = time.Duration(c.random.Int64N(int64(30*time.Hour))), false
		}
	})
	time.Sleep(pause)
	alive := false
	c.note(func() { alive = !c.dead })
	return alive
}

func (c *modelCall) journalFails() (fails bool) {
	c.note(func() {
		if fails = c.random.Float64() < 0.03; fails {
			c.intent.clean = false
		}
	})
	return fails
}

func (c *modelCall) swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if !c.survives() || c.journalFails() {
		return fileverity.JournalEntry{}, ErrDown
	}
	stored, err := c.Journal.Swap(ctx, old, entry)
	if !c.survives() || c.journalFails() {
		return fileverity.JournalEntry{}, ErrDown
	}
	return stored, err
}

func (c *modelCall) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if !c.survives() {
		return nil, io.EOF
	}
	resp, err := next.RoundTrip(req)
	proven := err == nil && resp.StatusCode >= 400 && resp.StatusCode != 409 && resp.StatusCode != 502
	if !proven && !strings.HasSuffix(req.URL.Path, "/files") {
		c.note(func() { c.intent.clean = false })
	}
	if !c.survives() && err == nil {
		return nil, errors.Join(resp.Body.Close(), io.EOF)
	}
	return resp, err
}

// run returns whether the result, if there is one, is that of the variant that was asked for.
func (c *modelCall) run(variant int) (right bool, err error) {
	client := c.Client(fileverity.WithJournal(Swapping{Journal: c.Journal, Instead: c.swap}), Intercept(c.send), fileverity.WithRetrySchedule(time.Second))
	defer client.CloseIdleConnections()
	ctx, named, content := c.T.Context(), fileverity.WithIntent(c.intent.name), strings.Repeat("x", 1+variant)
	switch c.intent.kind {
	case 0:
		detection, err := client.DetectText(ctx, fileverity.DetectTextParams{Text: content}, named)
		return err != nil || detection.Segments[0].End == len(content), err
	case 1:
		analysis, err := client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: content}, named)
		return err != nil || analysis.File == content, err
	}
	analysis, err := client.SubmitFile(ctx, fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte(content))), Model: "m"}, named)
	return err != nil || c.contentHash(analysis.File) == HashOf([]byte(content)), err
}

func (m *model) contentHash(fileID string) string {
	var key string
	for _, run := range m.Runs() {
		if run.ID == fileID {
			key = run.IdempotencyKey
		}
	}
	for _, r := range m.Requests() {
		if r.IdempotencyKey == key && r.Upload != nil {
			return r.Upload.SHA256
		}
	}
	return ""
}

// round has up to three callers try an intent at once, most often with the same request.
func (m *model) round(intent *modelIntent, random *rand.Rand, wg *sync.WaitGroup) {
	variant, mixed := random.IntN(5)/4, random.IntN(5) == 0
	for caller := range 1 + random.IntN(3) {
		call := &modelCall{model: m, intent: intent, random: rand.New(rand.NewPCG(random.Uint64(), 0))}
		wg.Go(func() {
			right, err := call.run((variant + caller*Count(mixed)) % 2)
			refused := errors.Is(err, fileverity.ErrKeyExpired) || errors.Is(err, fileverity.ErrIdempotencyMismatch) && !mixed
			m.note(func() {
				if m.refusals += Count(refused); refused && intent.clean {
					m.breaches = append(m.breaches, fmt.Sprintf("%s was refused though nothing was billed: %v", intent.name, err))
				}
				if !right {
					m.breaches = append(m.breaches, intent.name+" got another request's result")
				}
			})
		})
	}
}

func runModel(t *testing.T, seed uint64, journal fileverity.Journal) (m *model) {
	synctest.Test(t, func(t *testing.T) {
		m = &model{World: World{Server: NewServer(t, fvt.WithInMemory()), T: t, Journal: journal}}
		random, intents := rand.New(rand.NewPCG(seed, 1)), map[string]*modelIntent{}
		var active []*modelIntent
		refusing := []fvt.Fault{fvt.Status(400), fvt.Status(429), fvt.Status(500), fvt.Status(503)}
		anything := append([]fvt.Fault{fvt.DropBefore(), fvt.DropAfter(), fvt.DropAfter(), fvt.CutBody(), fvt.BadGatewayAfter(), fvt.Slow(5 * time.Second)}, refusing...)

		for round := range 20 {
			for kind := range 3 {
				intent := &modelIntent{name: fmt.Sprint("intent ", round, ".", kind), kind: kind, clean: true}
				intents[intent.name], active = intent, append(active[max(len(active)-11, 0):], intent)
			}
			if m.InjectRandom(random.Uint64(), 0.7, anything...); random.IntN(3) == 0 {
				m.InjectRandom(random.Uint64(), 0.9, refusing...)
			}
			var wg sync.WaitGroup
			for _, intent := range active {
				m.round(intent, random, &wg)
			}
			time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
			for _, doubt := range m.Doubts() { // a person, while the callers are at work
				if random.IntN(10) == 0 {
					require.NoError(t, m.Process().ReleaseIntent(t.Context(), doubt.Name...))
					intents[doubt.Name[0]].releases++
				}
			}
			wg.Wait()
			time.Sleep([]time.Duration{time.Minute, 5 * time.Hour, 13 * time.Hour, 23 * time.Hour, 25 * time.Hour, 20 * Day}[random.IntN(6)])
		}

		time.Sleep(2 * Day) // for uploads that were given up in a pause
		charges := map[string]int{}
		for _, charge := range m.Charges() {
			charges[charge.IdempotencyKey]++
		}
		for name, intent := range intents {
			if n := charges[fileverity.DeriveIdempotencyKey(name)]; n > 1+intent.releases {
				m.breaches = append(m.breaches, fmt.Sprintf("%s was billed twice: %d charges, %d releases", name, n, intent.releases))
			}
		}
		assert.LessOrEqual(t, len(charges), len(intents), "a charge has a key of no intent")
	})
	return m
}

func TestTheJournalKeepsThePromiseInAModel(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		m := runModel(t, seed, fvt.NewJournal())
		assert.Empty(t, m.breaches, "seed %d", seed)
		assert.Positive(t, m.refusals)
		assert.NotEmpty(t, m.Charges())
	}
}

// Each journal here undoes one rule behind the client's back.
func TestTheModelCatchesAMissingRule(t *testing.T) {
	t.Parallel()
	ignoring := func(state fileverity.EntryState) func(stored, next fileverity.JournalEntry) (keep, report fileverity.JournalEntry) {
		return func(stored, next fileverity.JournalEntry) (_, _ fileverity.JournalEntry) {
			if next.State == state && stored.Revision != 0 {
				return stored, next
			}
			return next, next
		}
	}
	hashes := regexp.MustCompile(`"request":"\w+"(,"upload":"\w+")?`)
	for rule, tc := range map[string]struct {
		// written stands in for a write that passes the comparison, and read for one that fails it.
		written, read func(stored, next fileverity.JournalEntry) (keep, report fileverity.JournalEntry)
		breach        string
	}{
		"a doubt is recorded before the send": {written: ignoring(fileverity.EntryInDoubt), breach: "billed twice"},
		"a proof takes the doubt back":        {written: ignoring(fileverity.EntryOpen), breach: "nothing was billed"},
		"a key expires": {breach: "billed twice", read: func(stored, _ fileverity.JournalEntry) (_, _ fileverity.JournalEntry) {
			young := stored
			young.Record = bytes.ReplaceAll(stored.Record, []byte(`"first_used":"2000`), []byte(`"first_used":"2099`))
			return stored, young
		}},
		"a late writer loses": {breach: "billed twice", read: func(stored, next fileverity.JournalEntry) (_, _ fileverity.JournalEntry) {
			if next.State == fileverity.EntryOpen && !bytes.Contains(next.Record, []byte(`"upload"`)) {
				return next, next
			}
			return stored, stored
		}},
		"one name is one request": {breach: "another request's result", read: func(stored, next fileverity.JournalEntry) (_, _ fileverity.JournalEntry) {
			alike := stored
			alike.Record = hashes.ReplaceAll(stored.Record, hashes.Find(next.Record))
			return stored, alike
		}},
	} {
		var mu sync.Mutex
		var breaches []string
		for seed := uint64(0); seed < 20 && !strings.Contains(fmt.Sprint(breaches), tc.breach); seed++ {
			journal := fvt.NewJournal()
			breaches = runModel(t, seed, Swapping{Journal: journal, Instead: func(ctx context.Context, old int64, next fileverity.JournalEntry) (fileverity.JournalEntry, error) {
				mu.Lock()
				defer mu.Unlock()
				stored, _ := journal.Get(ctx, next.ID)
				instead := map[bool]func(_, _ fileverity.JournalEntry) (_, _ fileverity.JournalEntry){true: tc.written, false: tc.read}[stored.Revision == old]
				if instead == nil {
					return journal.Swap(ctx, old, next)
				}
				keep, report := instead(stored, next)
				return report, ErrorOf(journal.Swap(ctx, stored.Revision, keep))
			}}).breaches
		}
		assert.Contains(t, fmt.Sprint(breaches), tc.breach, "without the rule: %s", rule)
	}
}
