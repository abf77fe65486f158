// Package model_test runs crashing callers against one journal on a fake clock, and checks the promise from the wire.
package model_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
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

var modelSeeds = flag.Uint64("model.seeds", 8, "seeds that the journal's model test runs")

// The breaches of the promise that the model looks for.
const (
	billedTwice      = "was billed twice"
	refusedUnbilled  = "was refused though nothing was billed"
	wrongResult      = "got another request's result, or none"
	lostPaidBody     = "lost a body that was paid for"
	lostFindings     = "asked the service for findings that it had"
	refusedPaid      = "was refused the request that it had paid for"
	outlivedErasure  = "was served after its erasure"
	uploadedDeadFile = "named a file that had been refused"
)

// model keeps its own account of each intent, from what it sees on the wire, and notes each breach of the promise.
type model struct {
	World
	undone undoing
	random *rand.Rand // for the main goroutine alone

	mu       sync.Mutex
	intents  map[string]*modelIntent
	breaches []string
	refusals int
}

// modelIntent is tried in two variants, which are different requests under one name.
type modelIntent struct {
	name string
	kind callKind
	// allowed counts the charges beyond the first that a person has accepted.
	allowed int
	// clean holds while every send was proven unbilled, and no caller died or lost its journal.
	clean bool
	// These are set once a caller has been told so, with nothing going wrong in its journal.
	hasBody, hasFindings, erased bool
}

func (m *model) note(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// breach needs the lock.
func (m *model) breach(happened bool, intent *modelIntent, what string) {
	if happened {
		m.breaches = append(m.breaches, intent.name+" "+what)
	}
}

func (m *model) newIntent(round int, kind callKind) *modelIntent {
	intent := &modelIntent{name: fmt.Sprint("intent ", round, ".", len(m.intents)), kind: kind, clean: true}
	m.intents[intent.name] = intent
	return intent
}

// crowd has up to three callers try an intent at once, most often with the same request.
func (m *model) crowd(intent *modelIntent, wg *sync.WaitGroup) {
	variant, mixed := m.random.IntN(5)/4, m.random.IntN(5) == 0
	for caller := range 1 + m.random.IntN(3) {
		call := m.newCall(intent)
		wg.Go(func() {
			var before modelIntent
			m.note(func() { before = *intent })
			right, err := call.run((variant + caller*Count(mixed)) % 2)
			m.note(func() { m.judge(call, before, right, mixed, err) })
		})
	}
}

func (m *model) judge(call *modelCall, before modelIntent, right, mixed bool, err error) {
	intent, expired := call.intent, errors.Is(err, fileverity.ErrKeyExpired)
	refused := expired || errors.Is(err, fileverity.ErrIdempotencyMismatch) && !mixed
	m.refusals += Count(refused)
	m.breach(refused && intent.clean, intent, refusedUnbilled)
	m.breach(!right, intent, wrongResult)
	m.breach(expired && call.requests == 0 && !call.troubled && before.hasBody && intent.hasBody, intent, lostPaidBody)
	m.breach(before.hasFindings && call.requests > 0, intent, lostFindings)
	m.breach(before.erased && (err == nil || call.requests > 0), intent, outlivedErasure)

	if failure := new(fileverity.Error); errors.As(err, &failure) && !call.troubled && before.allowed == intent.allowed {
		intent.hasBody = intent.hasBody || bytes.Contains(failure.Body, []byte(unreadable))
	}
	intent.hasFindings = intent.hasFindings || intent.kind == analyzeFile && err == nil && !call.troubled
}

// operate is a person at work while the callers are. They click on any doubt, and sometimes twice.
func (m *model) operate() {
	ctx, operator := m.T.Context(), m.Process(fileverity.WithJournal(m.undone.operatorsJournal(m.Journal)))
	for _, doubt := range m.Doubts() {
		intent := m.intents[doubt.Name[0]]
		switch m.random.IntN(20) {
		case 0, 1, 2:
			m.note(func() {
				intent.allowed += Count(!time.Now().Before(doubt.Expires))
				intent.hasBody = false
			})
			for range 2 {
				if err := operator.ReleaseIntent(ctx, doubt.Name...); err != nil {
					assert.ErrorContains(m.T, err, "the same call settles it")
				}
				time.Sleep(time.Duration(m.random.Int64N(int64(2 * time.Millisecond))))
			}
		case 3:
			assert.NoError(m.T, operator.EraseIntent(ctx, doubt.Name...))
			m.note(func() { intent.erased = true })
		}
	}
}

// restoreBackup pays for an intent in a journal that is then lost. The wrong request follows, and then the right one.
func (m *model) restoreBackup(intent *modelIntent) {
	start, lost := time.Now(), m.Process(fileverity.WithJournal(fvt.NewJournal()))
	for ErrorOf(m.ask(lost, intent, 0)) != nil {
		time.Sleep(time.Second)
	}
	wrong := m.newCall(intent)
	_, wrongErr := wrong.run(1)
	_, rightErr := m.newCall(intent).run(0)

	statusOfMismatch := func(err error) int {
		if !errors.Is(err, fileverity.ErrIdempotencyMismatch) {
			return -1
		}
		return FailureOf(m.T, err).StatusCode
	}
	m.note(func() {
		if time.Since(start) > 23*time.Hour { // only the service's memory protects what a journal has lost
			intent.allowed = math.MaxInt32
			return
		}
		m.breach(statusOfMismatch(wrongErr) == 409 && !wrong.troubled && statusOfMismatch(rightErr) == 0, intent, refusedPaid)
	})
}

// refuseFile has the service refuse a create for good. The next call must name another file.
func (m *model) refuseFile(intent *modelIntent) {
	m.InjectRandom(0, 0)
	m.Inject(fvt.Status(422).On("/analyses"))
	refused := FailureOf(m.T, ErrorOf(m.ask(m.Process(), intent, 0))).FileID
	require.NoError(m.T, ErrorOf(m.ask(m.Process(), intent, 0)))
	stored, err := m.Process().LookupIntent(m.T.Context(), intent.name)
	require.NoError(m.T, err)
	m.note(func() { m.breach(stored.FileID == refused, intent, uploadedDeadFile) })
}

func (m *model) chooseWeather() {
	refusing := []fvt.Fault{fvt.Status(400), fvt.Status(409), fvt.Status(429), fvt.Status(500), fvt.Status(503)}
	losing := []fvt.Fault{fvt.DropBefore(), fvt.DropAfter(), fvt.DropAfter(), fvt.CutBody(), fvt.BadGatewayAfter(), fvt.Slow(5 * time.Second)}
	if m.random.IntN(3) == 0 {
		m.InjectRandom(m.random.Uint64(), 0.9, refusing...)
	} else {
		m.InjectRandom(m.random.Uint64(), 0.6, slices.Concat(losing, refusing)...)
	}
}

func runModel(t *testing.T, seed uint64, undone undoing) (m *model) {
	synctest.Test(t, func(t *testing.T) {
		m = &model{undone: undone, random: rand.New(rand.NewPCG(seed, 1)), intents: map[string]*modelIntent{}}
		m.World = World{Server: NewServer(t, fvt.WithInMemory()), T: t, Journal: undone.journal(fvt.NewJournal())}
		m.refuseFile(m.newIntent(0, submitFile))

		var active []*modelIntent
		for round := range 16 {
			active = active[max(len(active)-12, 0):]
			for kind := range kinds {
				active = append(active, m.newIntent(round, kind))
			}
			m.chooseWeather()
			var wg sync.WaitGroup
			for _, intent := range active {
				m.crowd(intent, &wg)
			}
			time.Sleep(time.Duration(m.random.Int64N(int64(20 * time.Millisecond))))
			m.operate()
			wg.Wait()
			m.restoreBackup(m.newIntent(round, []callKind{createAnalysis, submitFile}[round%2]))
			time.Sleep([]time.Duration{time.Minute, 5 * time.Hour, 13 * time.Hour, 23 * time.Hour, 25 * time.Hour, 20 * Day}[m.random.IntN(6)])
		}

		time.Sleep(4 * Day) // for the writes and uploads that were given up in a pause
		charges := map[string]int{}
		for _, charge := range m.Charges() {
			charges[charge.IdempotencyKey]++
		}
		for name, intent := range m.intents {
			key := fileverity.DeriveIdempotencyKey(name)
			m.breach(charges[key] > 1+intent.allowed, intent, billedTwice)
			delete(charges, key)
		}
		assert.Empty(t, charges, "a charge has a key of no intent")
	})
	return m
}

func TestTheJournalKeepsThePromiseInAModel(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		m := runModel(t, seed, undoing{})
		assert.Empty(t, m.breaches, "seed %d", seed)
		assert.Positive(t, m.refusals)
		assert.NotEmpty(t, m.Charges())
	}
}
