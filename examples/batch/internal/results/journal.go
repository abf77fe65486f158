package results

import (
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"

	"github.com/fileverity/fileverity-go"
)

// A File is a journal. Each write of an entry is a line, and the last line for an ID has the entry.
var _ fileverity.Journal = (*File)(nil)

// entryKey is a hash of an entry's ID, which takes far less memory than the ID.
type entryKey [16]byte

func keyOf(id string) entryKey {
	sum := sha256.Sum256([]byte(id))
	return entryKey(sum[:])
}

type entryState struct {
	revision int64
	at       Position
}

// Get implements [fileverity.Journal].
func (f *File) Get(_ context.Context, id string) (fileverity.JournalEntry, error) {
	f.mu.Lock()
	stored := f.index.entries[keyOf(id)]
	f.mu.Unlock()
	return f.entryAt(stored.at)
}

func (f *File) entryAt(at Position) (fileverity.JournalEntry, error) {
	line, err := f.Read(at)
	if err != nil || line.Journal == nil {
		return fileverity.JournalEntry{}, err
	}
	return *line.Journal, nil
}

// Swap implements [fileverity.Journal]. Every write outlives a kill, but only a doubt waits for the disk, since a paid
// request follows it. Any other write is flushed within moments, and a power cut before that leaves the doubt, which is safe.
func (f *File) Swap(_ context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	line := f.lineFor(entry)
	text, err := f.encode(line)
	if err != nil {
		return fileverity.JournalEntry{}, err
	}

	f.mu.Lock()
	stored := f.index.entries[keyOf(entry.ID)]
	if stored.revision != old {
		f.mu.Unlock()
		return f.entryAt(stored.at)
	}
	err = f.append(line, text)
	f.mu.Unlock()
	if err == nil && entry.State == fileverity.EntryInDoubt {
		err = f.log.sync()
	}
	return entry, err
}

// InDoubt implements [fileverity.Journal].
func (f *File) InDoubt(context.Context) iter.Seq2[fileverity.JournalEntry, error] {
	return func(yield func(fileverity.JournalEntry, error) bool) {
		f.mu.Lock()
		all := slices.Collect(maps.Values(f.index.entries))
		f.mu.Unlock()
		for _, stored := range all {
			entry, err := f.entryAt(stored.at)
			if err == nil && entry.State != fileverity.EntryInDoubt {
				continue
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// Describe names the file that an intent is for, until forget is called. The lines that hold its entry are then
// about that file too, so a reader sees what was under way when a run was killed.
func (f *File) Describe(path string, intent Intent) (forget func()) {
	derivedKey := fileverity.DeriveIdempotencyKey(intent.Name(f.settings.Label)...)
	id := f.settings.Mode + ":" + derivedKey // the ID that the client gives the intent's entry
	intent.Key = cmp.Or(intent.Key, derivedKey)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.subjects[id] = Line{Path: path, State: Started, Intent: intent}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.subjects, id)
	}
}

// lineFor returns the line that stores an entry. If Describe has named its file, the line also says where that file stands.
func (f *File) lineFor(entry fileverity.JournalEntry) Line {
	f.mu.Lock()
	line, isDescribed := f.subjects[entry.ID]
	f.mu.Unlock()

	line.Journal = &entry
	if !isDescribed {
		return line
	}
	if entry.State == fileverity.EntryOpen {
		line.Intent = line.Unsent()
		return line
	}
	line.FirstUsed = entry.FirstUsed
	if entry.State == fileverity.EntryAnswered && !line.AsText {
		var analysis struct {
			ID string `json:"id"`
		}
		_ = fileverity.Response{Body: entry.Answer}.Decode(&analysis) // the client has checked that it has an id
		line.State = Submitted
		line.AnalysisID = analysis.ID
	}
	return line
}
