package results_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func open(t *testing.T, path, model string) *results.File {
	file, err := results.Open(path, results.Settings{Label: "january", Model: model, BaseURL: "http://localhost/v1", Mode: "test"})
	require.NoError(t, err)
	return file
}

func TestAResultsFileIsAJournal(t *testing.T) {
	t.Parallel()
	file := open(t, filepath.Join(t.TempDir(), "results.jsonl"), "fvimg-2")
	defer file.Close()
	assert.NoError(t, fileveritytest.TestJournal(t.Context(), file))
}

func TestAnEntryAboutNoFileOutlivesTheRun(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "results.jsonl")
	entry := fileverity.JournalEntry{
		ID: "test:a", Revision: 7, Name: `["<a>"]`, State: fileverity.EntryInDoubt,
		FirstUsed: time.UnixMilli(1).UTC(), Record: []byte("{\"a\":\n\"<\"}"), Answer: []byte("\xff"),
	}
	file := open(t, path, "fvimg-2")
	_, err := file.Swap(t.Context(), 0, entry)
	require.NoError(t, err)
	require.NoError(t, file.Close())

	file = open(t, path, "another")
	defer file.Close()
	stored, err := file.Get(t.Context(), entry.ID)
	require.NoError(t, err)
	assert.Equal(t, entry, stored)
}
