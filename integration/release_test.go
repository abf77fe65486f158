//go:build unix

package integration

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

// buildReplica builds testdata/replica against the code of release 0.2.0, which it takes from the repository's history.
func buildReplica(t *testing.T) (program string) {
	const script = `set -e
		mkdir "$1/release"
		git -C .. archive --output="$1/release.tar" fcce898
		tar -xf "$1/release.tar" -C "$1/release"
		cp go.mod go.sum "$1"
		go mod edit -modfile="$1/go.mod" -replace="github.com/fileverity/fileverity-go=$1/release"
		go build -buildvcs=false -modfile="$1/go.mod" -o "$1/replica" ./testdata/replica`
	dir := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", dir).CombinedOutput()
	require.NoError(t, err, "this needs a clone with its history: %s", out)
	return filepath.Join(dir, "replica")
}

// deploy is a replica of 0.2.0 and one of this release, on one journal and one service.
type deploy struct {
	*fvt.Server
	t       *testing.T
	old     func(verb, name, content string) string
	current *fileverity.Client
}

// startDeploy lets the old replica make the table.
func startDeploy(t *testing.T, program, source string) deploy {
	srv := newServer(t)
	cmd := exec.CommandContext(t.Context(), program, source)
	cmd.Env = append(os.Environ(), "FILEVERITY_API_KEY="+fvt.APIKey, "FILEVERITY_BASE_URL="+srv.URL)
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	require.NoError(t, err)
	printed, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it

	lines := bufio.NewScanner(printed)
	old := func(verb, name, content string) string {
		fmt.Fprintln(commands, verb, name, content)
		require.True(t, lines.Scan())
		return lines.Text()
	}
	require.Equal(t, "0", old("doubts", "-", "-"))
	_, journal := mustOpen(t, source)
	return deploy{srv, t, old, srv.Client(fileverity.WithJournal(journal), fileverity.WithRetrySchedule())}
}

func fileWith(content string) fileverity.SubmitFileParams {
	return fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", []byte(content))}, Model: "fvimg-2"}
}

func (d deploy) analyze(name string, opts ...fileverity.CallOption) (*fileverity.Analysis, error) {
	return d.current.AnalyzeFile(d.t.Context(), fileWith("dent"), append(opts, fileverity.WithIntent(name))...)
}

func TestTheJournalIsSharedWithRelease020(t *testing.T) {
	program := buildReplica(t)
	t.Run("what it wrote opens whole", func(t *testing.T) {
		onBothStores(t, func(t *testing.T, source string) { resumeOldEntries(t, startDeploy(t, program, source)) })
	})
	t.Run("no new state makes it send", func(t *testing.T) {
		onBothStores(t, func(t *testing.T, source string) { showNewEntries(t, startDeploy(t, program, source)) })
	})
}

func resumeOldEntries(t *testing.T, d deploy) {
	require.Contains(t, d.old("submit", "answered", "dent"), "queued")
	require.Equal(t, "sample", d.old("text", "text", "essay"))
	d.Inject(fvt.DropAfter().On("/analyses"), fvt.Status(503).On("/analyses"))
	require.Equal(t, "error ", d.old("submit", "in_doubt", "dent"))
	require.Equal(t, "error service_unavailable", d.old("submit", "open", "dent"))
	d.Inject(fvt.DropAfter().On("/files"))
	require.Equal(t, "error ", d.old("hand-over", "handed-over", "dent"))

	for name, state := range map[string]fileverity.EntryState{"answered": "answered", "in_doubt": "in_doubt", "open": "open", "handed-over": "in_doubt"} {
		found, err := d.current.LookupIntent(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, state, found.State)
		analysis, err := d.analyze(name)
		require.NoError(t, err, name)
		assert.Equal(t, analysis.ID+" completed", d.old("submit", name, "dent"), "the old replica gets the findings too")
	}
	require.NoError(t, errorOf(d.current.DetectText(t.Context(), fileverity.DetectTextParams{Text: "essay"}, fileverity.WithIntent("text"))))
	assert.Len(t, d.Charges(), 5)
	assert.Len(t, d.Runs(), 9, "no file was stored twice")
}

func showNewEntries(t *testing.T, d deploy) {
	ctx, expired := t.Context(), []fileverity.CallOption{fileverity.WithIdempotencyKey("k"), fileverity.WithKeyFirstUsed(time.Now().AddDate(0, 0, -2))}
	require.NoError(t, errorOf(d.analyze("erased")))
	require.NoError(t, d.current.EraseIntent(ctx, "erased"))
	require.NoError(t, d.current.EraseIntent(ctx, "erased-unused"))
	require.ErrorIs(t, errorOf(d.analyze("resolved", expired...)), fileverity.ErrKeyExpired)
	require.NoError(t, d.current.ResolveIntent(ctx, []byte(`{"id":"found","status":"completed"}`), "resolved"))
	d.Inject(fvt.Respond(409, `{"code":"idempotency_mismatch"}`).On("/analyses"))
	require.ErrorIs(t, errorOf(d.analyze("mismatch")), fileverity.ErrIdempotencyMismatch)
	d.SetTextResult(`{"verdict":"ai","ai_fraction":null}`)
	detect := func() error {
		return errorOf(d.current.DetectText(ctx, fileverity.DetectTextParams{Text: "essay"}, fileverity.WithIntent("unreadable")))
	}
	require.ErrorIs(t, detect(), fileverity.ErrUnexpectedResponse)

	requests := len(d.Requests())
	assert.Equal(t, "2", d.old("doubts", "-", "-"))
	assert.Equal(t, "released", d.old("release", "erased", "-"))
	assert.Equal(t, "found completed", d.old("submit", "resolved", "dent"))
	for _, name := range []string{"erased", "erased-unused", "mismatch"} {
		for _, verb := range []string{"submit", "hand-over", "text"} {
			assert.Equal(t, "error idempotency_mismatch", d.old(verb, name, "dent"), "%s %s", verb, name)
		}
	}
	assert.Len(t, d.Requests(), requests)

	// It repeats a live doubt, as it always has, and rewrites the record. The paid body must survive that.
	assert.Equal(t, "error client_unexpected_response", d.old("text", "unreadable", "essay"))
	found, err := d.current.LookupIntent(ctx, "unreadable")
	require.NoError(t, err)
	assert.Contains(t, string(found.Answer.Body), "null")
	assert.Len(t, d.Charges(), 2)
}
