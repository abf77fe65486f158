package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestWithoutAKeyItShowsALostResponseAndOneCharge(t *testing.T) {
	t.Setenv("FILEVERITY_API_KEY", "")
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, []string{"main.go"}))
	for _, shown := range []string{"local test server", "the response was lost; retrying in 1s", "replayed: true", "Ledger:   1 charge", "verdict"} {
		assert.Contains(t, out.String(), shown)
	}
}

func TestWithAKeyItCallsTheBaseURL(t *testing.T) {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	t.Setenv("FILEVERITY_API_KEY", "fv_live_a")
	t.Setenv("FILEVERITY_BASE_URL", srv.URL)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, nil))
	assert.NotContains(t, out.String(), "test server")
	assert.Len(t, srv.Charges(), 2)
}
