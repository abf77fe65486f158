package fileverity

import (
	"context"
	"log/slog"
	"time"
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

// observe reports the attempt, after any sends that net/http made and lost within it.
func (c *call) observe(a *attempt, nextWait time.Duration) {
	if len(c.client.observers) == 0 {
		return
	}
	for number := c.attempts - a.resends; number <= c.attempts; number++ {
		record := Attempt{Method: c.target.method, Route: c.target.route, Number: number, IdempotencyKey: c.key}
		if number < c.attempts {
			record.Err, record.WillRetry = errConnectionLost, true
		} else {
			record.StatusCode, record.RequestID, record.Replayed = a.response.StatusCode, a.response.RequestID, a.response.Replayed
			record.Duration, record.WillRetry, record.NextWait = a.duration, c.retry.planned, nextWait
			record.Code, record.Err = c.observedFailure(a)
		}
		for _, observer := range c.client.observers {
			observer(c.ctx, record)
		}
	}
}

// observedFailure leaves out every cause that could quote a response or name a file.
func (c *call) observedFailure(a *attempt) (Code, error) {
	switch {
	case c.failure == nil:
		return "", nil
	case a.broken && c.failure.Code != ErrKeyExpired:
		return "", c.client.apiKey.redactError(c.failure.cause)
	default:
		return c.failure.Code, nil
	}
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
