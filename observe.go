package fileverity

import (
	"context"
	"log/slog"
	"time"

	"github.com/fileverity/fileverity-go/internal/exchange"
)

// Attempt describes one request that the client tried, for [WithAttemptHook].
type Attempt struct {
	Method string
	// Route is the path's template, such as "/analyses/{id}", or "other" for a path that only [Client.Do] reaches.
	// It holds no id, so it is safe as a metric label.
	Route string
	// Number counts from 1 within a call.
	Number int
	// StatusCode is 0 if no answer came.
	StatusCode int
	// Code is the failure's code, if it has one.
	Code Code
	// Err is why no whole answer came: a connection error, a stall or the end of the context. Otherwise it is nil.
	Err            error
	RequestID      string
	IdempotencyKey string
	Replayed       bool
	Duration       time.Duration
	// WillRetry is true if another attempt is planned, after NextWait or, under a rate limit, no sooner.
	WillRetry bool
	NextWait  time.Duration
}

// observe reports the attempt that ends t, after any sends that net/http made and lost within it.
func (c *Client) observe(ctx context.Context, call call, f exchange.Facts, v verdict, t trail) {
	if len(c.observers) == 0 {
		return
	}
	for number := t.attempts - f.Resends; number <= t.attempts; number++ {
		a := Attempt{Method: call.method, Route: call.route, Number: number, IdempotencyKey: call.key.value}
		if number < t.attempts {
			a.Err, a.WillRetry = exchange.ErrConnectionLost, true
		} else {
			a.StatusCode, a.Code, a.RequestID, a.Replayed = f.Status, v.code, v.response.RequestID, v.response.Replayed
			a.Duration, a.Err = f.Ended.Sub(f.Started), c.observedError(ctx, f, v)
			if a.WillRetry = t.ending == goesOn; a.WillRetry {
				a.NextWait = t.wait
			}
		}
		for _, observer := range c.observers {
			observer(ctx, a)
		}
	}
}

// observedError leaves out every cause that could quote a response or name a file.
func (c *Client) observedError(ctx context.Context, f exchange.Facts, v verdict) error {
	switch {
	case !v.broken:
		return nil
	case f.Interrupted:
		return contextError(ctx)
	}
	return c.apiKey.redactError(v.cause)
}

func (a Attempt) log(ctx context.Context, logger *slog.Logger) {
	level := slog.LevelInfo
	if a.StatusCode/100 != 2 || a.Code != "" || a.Err != nil {
		level = slog.LevelWarn
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := append(make([]slog.Attr, 0, 11),
		slog.String("method", a.Method), slog.String("route", a.Route), slog.Int("attempt", a.Number),
		slog.Int("status", a.StatusCode), slog.Duration("duration", a.Duration), slog.Bool("replayed", a.Replayed))
	addText := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	addText("code", string(a.Code))
	addText("request_id", a.RequestID)
	addText("idempotency_key", a.IdempotencyKey)
	if a.Err != nil {
		addText("error", a.Err.Error())
	}
	if a.WillRetry {
		attrs = append(attrs, slog.Duration("next_wait", a.NextWait))
	}
	logger.LogAttrs(ctx, level, "fileverity attempt", attrs...)
}
