// Package detach keeps work that cannot be interrupted from holding its caller past a context.
package detach

import "context"

// Run returns what work returns, or ctx's error as soon as ctx ends. In that case work goes on
// in its own goroutine, and if it succeeds, its value goes to discard.
// A panic in work is raised again on the caller's goroutine, where it can be recovered.
func Run[T any](ctx context.Context, work func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value    T
		err      error
		panicked any
	}
	done := make(chan result) // unbuffered, so that exactly one side owns the value
	go func() {
		var r result
		func() {
			defer func() { r.panicked = recover() }()
			r.value, r.err = work()
		}()
		select {
		case done <- r:
		case <-ctx.Done():
			if r.err == nil && r.panicked == nil {
				discard(r.value)
			}
		}
	}()
	select {
	case r := <-done:
		if r.panicked != nil {
			panic(r.panicked)
		}
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
