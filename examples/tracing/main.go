// Tracing checks a text, and prints the OpenTelemetry spans and metrics of the call.
//
//	FILEVERITY_API_KEY=… go run . TEXT
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"go.opentelemetry.io/otel/exporters/stdout/stdoutmetric"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/fileverity/fileverity-go"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) (err error) {
	if len(args) != 1 {
		return errors.New("usage: FILEVERITY_API_KEY=… tracing TEXT")
	}
	spanExporter, spanErr := stdouttrace.New()
	metricExporter, metricErr := stdoutmetric.New()
	if err := errors.Join(spanErr, metricErr); err != nil {
		return err
	}
	traces := trace.NewTracerProvider(trace.WithBatcher(spanExporter))
	metrics := metric.NewMeterProvider(metric.WithReader(metric.NewPeriodicReader(metricExporter)))
	opts, err := telemetry(traces, metrics)
	if err != nil {
		return err
	}
	client, err := fileverity.NewClient(opts...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, traces.Shutdown(ctx), metrics.Shutdown(ctx)) }()

	spanCtx, span := traces.Tracer(scope).Start(ctx, "check text")
	defer span.End()
	detection, err := client.DetectText(spanCtx, fileverity.DetectTextParams{Text: args[0]})
	if err != nil {
		return err
	}
	fmt.Printf("verdict %q\n", detection.Verdict)
	return nil
}
