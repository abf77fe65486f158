package apitest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

const Day = 24 * time.Hour

var (
	Claim42    = fileverity.WithIntent("claim", "42")
	OtherPhoto = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_2"}
	ErrDown    = errors.New("the database is down")
)

type SwapFunc func(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error)

// Swapping is a journal with another Swap.
type Swapping struct {
	fileverity.Journal
	Instead SwapFunc
}

func (s Swapping) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	return s.Instead(ctx, old, entry)
}

// World is a server and a journal on a fake clock.
type World struct {
	*fvt.Server
	T       *testing.T
	Journal fileverity.Journal
}

func InWorld(t *testing.T, test func(*testing.T, World)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, World{NewServer(t, fvt.WithInMemory()), t, fvt.NewJournal()}) })
}

// Process is a new client, which remembers nothing but the journal and does not retry.
func (w World) Process(opts ...fileverity.Option) *fileverity.Client {
	return w.Client(append([]fileverity.Option{fileverity.WithJournal(w.Journal), fileverity.WithRetrySchedule()}, opts...)...)
}

func (w World) Create(params fileverity.CreateAnalysisParams, opts ...fileverity.CallOption) error {
	return ErrorOf(w.Process().CreateAnalysis(w.T.Context(), params, append(opts, Claim42)...))
}

func (w World) Submit(content string, opts ...fileverity.CallOption) (*fileverity.Analysis, error) {
	params := fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes(fmt.Sprint(time.Now().Unix(), ".jpg"), []byte(content))), Model: "fvimg-2"}
	return w.Process().SubmitFile(w.T.Context(), params, append(opts, Claim42)...)
}

func (w World) Doubts() (intents []fileverity.Intent) {
	for intent, err := range w.Process().IntentsInDoubt(w.T.Context()) {
		require.NoError(w.T, err)
		intents = append(intents, intent)
	}
	return intents
}
