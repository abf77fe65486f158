package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// TestMain turns the test binary into the real program, for the test that kills it.
func TestMain(m *testing.M) {
	if os.Getenv("BATCH_TEST_RUN_MAIN") != "" {
		main()
	}
	m.Run()
}

const twoDays = 48 * time.Hour

var firstUsed = regexp.MustCompile(`"first_used":"([^"]*)"`)

type fixture struct {
	t        *testing.T
	srv      *fileveritytest.Server
	dir, out string
	flags    []string
	signals  chan os.Signal
	// toldToWait gets a value when a run says that it has taken the first signal.
	toldToWait chan struct{}
}

// output is what a run prints.
type output struct {
	bytes.Buffer
	toldToWait chan struct{}
}

func (o *output) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("Interrupt again to stop at once")) {
		o.toldToWait <- struct{}{}
	}
	return o.Buffer.Write(line)
}

// record is a line of the results file, as a user's program would read it.
type record struct {
	Path, State, Key, Model, Error, Body string
	PathBytes                            []byte `json:"path_bytes"`
	Result                               json.RawMessage
}

const (
	done    = "done"
	unknown = "unknown"
)

// The tests are not parallel: a process that one starts holds the file locks of the others until it has begun.
func newFixture(t *testing.T, files map[string]string) *fixture {
	f := &fixture{t: t, srv: fileveritytest.NewServer(), dir: t.TempDir(), out: filepath.Join(t.TempDir(), "results.jsonl")}
	t.Cleanup(f.srv.Close)
	f.signals = make(chan os.Signal)
	f.toldToWait = make(chan struct{})
	f.srv.SetStatuses("queued", "completed")
	for name, content := range files {
		f.put(name, content)
	}
	return f
}

func manyFiles(n int) map[string]string {
	files := map[string]string{}
	for i := range n {
		files[fmt.Sprintf("%d/%d%s", i%10, i, []string{".jpg", ".txt"}[i%2])] = fmt.Sprint("content ", i)
	}
	return files
}

func (f *fixture) put(name, content string) {
	path := filepath.Join(f.dir, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(f.t, os.WriteFile(path, []byte(content), 0o600))
}

func (f *fixture) args() []string {
	return slices.Concat([]string{"-run", "january", "-out", f.out}, f.flags, []string{f.dir})
}

func (f *fixture) run(wantExit int, opts ...fileverity.Option) string {
	f.t.Helper()
	out := output{toldToWait: f.toldToWait}
	opts = append([]fileverity.Option{fileverity.WithAPIKey(fileveritytest.APIKey), fileverity.WithBaseURL(f.srv.URL), fileverity.WithRetrySchedule()}, opts...)
	exit := program{stdout: &out, stderr: &out, signals: f.signals, clientOptions: opts}.run(f.args())
	require.Equal(f.t, wantExit, exit, out.String())
	return out.String()
}

// runWith runs with these flags, and keeps them for later runs.
func (f *fixture) runWith(wantExit int, flags ...string) string {
	f.t.Helper()
	f.flags = flags
	return f.run(wantExit)
}

func (f *fixture) remove(names ...string) {
	for _, name := range names {
		require.NoError(f.t, os.RemoveAll(filepath.Join(f.dir, name)))
	}
}

func (f *fixture) last() record {
	records := f.records()
	return records[len(records)-1]
}

// around returns an option that sends each request through do.
func around(do func(req *http.Request, next http.RoundTripper) (*http.Response, error)) fileverity.Option {
	return fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return do(req, next) })
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (f *fixture) read() string { return f.readFile(f.out) }

func (f *fixture) readFile(path string) string {
	data, err := os.ReadFile(path)
	require.NoError(f.t, err)
	return string(data)
}

func (f *fixture) rewrite(content string) {
	require.NoError(f.t, os.WriteFile(f.out, []byte(content), 0o600))
}

func (f *fixture) records() (records []record) {
	for _, line := range strings.Split(strings.TrimSpace(f.read()), "\n")[1:] {
		var r record
		require.NoError(f.t, json.Unmarshal([]byte(line), &r))
		records = append(records, r)
	}
	return records
}

func (f *fixture) states() map[string]string {
	states := map[string]string{}
	for _, r := range f.records() {
		states[cmp.Or(string(r.PathBytes), r.Path)] = r.State
	}
	return states
}

// age moves everything that has happened into the past.
func (f *fixture) age(d time.Duration) {
	f.srv.Advance(d)
	f.rewrite(firstUsed.ReplaceAllStringFunc(f.read(), func(field string) string {
		then, err := time.Parse(time.RFC3339, firstUsed.FindStringSubmatch(field)[1])
		require.NoError(f.t, err)
		return `"first_used":"` + then.Add(-d).Format(time.RFC3339Nano) + `"`
	}))
}

func TestKilledAt20MomentsEachFileIsBilledOnce(t *testing.T) {
	const files = 1000
	f := newFixture(t, manyFiles(files))
	start := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], f.args()...)
		cmd.Env = append(os.Environ(), "BATCH_TEST_RUN_MAIN=1", "FILEVERITY_API_KEY="+fileveritytest.APIKey, "FILEVERITY_BASE_URL="+f.srv.URL)
		require.NoError(t, cmd.Start())
		return cmd
	}
	random, kills := rand.New(rand.NewPCG(1, 2)), 0
	for moment := range 20 {
		cmd := start()
		for charges, giveUp := moment*40+random.IntN(40), time.Now().Add(time.Minute); len(f.srv.Charges()) < charges; {
			require.True(t, time.Now().Before(giveUp), "the run is stuck")
			time.Sleep(200 * time.Microsecond)
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		_ = cmd.Process.Kill()
		if cmd.Wait() != nil && !cmd.ProcessState.Exited() {
			kills++
		}
		// A kill seldom lands inside a write, so every other one is made to look as if it had.
		if data, err := os.ReadFile(f.out); err == nil && moment%2 == 1 && len(data) > 0 {
			f.rewrite(string(data) + `{"path":"0/0.jpg","state":"do`[:1+random.IntN(25)])
		}
	}
	require.NoError(t, start().Wait())

	finished := map[string]int{}
	for _, r := range f.records() {
		if r.State == done {
			finished[r.Path]++
			assert.Equal(t, 1, finished[r.Path], r.Path)
			assert.NotEmpty(t, r.Result)
		}
	}
	assert.Equal(t, 20, kills)
	assert.Len(t, finished, files)
	assert.Len(t, f.srv.Charges(), files)
	assert.Len(t, f.srv.Runs(), files+files/2, "no file was uploaded twice")
}

func TestABadFileFailsAloneAndCanBeMended(t *testing.T) {
	f := newFixture(t, map[string]string{
		"ảnh \"1\".jpg": "a", "line\nbreak.TXT": "\ufeffessay\r\n", "README.md": "plain words", "big.png": strings.Repeat("v", 1<<20+5),
		"empty.jpg": "", "latin1.txt": "caf\xe9", "utf16.txt": "a\x00b\x00",
	})
	f.out = filepath.Join(f.dir, "results.jsonl")
	require.NoError(t, os.Symlink(f.dir, filepath.Join(f.dir, "loop")))
	out := f.run(exitSomeFailed)
	assert.Contains(t, out, "7 files: 4 done (0 replayed), 0 done before, 3 failed")
	for _, cause := range []string{"it is empty", "not valid UTF-8", "UTF-16", "skipped: 1"} {
		assert.Contains(t, out, cause)
	}
	assert.Len(t, f.srv.Charges(), 4)
	assert.Len(t, f.srv.Runs(), 6, "two were uploaded and two were texts")

	require.NoError(t, os.Remove(filepath.Join(f.dir, "loop")))
	for _, name := range []string{"empty.jpg", "latin1.txt", "utf16.txt"} {
		f.put(name, "mended "+name)
	}
	assert.Contains(t, f.run(exitAllSucceeded), "3 done (0 replayed), 4 done before")
	assert.Len(t, f.srv.Charges(), 7)
}

func TestNamesThatAreNotUTF8StayApart(t *testing.T) {
	f := newFixture(t, nil)
	for _, name := range []string{"caf\xe9.jpg", "caf\xe8.jpg"} {
		if err := os.WriteFile(filepath.Join(f.dir, name), []byte(name), 0o600); err != nil {
			t.Skip("this file system has no such names")
		}
	}
	f.run(exitAllSucceeded)
	assert.Contains(t, f.run(exitAllSucceeded), "2 done before")
}

func TestALostAnswerOrResultsFileIsReplayed(t *testing.T) {
	f := newFixture(t, manyFiles(2))
	f.srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	f.run(exitSomeFailed)
	assert.Contains(t, f.run(exitAllSucceeded), "1 done (1 replayed), 1 done before")
	require.NoError(t, os.Remove(f.out))
	assert.Contains(t, f.run(exitAllSucceeded), "2 done (2 replayed)")
	assert.Len(t, f.srv.Charges(), 2)
}

func TestAfter24HoursNothingIsPaidForAgain(t *testing.T) {
	f := newFixture(t, map[string]string{"known.jpg": "a", "gone.jpg": "b", "lost.txt": "c"})
	noPoll := fileveritytest.Status(503).On("/analyses/{id}")
	f.srv.Inject(noPoll, noPoll, fileveritytest.DropAfter().On("/text/detections"))
	f.run(exitSomeFailed)
	f.put("refused.txt", "d")
	f.srv.Inject(noPoll, noPoll, fileveritytest.Status(429).On("/text/detections"), fileveritytest.Status(429).On("/text/detections"))
	f.run(exitSomeFailed)
	require.Len(t, f.srv.Charges(), 3)

	f.age(twoDays)
	require.NoError(t, os.Remove(filepath.Join(f.dir, "gone.jpg")))
	assert.Contains(t, f.run(exitSomeFailed), `unknown "lost.txt"`)
	assert.Equal(t, map[string]string{"known.jpg": done, "gone.jpg": done, "refused.txt": done, "lost.txt": unknown}, f.states())
	assert.Len(t, f.srv.Charges(), 4)

	f.flags = []string{"-release"}
	for range 2 {
		f.run(exitAllSucceeded)
		assert.Len(t, f.srv.Charges(), 5)
	}
}

func TestAnEditedFileNeverGetsTheOldResult(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "first"})
	f.run(exitAllSucceeded)
	info, err := os.Stat(filepath.Join(f.dir, "a.jpg"))
	require.NoError(t, err)
	finished, lines := f.last(), len(f.records())
	f.put("a.jpg", "other")
	require.NoError(t, os.Chtimes(filepath.Join(f.dir, "a.jpg"), time.Time{}, info.ModTime()))
	f.age(twoDays)
	for _, release := range []string{"-release=false", "-release"} {
		assert.Contains(t, f.runWith(exitSomeFailed, release), `edited "a.jpg"`)
		assert.Len(t, f.records(), lines+1)
		assert.Empty(t, f.last().Result)
	}

	f.put("a.jpg", "first")
	f.run(exitAllSucceeded)
	assert.Equal(t, finished, f.last())
	assert.Len(t, f.srv.Charges(), 1)
}

func TestAFailedAnalysisIsNotRunAgain(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a"})
	f.srv.SetStatuses("failed")
	f.run(exitSomeFailed)
	f.age(twoDays)
	f.run(exitSomeFailed)
	assert.Contains(t, f.last().Body, `"status":"failed"`)
	assert.Len(t, f.srv.Charges(), 1)
}

func TestARefusedKeyOrAnOutageStopsTheRun(t *testing.T) {
	f := newFixture(t, manyFiles(200))
	f.srv.InjectRandom(1, 1, fileveritytest.Status(401))
	assert.Contains(t, f.run(exitStopped), "refused the API key")
	assert.LessOrEqual(t, len(f.srv.Requests()), 16)
	f.srv.InjectRandom(1, 1, fileveritytest.Status(402))
	assert.Contains(t, f.run(exitStopped), "asks for payment")

	f.age(twoDays)
	f.srv.InjectRandom(1, 1, fileveritytest.Status(503))
	assert.Contains(t, f.run(exitStopped), "20 files in a row")
	assert.LessOrEqual(t, len(f.srv.Requests()), 3*16+20)

	f.age(twoDays) // the service's own errors leave no doubt
	f.srv.InjectRandom(1, 0)
	f.run(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 200)
}

func TestAResultsFileThatDoesNotFitIsRefusedUntouched(t *testing.T) {
	f := newFixture(t, manyFiles(2))
	f.run(exitAllSucceeded)
	good := f.read()
	assert.Contains(t, f.run(exitStopped, fileverity.WithAPIKey("fv_live_a")), `the mode "test"`)
	assert.Contains(t, f.run(exitStopped, fileverity.WithBaseURL(f.srv.URL+"/other")), "base URL")
	for content, hint := range map[string]string{
		"my notes":   "not a results file",
		`{"a":1}`:    "not a results file",
		good + "x\n": "damaged",
		strings.Replace(good, "january", "february", 1):  "run label",
		strings.Replace(good, `batch":1`, `batch":2`, 1): "newer release",
	} {
		f.rewrite(content)
		assert.Contains(t, f.run(exitStopped), hint)
		assert.Equal(t, content, f.read())
	}

	f.rewrite(good)
	other, err := results.Open(f.out, results.Settings{Label: "january"})
	require.NoError(t, err)
	defer other.Close()
	assert.Contains(t, f.run(exitStopped), "another run")
	assert.Len(t, f.srv.Charges(), 2)
}

func TestAResultsFileCutAnywhereResumes(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a"})
	f.run(exitAllSucceeded)
	whole := f.read()
	cuts := []string{whole[:len(whole)-1], "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n\r\n")}
	for length := 0; length < len(whole); length += 23 {
		cuts = append(cuts, whole[:length])
	}
	for _, cut := range cuts {
		f.rewrite(cut)
		f.run(exitAllSucceeded)
		assert.Contains(t, f.run(exitAllSucceeded), "1 done before")
		assert.Equal(t, 1, strings.Count(f.read(), `"state":"done"`))
	}
	assert.Len(t, f.srv.Charges(), 1)
}

func TestAPowerCutsNULsDoNotBlockAResume(t *testing.T) {
	f := newFixture(t, manyFiles(4))
	f.run(exitAllSucceeded)
	whole := f.read()
	cuts := []string{whole + strings.Repeat("\x00", 5000), strings.Repeat("\x00", 4096), whole[:20] + strings.Repeat("\x00", 100)}
	for from := strings.Index(whole, "\n") + 1; from < len(whole); from += 397 {
		to := min(from+512, len(whole))
		cuts = append(cuts, whole[:from]+strings.Repeat("\x00", to-from)+whole[to:])
	}
	for _, cut := range cuts {
		f.rewrite(cut)
		f.run(exitAllSucceeded)
		assert.Equal(t, map[string]string{"0/0.jpg": done, "1/1.txt": done, "2/2.jpg": done, "3/3.txt": done}, f.states())
	}
	assert.Len(t, f.srv.Charges(), 4)
}

func TestALostCreateOutlivesTheUploadsKey(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a"})
	f.srv.Inject(fileveritytest.Status(429).On("/analyses"), fileveritytest.DropAfter().On("/analyses"))
	for _, pause := range []time.Duration{23 * time.Hour, 2 * time.Hour} {
		f.run(exitSomeFailed)
		f.age(pause)
	}
	f.run(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 1)
}

func TestAGatewaysPageAfterTheWorkIsNotPaidTwice(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a"})
	f.run(exitStopped, around(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		return httpmock.NewStringResponse(http.StatusForbidden, "<h1>Forbidden</h1>"), resp.Body.Close()
	}))
	f.age(twoDays)
	assert.Contains(t, f.run(exitSomeFailed), `unknown "a.txt"`)
	assert.Len(t, f.srv.Charges(), 1)
}
