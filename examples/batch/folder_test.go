package main

import (
	"bytes"
	"encoding/csv"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func untidyFolder(t *testing.T) *fixture {
	f := newFixture(t, map[string]string{"key.txt": "-----BEGIN RSA PRIVATE KEY-----"})
	for name := range strings.FieldsSeq("a.txt b.JPG drafts/c.md .env .git/config .git/logo.png drafts/.d.txt id_rsa main.go scans/e.pdf .scans/f.pdf") {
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

// sent runs with the flags and a new results file, and returns the paths that got a result.
func (f *fixture) sent(flags ...string) []string {
	f.t.Helper()
	f.out = filepath.Join(f.t.TempDir(), "results.jsonl")
	f.runWith(exitAllSucceeded, flags...)
	return slices.Sorted(maps.Keys(f.states()))
}

func TestExcludeTakesANameAsAUserWouldGiveIt(t *testing.T) {
	f := newFixture(t, map[string]string{"in/a.txt": "a", "in/[HR] files/pay.txt": "b", "in/private/deep/c.txt": "c"})
	t.Chdir(f.dir)
	require.NoError(t, os.Symlink("in", "share"))
	absolute := filepath.Join(f.dir, "in")

	for _, f.dir = range []string{"in", "./in/", "share", absolute} {
		for _, flags := range [][2]string{
			{"private", "[HR] files"},
			{"in/private/", "in/[HR] files/"},
			{"./share/PRIVATE", `\[HR\] files`},
			{absolute + "/private/", absolute + "/[HR] files"},
			{"in/*/deep", "[HR]*"},
			{"/private", "[HR] files/*.txt"},
			{"[op]rivate", "*[hr*"},
		} {
			assert.Equal(t, []string{"a.txt"}, f.sent("-exclude", flags[0], "-exclude", flags[1]), "%q in %s", flags, f.dir)
		}
	}
}

func TestALiteralPatternThatMatchesNothingStopsTheRun(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a", "prive\u0301/b.txt": "b", "scans/c.pdf": "c"})
	require.NoError(t, os.Mkdir(filepath.Join(f.dir, "drafts"), 0o700))
	for _, flags := range [][]string{
		{"-exclude", "priv\u00e9"}, {"-exclude", "/elsewhere/scans"}, {"-exclude", f.dir}, {"-exclude", ""},
		{"-include", "scans"}, {"-exclude", "scans", "-exclude", "[x] y"}, {"-dry-run", "-exclude", "typo"},
	} {
		assert.Contains(t, f.runWith(exitStopped, flags...), strconv.Quote(flags[len(flags)-1])+" matches nothing")
	}
	assert.Empty(t, f.srv.Requests())

	out := f.runWith(exitAllSucceeded, "-exclude", "drafts", "-exclude", "scans", "-exclude", "c.pdf", "-exclude", "*.tmp")
	assert.Equal(t, 1, strings.Count(out, "matches nothing"), out)
	assert.Len(t, f.srv.Charges(), 2)
}

func TestTheFoldersOfSystemsAreSkipped(t *testing.T) {
	f := newFixture(t, map[string]string{"2026/a.jpg": "a"})
	for _, name := range []string{"2026/@eaDir/a.jpg", "#recycle", "#snapshot/GMT", "@Recycle", "$Recycle.Bin", "System Volume Information", "__MACOSX"} {
		f.put(name+"/copy.jpg", name)
	}
	require.NoError(t, os.Symlink("#recycle/copy.jpg", filepath.Join(f.dir, "link.jpg")))
	assert.Contains(t, f.run(exitAllSucceeded), "skipped: 8 system folder")
	assert.Len(t, f.srv.Charges(), 1)
	assert.Equal(t, []string{"2026/a.jpg"}, f.sent("-include", "**/*"))
	assert.Equal(t, []string{"#recycle/copy.jpg", "2026/a.jpg", "link.jpg"}, f.sent("-include", "#recycle/**"))
}

func TestAShareThatIsNotMountedIsAnError(t *testing.T) {
	f := newFixture(t, nil)
	sheet := filepath.Join(t.TempDir(), "report.csv")
	f.runWith(exitAllSucceeded, "-csv", sheet)
	f.put("a.txt", "a")
	f.run(exitAllSucceeded)
	before := f.readFile(sheet) + f.read()

	f.remove("a.txt")
	for _, leftover := range []string{".DS_Store", "@eaDir/a.jpg"} {
		assert.Contains(t, f.run(exitStopped), "is the share mounted?")
		f.put(leftover, "x")
	}
	f.run(exitStopped)
	assert.Equal(t, before, f.readFile(sheet)+f.read())
}

func TestAFileThatChangesAfterTheSurveyIsNotSent(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a", "b.txt": "before"})
	f.flags = []string{"-concurrency", "1"}
	assert.Contains(t, f.run(exitSomeFailed, around(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		f.put("b.txt", "after!")
		return next.RoundTrip(req)
	})), "being written to")
	assert.Len(t, f.srv.Charges(), 1)
	f.run(exitAllSucceeded)
}

func TestAFileThatWasStartedIsFinishedThoughItIsNowSkipped(t *testing.T) {
	f := newFixture(t, map[string]string{"a.pdf": "a"})
	f.flags = []string{"-include", "*.pdf"}
	f.srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	f.run(exitSomeFailed)
	f.flags = []string{"-exclude", "*"}
	f.run(exitAllSucceeded)
	assert.Equal(t, map[string]string{"a.pdf": done}, f.states())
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
		var out, errs bytes.Buffer
		exit := program{stdout: &out, stderr: &errs}.run(append([]string{"-dry-run"}, f.args()...))
		require.Equal(t, exitAllSucceeded, exit, errs.String())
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
