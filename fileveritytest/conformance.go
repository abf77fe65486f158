package fileveritytest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go"
)

// TestJournal checks that journal keeps the contract of [fileverity.Journal], and returns what it found wrong,
// as testing/fstest.TestFS does. It adds about 1,200 entries, so give it a journal made for the test.
// It cannot check that a write outlives a power cut.
func TestJournal(ctx context.Context, journal fileverity.Journal) error {
	c := conformance{ctx: ctx, journal: journal, prefix: "conformance:" + rand.Text() + ":"}
	return errors.Join(c.keepsEntriesExactly(), c.swapsOnlyFromTheRightRevision(), c.losesNoUpdate(), c.listsDoubts())
}

type conformance struct {
	ctx     context.Context
	journal fileverity.Journal
	prefix  string
}

func (c conformance) entry(id string, revision int64, state fileverity.EntryState) fileverity.JournalEntry {
	entry := fileverity.JournalEntry{
		ID: c.prefix + id, Revision: revision, Name: `["` + id + `"]`, State: state,
		FirstUsed: time.UnixMilli(1_700_000_000_123).UTC(), Record: []byte(`{"z":1, "a":"\u0000"}`),
	}
	if state == fileverity.EntryInDoubt {
		entry.Answer = []byte(`{"a doubt":"may keep a body"}`)
	}
	return entry
}

func sameEntry(a, b fileverity.JournalEntry) bool {
	return a.ID == b.ID && a.Revision == b.Revision && a.Name == b.Name && a.State == b.State &&
		a.FirstUsed.Equal(b.FirstUsed) && bytes.Equal(a.Record, b.Record) && bytes.Equal(a.Answer, b.Answer)
}

func describe(e fileverity.JournalEntry) string {
	return fmt.Sprintf("{ID %q, Revision %d, Name %.60q, State %q, FirstUsed %v, Record %.60q, Answer of %d bytes %.60q}",
		e.ID, e.Revision, e.Name, e.State, e.FirstUsed, e.Record, len(e.Answer), e.Answer)
}

// swapGives checks that Swap returns want, and that Get then does too.
func (c conformance) swapGives(what string, old int64, entry, want fileverity.JournalEntry) error {
	swapped, swapErr := c.journal.Swap(c.ctx, old, entry)
	got, getErr := c.journal.Get(c.ctx, entry.ID)
	switch err := errors.Join(swapErr, getErr); {
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case !sameEntry(swapped, want) || !sameEntry(got, want):
		return fmt.Errorf("%s: Swap gave %s and Get gave %s, but both should give %s", what, describe(swapped), describe(got), describe(want))
	}
	return nil
}

func (c conformance) keepsEntriesExactly() error {
	entry := c.entry("exact", math.MaxInt64, fileverity.EntryAnswered)
	entry.Name = `["hồ sơ 理赔 مطالبة 😀 ' \\ %", "` + strings.Repeat("n", 16<<10) + `"]`
	entry.Answer = []byte("{\"b\": 12345678901234567890, \"a\":\"\\u0000\"}\x00\xff" + strings.Repeat(" ", 1<<20))
	erased := c.entry("exact", 1, fileverity.EntryErased)
	erased.Name = ""
	return errors.Join(
		c.swapGives("an entry must come back exactly", 0, entry, entry),
		c.swapGives("an erased entry must stay, and keep neither its name nor its answer", entry.Revision, erased, erased),
		c.swapGives("a swap from 0 must not replace an erased entry", 0, entry, erased),
	)
}

func (c conformance) swapsOnlyFromTheRightRevision() error {
	first := c.entry("swap", 7, fileverity.EntryInDoubt)
	second := c.entry("swap", 3, fileverity.EntryAnswered)
	second.Answer = []byte("{}")
	second.FirstUsed = second.FirstUsed.Add(time.Hour)
	late := c.entry("swap", 9, fileverity.EntryOpen)
	return errors.Join(
		c.swapGives("a swap from a revision, where there is no entry, must store nothing", 7, late, fileverity.JournalEntry{}),
		c.swapGives("a swap from 0 must add an entry", 0, first, first),
		c.swapGives("a swap from 0 must not replace an entry", 0, late, first),
		c.swapGives("a swap from the stored revision must replace the entry", 7, second, second),
		c.swapGives("a swap from an earlier revision must not replace the entry", 7, late, second),
	)
}

// losesNoUpdate has several writers count up in one entry. Two that both win from one revision leave the count short.
func (c conformance) losesNoUpdate() error {
	const writers, each = 16, 10
	var revisions atomic.Int64
	return errors.Join(inParallel(writers, func(int) error {
		var seen fileverity.JournalEntry
		for won, tries := 0, 0; won < each; tries++ {
			if tries > 10*writers*each {
				return errors.New("a writer never wins a swap")
			}
			count, _ := strconv.Atoi(string(seen.Answer))
			next := c.entry("count", revisions.Add(1), fileverity.EntryAnswered)
			next.Answer = []byte(strconv.Itoa(count + 1))
			var err error
			if seen, err = c.journal.Swap(c.ctx, seen.Revision, next); err != nil {
				return err
			}
			if seen.Revision == next.Revision {
				won++
			}
		}
		return nil
	}), c.countIs(writers*each))
}

func (c conformance) countIs(want int) error {
	entry, err := c.journal.Get(c.ctx, c.prefix+"count")
	if err == nil && string(entry.Answer) != strconv.Itoa(want) {
		err = fmt.Errorf("an update was lost: %d swaps succeeded and the count is %s, so Swap is not atomic", want, entry.Answer)
	}
	return err
}

func (c conformance) listsDoubts() error {
	const writers, each = 12, 100 // more than a page, for a store that lists in pages
	others := []fileverity.EntryState{fileverity.EntryOpen, fileverity.EntryAnswered, fileverity.EntryErased}
	if err := inParallel(writers, func(writer int) (err error) {
		state := fileverity.EntryInDoubt
		if writer < len(others) {
			state = others[writer]
		}
		for i := 0; i < each && err == nil; i++ {
			_, err = c.journal.Swap(c.ctx, 0, c.entry(fmt.Sprint("list ", writer, " ", i), 1, state))
		}
		return err
	}); err != nil {
		return err
	}
	for _, err := range c.journal.InDoubt(c.ctx) {
		if err != nil {
			return err
		}
		break // a list that does not stop panics here
	}

	for _, want := range []int{(writers - len(others)) * each, 0} {
		listed := 0
		for entry, err := range c.journal.InDoubt(c.ctx) {
			id, ours := strings.CutPrefix(entry.ID, c.prefix)
			if err == nil && ours && strings.HasPrefix(id, "list ") {
				listed++
				if !sameEntry(entry, c.entry(id, 1, fileverity.EntryInDoubt)) {
					return fmt.Errorf("InDoubt gave %s, which is not a stored entry in doubt", describe(entry))
				}
				_, err = c.journal.Swap(c.ctx, 1, c.entry(id, 2, fileverity.EntryOpen))
			}
			if err != nil {
				return fmt.Errorf("releasing doubts while listing them: %w", err)
			}
		}
		if listed != want {
			return fmt.Errorf("InDoubt listed %d entries, and %d are in doubt", listed, want)
		}
	}
	return nil
}

func inParallel(n int, work func(int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = work(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
