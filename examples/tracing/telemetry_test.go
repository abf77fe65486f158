package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestEachAttemptIsASpanAndEachRetryIsCounted(t *testing.T) {
	recorder, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
	traces := trace.NewTracerProvider(trace.WithSpanProcessor(recorder))
	opts, err := telemetry(traces, metric.NewMeterProvider(metric.WithReader(reader)))
	require.NoError(t, err)
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.Status(503), fileveritytest.DropAfter())

	ctx, parent := traces.Tracer("test").Start(t.Context(), "claim")
	_, err = srv.Client(opts...).CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
	parent.End()
	require.NoError(t, err)
	assert.Len(t, srv.Charges(), 1)

	spans := recorder.Ended()
	require.Len(t, spans, 4)
	for i, status := range []codes.Code{codes.Error, codes.Error, codes.Unset} {
		assert.Equal(t, parent.SpanContext().SpanID(), spans[i].Parent().SpanID())
		assert.Equal(t, status, spans[i].Status().Code)
		assert.NotContains(t, fmt.Sprint(spans[i].Attributes()), fileveritytest.APIKey)
	}
	assert.Len(t, spans[3].Events(), 3)

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	retries := map[string]int64{}
	for _, scoped := range collected.ScopeMetrics {
		if scoped.Scope.Name != scope {
			continue
		}
		for _, point := range scoped.Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
			route, _ := point.Attributes.Value("url.template")
			retries[route.AsString()] += point.Value
		}
	}
	assert.Equal(t, map[string]int64{"/analyses": 2}, retries)
}
