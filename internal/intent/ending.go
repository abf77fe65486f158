package intent

import "context"

type endsCallKey struct{}

// EndingCall marks the requests to a store that record how a call ended. A store cannot tell that from an entry:
// a submission's Begin changes a row that exists, just as taking back a doubt does.
func EndingCall(ctx context.Context) context.Context {
	return context.WithValue(ctx, endsCallKey{}, true)
}

// EndsCall reports whether ctx has that mark. Such a request has only seconds, and dropping it would leave a false doubt
// or lose what was paid for. So a store that has a queue serves it first.
func EndsCall(ctx context.Context) bool { return ctx.Value(endsCallKey{}) != nil }
