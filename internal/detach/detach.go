// Package detach keeps work that cannot be interrupted from holding its caller past a context.
package detach

import "context"

// Run returns what work returns, or ctx's error as soon as ctx ends. In that case work goes on
// in its own goroutine, and if it succeeds, its value goes to discard.
func Run[T any](ctx context.Context, work func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result) // unbuffered, so that exactly one side owns the value
	go func() {
		value, err := work()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
