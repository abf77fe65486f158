package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
)

// resuming takes a results file that release 0.1.0 wrote just now, and makes that release's calls again,
// so that the server has been paid for every file.
func resuming(t *testing.T, name string) *fixture {
	f := newFixture(t, nil)
	stored, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	content := strings.Replace(string(stored), "https://api.fileverity.com/v1", f.srv.URL, 1)
	f.rewrite(firstUsed.ReplaceAllString(content, `"first_used":"`+time.Now().Format(time.RFC3339)+`"`))

	ids := map[string]string{}
	for _, r := range f.records() {
		text, key := "content of "+r.Path, fileverity.WithIdempotencyKey(r.Key)
		f.put(r.Path, text)
		if filepath.Ext(r.Path) != ".jpg" {
			_, err = f.srv.Client().DetectText(t.Context(), fileverity.DetectTextParams{Text: text}, key)
			require.NoError(t, err)
			continue
		}
		upload := fileverity.UploadFileParams{Source: fileverity.FromBytes(r.Path, []byte(text))}
		analysis, err := f.srv.Client().SubmitFile(t.Context(), fileverity.SubmitFileParams{Upload: upload, Model: "fvimg-2"}, key)
		require.NoError(t, err)
		ids[r.AnalysisID] = analysis.ID
	}
	f.rewrite(regexp.MustCompile(`analysis_\d+`).ReplaceAllStringFunc(f.read(), func(id string) string { return ids[id] }))
	require.Len(t, f.srv.Charges(), 6)
	return f
}

func TestReleasedResultsFilesResumeWithNoCharge(t *testing.T) {
	for _, name := range []string{"0.1.0-finished.jsonl", "0.1.0-killed.jsonl"} {
		f := resuming(t, name)
		require.NoError(t, os.Rename(filepath.Join(f.dir, "d.txt"), filepath.Join(f.dir, "moved.txt")))
		f.put("copy.jpg", "content of c.jpg")
		f.run(exitAllSucceeded)
		f.age(twoDays)
		f.run(exitAllSucceeded)
		assert.Len(t, f.srv.Charges(), 6)
		assert.Len(t, f.states(), 8)
		for path, state := range f.states() {
			assert.Equal(t, done, state, path)
		}
	}
}

func TestAReleasedDoubtThatExpiredWaitsForARelease(t *testing.T) {
	f := resuming(t, "0.1.0-killed.jsonl")
	f.age(twoDays)
	unknowns := strings.Count(f.run(exitSomeFailed), "unknown \"")
	assert.Equal(t, 3, unknowns)
	assert.Len(t, f.srv.Charges(), 6)
	f.flags = []string{"-release"}
	f.run(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 6+unknowns)
}

func TestTheDocumentedJqLineWorks(t *testing.T) {
	if _, err := exec.LookPath("jq"); err != nil {
		t.Skip("jq is not installed")
	}
	f := resuming(t, "0.1.0-killed.jsonl")
	f.run(exitAllSucceeded)
	out, err := exec.CommandContext(t.Context(), "jq", "-cs", ".[1:] | group_by(.path)[] | last | {path, state, result, error}", f.out).Output()
	require.NoError(t, err)
	assert.Regexp(t, `^(\{"path":"\w\.\w+","state":"done","result":\{.*\n){6}$`, string(out))
}
