//go:build unix

package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// Two replicas race for the same intents, on a set-up and under troubles that the seed picks.
func TestReplicasPayOnceOnRandomDatabases(t *testing.T) {
	t.Parallel()
	postgres := rig.Started(t, rig.StartPostgres)
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		driver := []string{viaPgx, viaPq}[random.IntN(2)]
		isolation := []string{"read committed", "repeatable read", "serializable"}[random.IntN(3)]
		pool := []int{0, 1, 4, 32}[random.IntN(4)]
		callers := 8 << random.IntN(6)
		roundTrip := time.Duration(random.IntN(8)) * time.Millisecond
		t.Run(fmt.Sprintf("%s, %s, pool %d, %d callers, %v", driver, isolation, pool, callers, roundTrip), func(t *testing.T) {
			relay := startRelay(t, postgres.Address, roundTrip)
			url := newDatabase(t, postgres, relay.Address, "default_transaction_isolation = '"+isolation+"'")
			first, second := connect(t, driver, url), connect(t, driver, url)
			first.SetMaxOpenConns(pool)
			c := crowd.New(t, journalIn(t, first), journalIn(t, second))
			admin := connect(t, viaPgx, postgres.URL)
			trouble := []func(){
				relay.Silence,
				func() { relay.Stall(time.Duration(seed%5) * 500 * time.Millisecond) },
				func() {
					assert.NoError(t, errorOf(admin.ExecContext(t.Context(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'db%'")))
				},
			}[random.IntN(3)]

			const intents = 300
			var ended atomic.Int64
			troubleAt := 1 + random.Int64N(intents)
			c.Do(callers, 2*intents, func(ctx context.Context, n int) error {
				err := c.Call(ctx, n, strconv.Itoa(n/2))
				if ended.Add(1) == troubleAt {
					trouble()
				}
				return err
			})
			c.AssertPaidOnce(intents)
		})
	}
}
