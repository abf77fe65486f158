package main

import (
	"bytes"
	"encoding/csv"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func untidyFolder(t *testing.T) *fixture {
	f := newFixture(t, map[string]string{"key.txt": "-----BEGIN RSA PRIVATE KEY-----"})
	for _, name := range strings.Fields("a.txt b.JPG drafts/c.md .env .git/config .git/logo.png drafts/.d.txt id_rsa main.go scans/e.pdf .scans/f.pdf") {
		f.put(name, name)
	}
	require.NoError(t, os.Symlink(".env", filepath.Join(f.dir, "link.txt")))
	return f
}

func TestWhatIsSent(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                 "a.txt b.JPG drafts/c.md",
		"-include *.PDF -exclude drafts":   "a.txt b.JPG scans/e.pdf",
		"-include scans/** -exclude *.jpg": "a.txt drafts/c.md scans/e.pdf",
		"-include .scans/* -exclude /a.*":  ".scans/f.pdf b.JPG drafts/c.md",
		"-include *":                       "a.txt b.JPG drafts/c.md id_rsa key.txt main.go scans/e.pdf",
	} {
		f := untidyFolder(t)
		f.flags = strings.Fields(flags)
		out := f.run(exitAllSucceeded)
		assert.Equal(t, strings.Fields(want), slices.Sorted(maps.Keys(f.states())), flags)
		assert.Len(t, f.srv.Charges(), len(f.states()))
		if flags == "" {
			assert.Contains(t, out, "skipped: 1 document or recording, 6 hidden, 1 holds a private key, 2 neither prose nor an image")
			assert.Contains(t, out, `verdicts: 2 "sample", 1 with none`)
		}
	}
}

func TestAFileThatWasStartedIsFinishedThoughItIsNowSkipped(t *testing.T) {
	f := newFixture(t, map[string]string{"a.pdf": "a"})
	f.flags = []string{"-include", "*.pdf"}
	f.srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	f.run(exitSomeFailed)
	f.flags = []string{"-exclude", "*"}
	f.run(exitAllSucceeded)
	assert.Equal(t, map[string]state{"a.pdf": done}, f.states())
	assert.Len(t, f.srv.Charges(), 1)
}

func TestTheSameBytesAreBilledOnceWhateverTheirPath(t *testing.T) {
	f := newFixture(t, map[string]string{"old/caf\u00e9.jpg": "photo", "copy.JPG": "photo", "old/a.txt": "essay", "b.md": "essay", "old/lost.png": "lost"})
	f.flags = []string{"-concurrency", "1"}
	f.srv.Inject(fileveritytest.Fault{}.On("/analyses"), fileveritytest.DropAfter().On("/analyses"))
	f.run(exitSomeFailed)
	require.NoError(t, os.Rename(filepath.Join(f.dir, "old"), filepath.Join(f.dir, "new")))
	f.run(exitAllSucceeded)
	f.age(twoDays)
	f.put("cafe\u0301.jpg", "photo")
	f.run(exitAllSucceeded)

	assert.Len(t, f.srv.Charges(), 3)
	assert.Len(t, f.states(), 9)
	for _, r := range f.records() {
		assert.Equal(t, r.State == done, r.Result != nil)
		assert.Equal(t, done, f.states()[r.Path])
	}
}

func TestADryRunNeedsNoKeyAndWritesNothing(t *testing.T) {
	t.Setenv("FILEVERITY_API_KEY", "")
	f := untidyFolder(t)
	f.put("twin.txt", "a.txt")
	dryRun := func() string {
		var out bytes.Buffer
		require.Equal(t, exitAllSucceeded, run(t.Context(), append([]string{"-dry-run"}, f.args()...), &out), out.String())
		return out.String()
	}
	for _, shown := range []string{`send "b.JPG"`, `share "twin.txt"`, `skip ".env": hidden`, "\n3 new checks"} {
		assert.Contains(t, dryRun(), shown)
	}
	assert.NoFileExists(t, f.out)

	f.run(exitAllSucceeded)
	f.put("new.txt", "new")
	before := f.read()
	assert.Contains(t, dryRun(), "\n1 new checks")
	assert.Equal(t, before, f.read())
}

func TestMaxChecksIsAHardCap(t *testing.T) {
	f := newFixture(t, manyFiles(50))
	f.srv.Inject(fileveritytest.Status(400), fileveritytest.Status(400), fileveritytest.DropAfter().On("/text/detections"))
	for _, tc := range []struct {
		limit       string
		exit, total int
	}{{"0", exitStopped, 0}, {"7", exitStopped, 7}, {"21", exitStopped, 27}, {"23", exitAllSucceeded, 50}} {
		f.flags = []string{"-max-checks", tc.limit}
		f.run(tc.exit)
		assert.Len(t, f.srv.Charges(), tc.total, "a refused file takes no place, and one that is resumed does")
	}
}

func TestTheSpreadsheetHasEachFileAsText(t *testing.T) {
	f := newFixture(t, map[string]string{"=1+1.txt": "a", "gone.txt": "b", "café, \"x\";@y.jpg": "c", "main.go": "d"})
	f.srv.SetTextResult(`{"verdict":"-2+3","ai_fraction":0.25}`)
	sheet := filepath.Join(f.dir, "report.csv")
	f.flags = []string{"-csv", sheet}
	f.run(exitAllSucceeded)
	require.NoError(t, os.Remove(filepath.Join(f.dir, "gone.txt")))
	f.run(exitAllSucceeded)

	data, err := os.ReadFile(sheet)
	require.NoError(t, err)
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, [][]string{
		{"\ufeffpath", "state", "verdict", "ai_fraction", "analysis_id", "note"},
		{"'=1+1.txt", "done", "'-2+3", "0.25", "", ""},
		{"café, \"x\";'@y.jpg", "done", "", "", "analysis_000002", ""},
		{"main.go", "skipped", "", "", "", "neither prose nor an image"},
	}, rows)

	f.flags = []string{"-csv", f.out}
	assert.Contains(t, f.run(exitStopped), "would overwrite")
}
