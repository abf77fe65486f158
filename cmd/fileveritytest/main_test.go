package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
)

func TestItPrintsWhatToExportAndThenItsLedger(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	go func() { out.CloseWithError(run(ctx, []string{"-faults", "0.5", "-analysis-time", "1h"}, out)) }()
	lines := bufio.NewReader(printed)
	for range 2 {
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		name, value, _ := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		t.Setenv(name, value)
	}

	client, err := fileverity.NewClient(fileverity.WithRetrySchedule(0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
	require.NoError(t, err)
	attempts := 0
	for range 5 {
		created, err := client.CreateAnalysis(t.Context(), fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
		require.NoError(t, err)
		analysis, err := client.GetAnalysis(t.Context(), created.ID)
		require.NoError(t, err)
		assert.Equal(t, "queued", analysis.Status)
		attempts += created.Response.Attempts
	}
	assert.Greater(t, attempts, 5)

	live, err := client.With(fileverity.WithAPIKey("fv_live_acme"))
	require.NoError(t, err)
	_, err = live.DetectText(t.Context(), fileverity.DetectTextParams{Text: "Hello."})
	assert.ErrorContains(t, err, "unset FILEVERITY_BASE_URL")

	stop()
	ledger, err := io.ReadAll(lines)
	require.NoError(t, err)
	assert.Contains(t, string(ledger), "Ledger: 5 charges")
	assert.ErrorContains(t, run(t.Context(), []string{"-faults", "25"}, io.Discard), "from 0 to 1")
}
