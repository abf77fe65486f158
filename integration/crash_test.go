//go:build unix

package integration

import (
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/internal/rig"
)

// TestMain turns the test binary into a worker, for the tests that kill it.
func TestMain(m *testing.M) {
	if source := os.Getenv("WORKER_JOURNAL"); source != "" {
		intents, _ := strconv.Atoi(os.Getenv("WORKER_INTENTS"))
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
		defer cancel()
		work(ctx, source, intents, os.Getenv("WORKER_DATABASE_RESTARTS") != "")
		_, _ = io.Copy(io.Discard, os.Stdin) // so that one which is to be killed cannot end first
		return
	}
	m.Run()
}

// work gets an analysis for each intent, from 32 goroutines. It keeps no record of its own.
func work(ctx context.Context, source string, intents int, databaseRestarts bool) {
	_, journal, err := openJournal(ctx, source)
	for err != nil && databaseRestarts && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
		_, journal, err = openJournal(ctx, source)
	}
	if err != nil {
		log.Fatal(err)
	}
	client, err := fileverity.NewClient(fileverity.WithJournal(journal), fileverity.WithRetrySchedule(time.Millisecond, 4*time.Millisecond, 9*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}

	var next atomic.Int64
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for i := next.Add(1); i <= int64(intents); {
				id := strconv.FormatInt(i, 10)
				params := fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", []byte(id))}, Model: id}
				var analysis *fileverity.Analysis
				var err error
				if i%2 == 0 {
					analysis, err = client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: id, File: "file_1"}, fileverity.WithIntent("claim", id))
				} else {
					analysis, err = client.SubmitFile(ctx, params, fileverity.WithIntent("claim", id))
				}
				var failure *fileverity.Error
				switch {
				case err == nil && analysis.Model == id:
					i = next.Add(1)
				case !errors.As(err, &failure) || !failure.Retryable() || ctx.Err() != nil || errors.Is(err, fileverity.ErrJournal) && !databaseRestarts:
					log.Fatalf("intent %s: %v, %v", id, analysis, err)
				default:
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	wg.Wait()
}

func startWorker(t *testing.T, srv *fvt.Server, source string, intents int) *exec.Cmd {
	return startHeldWorker(t, srv, source, intents, nil)
}

// startHeldWorker starts one that does not exit before hold ends.
func startHeldWorker(t *testing.T, srv *fvt.Server, source string, intents int, hold io.Reader, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(append(os.Environ(), env...),
		"WORKER_JOURNAL="+source, "WORKER_INTENTS="+strconv.Itoa(intents), "FILEVERITY_API_KEY=fv_live_acme", "FILEVERITY_BASE_URL="+srv.URL)
	cmd.Stdin, cmd.Stderr = hold, os.Stderr
	require.NoError(t, cmd.Start())
	return cmd
}

func kill(t *testing.T, cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	require.EqualError(t, cmd.Wait(), "signal: killed")
}

func waitForCharges(t *testing.T, srv *fvt.Server, n int) {
	require.Eventually(t, func() bool { return len(srv.Charges()) >= n }, time.Minute, time.Millisecond)
}

// survive has three processes work through the same intents under faults and kills. midway may be nil.
func survive(t *testing.T, source string, midway func(), env ...string) {
	const intents, kills = 2000, 30
	srv, random := newServer(t), rand.New(rand.NewPCG(1, 2))
	srv.InjectRandom(1, 0.25)
	hold, release, err := os.Pipe()
	require.NoError(t, err)
	defer hold.Close()
	start := func() *exec.Cmd { return startHeldWorker(t, srv, source, intents, hold, env...) }
	workers := []*exec.Cmd{start(), start(), start()}
	for i := range kills {
		waitForCharges(t, srv, 100+i*50+random.IntN(50))
		victim := random.IntN(len(workers))
		kill(t, workers[victim])
		workers[victim] = start()
		if i == kills/2 && midway != nil {
			midway()
		}
	}
	require.NoError(t, release.Close())
	for _, worker := range workers {
		require.NoError(t, worker.Wait())
	}
	assert.Len(t, srv.Charges(), intents)

	requests := len(srv.Requests())
	srv.Advance(30 * 24 * time.Hour)
	require.NoError(t, startWorker(t, srv, source, intents).Wait())
	assert.Len(t, srv.Requests(), requests, "another pass sends nothing")
}

func TestProcessesThatStartTogetherOnAnEmptyDatabase(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		for round := range 10 {
			empty := source + strconv.Itoa(round)
			if strings.HasPrefix(source, "postgres:") {
				db, _ := mustOpen(t, source)
				execute(t, db, "DROP TABLE fileverity_journal, fileverity_journal_format")
				empty = source
			}
			srv := newServer(t)
			for _, worker := range []*exec.Cmd{startWorker(t, srv, empty, 64), startWorker(t, srv, empty, 64), startWorker(t, srv, empty, 64)} {
				require.NoError(t, worker.Wait())
			}
			assert.Len(t, srv.Charges(), 64)
		}
	})
}

func TestKilledProcessesPayOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) { survive(t, source, nil) })
}

func TestKilledProcessesPayOnceThoughPostgreSQLCrashes(t *testing.T) {
	postgres := rig.Started(t, rig.StartPostgres)
	survive(t, postgres.URL, func() { require.NoError(t, postgres.Crash()) }, "WORKER_DATABASE_RESTARTS=1")
}

func TestAProgramKilledMidCallGetsItsAnalysis(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		srv := newServer(t)
		srv.Inject(fvt.Slow(time.Second).On("/analyses"))
		doomed := startWorker(t, srv, source, 1)
		require.Eventually(t, func() bool { return len(srv.Requests()) == 2 && srv.Requests()[1].Body != nil }, time.Minute, time.Millisecond)
		kill(t, doomed)
		require.NoError(t, startWorker(t, srv, source, 1).Wait())
		assert.Len(t, srv.Charges(), 1)
		assert.Len(t, srv.Runs(), 2)
	})
}
