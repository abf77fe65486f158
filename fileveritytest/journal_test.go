package fileveritytest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestTheJournalInMemoryConforms(t *testing.T) {
	t.Parallel()
	assert.NoError(t, fileveritytest.TestJournal(t.Context(), fileveritytest.NewJournal()))
}

// checkThenWrite compares and writes in two steps, as a SELECT and an UPDATE with no condition would.
type checkThenWrite struct{ fileverity.Journal }

func (j checkThenWrite) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	stored, err := j.Get(ctx, entry.ID)
	if err != nil || stored.Revision != old {
		return stored, err
	}
	time.Sleep(time.Millisecond)
	for err == nil && stored.Revision != entry.Revision {
		stored, err = j.Journal.Swap(ctx, stored.Revision, entry)
	}
	return stored, err
}

func TestConformanceCatchesALostUpdate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		assert.ErrorContains(t, fileveritytest.TestJournal(t.Context(), checkThenWrite{fileveritytest.NewJournal()}), "an update was lost")
	})
}

// keepsOldAnswers never clears an answer, as an UPDATE with COALESCE would not.
type keepsOldAnswers struct{ fileverity.Journal }

func (j keepsOldAnswers) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if stored, err := j.Get(ctx, entry.ID); err == nil && entry.Answer == nil {
		entry.Answer = stored.Answer
	}
	return j.Journal.Swap(ctx, old, entry)
}

func TestConformanceCatchesAnAnswerThatOutlivesItsErasure(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, fileveritytest.TestJournal(t.Context(), keepsOldAnswers{fileveritytest.NewJournal()}), "an erased entry")
}
