// Package crowd runs many callers on a journal through the public API, and counts charges and doubts.
package crowd

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

// Crowd is a fake service, and a client of it on each journal.
type Crowd struct {
	Server  *fvt.Server
	Clients []*fileverity.Client
	t       *testing.T
}

// New takes journals on one table, which stand for replicas.
func New(t *testing.T, journals ...fileverity.Journal) *Crowd {
	c := &Crowd{Server: fvt.NewServer(fvt.WithInMemory()), t: t}
	t.Cleanup(c.Server.Close)
	for _, journal := range journals {
		// The fake's clients have a short timeout, and this is the default one.
		c.Clients = append(c.Clients, c.Server.Client(fileverity.WithJournal(journal), fileverity.WithAttemptTimeout(90*time.Second)))
	}
	return c
}

// Call asks for the named intent's analysis, through the client whose turn it is, and checks that it gets that one.
func (c *Crowd) Call(ctx context.Context, turn int, name string) error {
	params := fileverity.CreateAnalysisParams{Model: name, File: "file_1"}
	analysis, err := c.Clients[turn%len(c.Clients)].CreateAnalysis(ctx, params, fileverity.WithIntent(name))
	if err == nil && analysis.Model != name {
		return fmt.Errorf("intent %s got the answer of %s", name, analysis.Model)
	}
	return err
}

// Do shares the numbers below calls among the callers, and fails the test if any call fails.
func (c *Crowd) Do(callers, calls int, call func(ctx context.Context, n int) error) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context()) // it has no deadline, which the journal must not need
	defer cancel()
	defer time.AfterFunc(2*time.Minute, cancel).Stop()
	var next, failed atomic.Int64
	var example atomic.Pointer[error]
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for n := next.Add(1); n <= int64(calls); n = next.Add(1) {
				if err := call(ctx, int(n-1)); err != nil {
					failed.Add(1)
					example.Store(&err)
				}
			}
		})
	}
	wg.Wait()
	if failed.Load() > 0 {
		c.t.Fatalf("%d of %d calls failed, one with: %v", failed.Load(), calls, *example.Load())
	}
}

// Run makes one call for each of so many intents, whose names start with prefix.
func (c *Crowd) Run(prefix string, callers, intents int) {
	c.t.Helper()
	c.Do(callers, intents, func(ctx context.Context, n int) error { return c.Call(ctx, n, prefix+strconv.Itoa(n)) })
}

// Doubts counts the intents in doubt.
func (c *Crowd) Doubts() (doubts int) {
	for _, err := range c.Clients[0].IntentsInDoubt(c.t.Context()) {
		require.NoError(c.t, err)
		doubts++
	}
	return doubts
}

// AssertPaidOnce checks that so many intents were charged, and that none is in doubt.
func (c *Crowd) AssertPaidOnce(intents int) {
	c.t.Helper()
	charges := len(c.Server.Charges())
	assert.Equal(c.t, intents, charges, "charges")
	assert.Zero(c.t, c.Doubts(), "doubts")
}

// Check is what each set-up of the matrix must pass. open returns another journal on the same empty table each time.
func Check(t *testing.T, open func() fileverity.Journal) {
	const intents, callers = 300, 48
	first := open()
	c := New(t, first, open())
	c.Do(callers, 2*intents, func(ctx context.Context, n int) error { return c.Call(ctx, n, strconv.Itoa(n/2)) })
	c.AssertPaidOnce(intents)

	requests := len(c.Server.Requests())
	c.Run("", callers, intents)
	assert.Len(t, c.Server.Requests(), requests, "another pass sends nothing")

	require.NoError(t, fvt.TestJournal(t.Context(), first))
	pruned, err := first.(pruner).Prune(t.Context(), time.Now().Add(time.Hour))
	require.NoError(t, err)
	assert.Greater(t, pruned, int64(intents))
}

type pruner interface {
	Prune(ctx context.Context, before time.Time) (int64, error)
}
