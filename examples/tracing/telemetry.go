package main

import (
	"context"
	"net/http"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/fileverity/fileverity-go"
)

const scope = "github.com/fileverity/fileverity-go/examples/tracing"

// telemetry returns the options that give each attempt a span, and count the retries.
func telemetry(traces trace.TracerProvider, metrics metric.MeterProvider) ([]fileverity.Option, error) {
	retries, err := metrics.Meter(scope).Int64Counter("fileverity.retries", metric.WithDescription("Attempts that were followed by another"))
	if err != nil {
		return nil, err
	}
	return []fileverity.Option{
		fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
			return otelhttp.NewTransport(next, otelhttp.WithTracerProvider(traces), otelhttp.WithMeterProvider(metrics))
		}),
		fileverity.WithAttemptHook(func(ctx context.Context, a fileverity.Attempt) {
			labels := []attribute.KeyValue{
				attribute.String("url.template", a.Route),
				attribute.Int("http.response.status_code", a.StatusCode),
				attribute.String("fileverity.code", string(a.Code)),
			}
			if a.WillRetry {
				retries.Add(ctx, 1, metric.WithAttributes(labels...))
			}
			// The hook has the caller's context, so this lands on the span around the whole call.
			trace.SpanFromContext(ctx).AddEvent("fileverity.attempt", trace.WithAttributes(append(labels,
				attribute.Int("fileverity.attempt", a.Number),
				attribute.Bool("fileverity.replayed", a.Replayed),
				attribute.Float64("fileverity.next_wait_seconds", a.NextWait.Seconds()),
			)...))
		}),
	}, nil
}
