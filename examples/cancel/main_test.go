package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestOnlyALateAnalysisIsCancelled(t *testing.T) {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	var out strings.Builder
	require.NoError(t, checkWithin(t.Context(), &out, srv.Client(), "main.go", time.Minute))
	srv.SetStatuses("processing")
	require.NoError(t, checkWithin(t.Context(), &out, srv.Client(), "main.go", 10*time.Millisecond))
	assert.Regexp(t, `is completed.*\n.*is canceled`, out.String())
	assert.Len(t, srv.Charges(), 2)
}
