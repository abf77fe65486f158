package detach_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go/internal/detach"
)

func TestWorkThatOutlivesItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		discarded := make(chan int, 2)
		for _, finish := range []func() int{func() int { return 7 }, func() int { panic("too late for anyone to recover") }} {
			_, err := detach.Run(ctx, func() (int, error) { time.Sleep(time.Hour); return finish(), nil }, func(v int) { discarded <- v })
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 7, <-discarded)
		assert.Empty(t, discarded)
	})
}
