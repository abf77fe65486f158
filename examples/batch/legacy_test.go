package main

import (
	"encoding/json"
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

// The released programs wrote the results files in testdata for these files, each of which holds "content of NAME".
// Each name says where the killed runs left it. Those runs had -model other-model.
var releasedFiles = []string{"done.jpg", "done.txt", "lost.jpg", "lost.txt", "unsent.txt", "uploading.jpg", "waiting.jpg"}

// resuming sets things up as a released program left them just now: its folder, its results file,
// and a server that has had its POSTs, which are recorded beside the results file.
func resuming(t *testing.T, name string) *fixture {
	f := newFixture(t, nil)
	for _, file := range releasedFiles {
		f.put(file, "content of "+file)
	}
	stored := regexp.MustCompile(`http://[^"]*`).ReplaceAllString(f.readFile("testdata/"+name+".jsonl"), f.srv.URL)
	f.rewrite(firstUsed.ReplaceAllString(stored, `"first_used":"`+time.Now().Format(time.RFC3339)+`"`))

	client := f.srv.Client()
	for line := range strings.Lines(f.readFile("testdata/" + name + ".posts.jsonl")) {
		var post struct{ Route, Key, Body string }
		require.NoError(t, json.Unmarshal([]byte(line), &post))
		var err error
		if key := fileverity.WithIdempotencyKey(post.Key); post.Route == "/files" {
			_, err = client.UploadFile(t.Context(), fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", []byte(post.Body))}, key)
		} else {
			_, err = client.Do(t.Context(), "POST", post.Route, json.RawMessage(post.Body), nil, key)
		}
		require.NoError(t, err)
	}
	return f
}

func TestReleasedResultsFilesResumeWithNothingBilledAgain(t *testing.T) {
	for name, charged := range map[string]int{"0.1.0-finished": 7, "0.1.0-killed": 5, "0.2.0-finished": 7, "0.2.0-killed": 5} {
		t.Run(name, func(t *testing.T) {
			f := resuming(t, name)
			require.Len(t, f.srv.Charges(), charged)
			stored := f.read()
			require.NoError(t, os.Rename(filepath.Join(f.dir, "lost.txt"), filepath.Join(f.dir, "moved.jpg")))
			f.put("copy.jpg", "content of lost.jpg")
			f.remove("waiting.jpg")
			f.run(exitAllSucceeded)
			assert.True(t, strings.HasPrefix(f.read(), stored), "every stored line is kept")

			f.age(twoDays)
			assert.Contains(t, f.run(exitAllSucceeded), "7 done before")
			assert.Len(t, f.srv.Charges(), len(releasedFiles))
			assert.Len(t, f.states(), len(releasedFiles)+2)
			for path, state := range f.states() {
				assert.Equal(t, done, state, path)
			}
		})
	}
}

func TestAReleasedDoubtThatExpiredWaitsForARelease(t *testing.T) {
	// Release 0.1.0 could not tell that a file was only being uploaded.
	for name, unknowns := range map[string]int{"0.1.0-killed": 4, "0.2.0-killed": 3} {
		f := resuming(t, name)
		f.age(twoDays)
		assert.Equal(t, unknowns, strings.Count(f.run(exitSomeFailed), `unknown "`), name)
		assert.Len(t, f.srv.Charges(), 9-unknowns, name)
		f.runWith(exitAllSucceeded, "-release")
		assert.Len(t, f.srv.Charges(), 9, name)
	}
}

func TestAReleasedUploadIsFinishedWithoutItsFile(t *testing.T) {
	f := resuming(t, "0.2.0-killed")
	f.remove("lost.jpg")
	f.run(exitAllSucceeded)
	assert.Equal(t, done, f.states()["lost.jpg"])
	assert.Len(t, f.srv.Charges(), len(releasedFiles))
}

func TestTheResultOfASpoiledFileIsNeverUsed(t *testing.T) {
	f := resuming(t, "0.1.0-killed")
	f.rewrite(strings.Replace(f.read(), `"waiting.jpg","state":"submitted"`, `"waiting.jpg","state":"edited","spoiled":true`, 1))
	for range 2 {
		assert.Contains(t, f.run(exitSomeFailed), `edited "waiting.jpg"`)
		assert.Len(t, f.srv.Charges(), 7)
	}
	require.NoError(t, os.Rename(filepath.Join(f.dir, "waiting.jpg"), filepath.Join(f.dir, "moved.jpg")))
	f.run(exitSomeFailed)
	assert.Len(t, f.srv.Charges(), 8, "the bytes get a check of their own")
	assert.Equal(t, "failed", f.states()["waiting.jpg"])
}

func TestASendThatRelease010ProvedUnbilledLeavesNoDoubt(t *testing.T) {
	f := resuming(t, "0.1.0-killed")
	f.rewrite(f.read() + `{"path":"unsent.txt","state":"failed","error":"refused"}` + "\n")
	f.age(twoDays)
	f.run(exitSomeFailed)
	assert.Equal(t, done, f.states()["unsent.txt"])
}

func TestTheDocumentedJqLineWorks(t *testing.T) {
	if _, err := exec.LookPath("jq"); err != nil {
		t.Skip("jq is not installed")
	}
	f := resuming(t, "0.1.0-killed")
	f.run(exitAllSucceeded)
	out, err := exec.CommandContext(t.Context(), "jq", "-cs", ".[1:] | group_by(.path)[] | last | {path, state, result, error}", f.out).Output()
	require.NoError(t, err)
	assert.Regexp(t, `^(\{"path":"\w+\.\w+","state":"done","result":\{.*\n){7}$`, string(out))
}

func TestATextIsPaidForOnceWhateverTheModel(t *testing.T) {
	f := resuming(t, "0.2.0-finished")
	f.out = filepath.Join(t.TempDir(), "documents.jsonl")
	assert.Contains(t, f.runWith(exitAllSucceeded, "-exclude", "*.jpg", "-model", "for-documents"), "3 done (3 replayed)")
	assert.Len(t, f.srv.Charges(), len(releasedFiles))
}

func TestAnAnalysisOfRelease010ThatFailedCanBeReleased(t *testing.T) {
	f := resuming(t, "0.1.0-killed")
	for _, charge := range f.srv.Charges() {
		if charge.ID != "" {
			f.srv.SetStatus(charge.ID, "failed")
		}
	}
	for range 2 {
		assert.Contains(t, f.run(exitSomeFailed), "2 failed")
		assert.Len(t, f.srv.Charges(), 7)
	}
	f.runWith(exitAllSucceeded, "-release")
	assert.Len(t, f.srv.Charges(), 9)
}

func TestAReleasedDoubtOfAFileThatIsGoneCanBeEnded(t *testing.T) {
	for _, name := range []string{"0.1.0-killed", "0.2.0-killed"} {
		f := resuming(t, name)
		f.remove("lost.txt")
		assert.Contains(t, f.run(exitSomeFailed), "put it back", name)
		f.age(twoDays)
		assert.Contains(t, f.run(exitSomeFailed), `unknown "lost.txt"`, name)
		assert.Contains(t, f.runWith(exitSomeFailed, "-release"), "later runs leave it out", name)
		f.runWith(exitAllSucceeded)
		assert.Len(t, f.srv.Charges(), len(releasedFiles), name)
	}
}
