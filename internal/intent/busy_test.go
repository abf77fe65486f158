package intent

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// healthyStore takes every write whose context has not ended.
type healthyStore struct{ Store }

func (healthyStore) Swap(ctx context.Context, _ int64, entry Entry) (Entry, error) {
	return entry, ctx.Err()
}

// Thousands of calls on a busy machine can hold each other up like this. A fake clock stands still while a mutex is waited for.
func TestAWaitInTheProcessDoesNotUseUpAnAnswersTime(t *testing.T) {
	t.Parallel()
	journal := NewJournal(healthyStore{})
	name, err := NewName(Test, []string{"claim", "42"})
	require.NoError(t, err)
	call := journal.NewCall(name, idemkey.Key{}, time.Minute)
	_, err = call.Begin(t.Context(), Post("POST /v1/analyses", "hash"))
	require.NoError(t, err)

	journal.queues.mu.Lock()
	time.AfterFunc(persistLimit+200*time.Millisecond, journal.queues.mu.Unlock)
	require.NoError(t, call.Finish(t.Context(), Result{Kind: GotAnswer, Answer: Answer{Status: 200, Body: []byte("{}")}}))
	assert.Equal(t, Answered, call.Status().State)
}
