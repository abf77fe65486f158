// Package results keeps the results file. It is both the user's list of results and the client's journal.
package results

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// File is an open results file. Its methods are safe for concurrent use.
type File struct {
	log      log
	settings Settings

	mu       sync.Mutex // guards the fields below, and appending to the log
	index    *index
	subjects map[string]Line // what Describe was told, by the ID of the journal entry
}

// Open opens or creates the file, and holds it against other runs until Close.
func Open(path string, want Settings) (*File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{log: log{file: file}, subjects: map[string]Line{}}
	if err := f.load(want); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // a new file then outlives a power cut, where the system offers that
		_ = dir.Close()
	}
	return f, nil
}

// Peek opens the file for reading only. One that is not there reads as empty.
func Peek(path string, want Settings) (*File, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &File{index: newIndex()}, nil
	}
	if err != nil {
		return nil, err
	}
	found, err := scanFile(file, want)
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &File{log: log{file: file}, settings: found.header.Settings, index: found.index}, nil
}

// load reads every line, mends what a crash left, and leaves the file ready for the next line.
func (f *File) load(want Settings) error {
	file := f.log.file
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, errors.New("it must be a regular file, since a later run reads it"))
	}
	if err := lock(file); err != nil {
		return fmt.Errorf("another run is using it: %w", err)
	}
	found, err := scanFile(file, want)
	if err != nil {
		return err
	}
	f.index = found.index
	f.settings = cmp.Or(found.header.Settings, want)

	for _, hole := range found.holes { // spaces keep every other line in its place, and jq can read them
		if _, err := file.WriteAt(bytes.Repeat([]byte(" "), hole.length), hole.offset); err != nil {
			return err
		}
	}
	if err := file.Truncate(found.end); err != nil {
		return err
	}
	f.log.size.Store(found.end)
	switch {
	case found.header.Format == 0:
		_, err = f.log.append(headerFor(want))
	case found.lacksLineEnd:
		_, err = f.log.append(nil)
	}
	return cmp.Or(err, f.log.sync())
}

func headerFor(settings Settings) []byte {
	line, _ := json.Marshal(header{format, settings}) // strings and numbers always encode
	return line
}

// FirstModel returns the model of the run that began the file.
func (f *File) FirstModel() string { return f.settings.Model }

// Close flushes the file and lets other runs have it.
func (f *File) Close() error {
	if f.log.file == nil {
		return nil
	}
	return errors.Join(f.log.sync(), f.log.file.Close())
}

// Write adds a line about a file.
func (f *File) Write(line Line) error {
	text, err := f.encode(line)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.append(line, text)
}

func (f *File) encode(line Line) ([]byte, error) {
	if line.Model == f.settings.Model {
		line.Model = ""
	}
	return line.encode()
}

// append writes a line and indexes it. The caller holds f.mu.
func (f *File) append(line Line, text []byte) error {
	at, err := f.log.append(text)
	if err == nil {
		f.index.remember(line, Position(at))
	}
	return err
}

// Position is where a line starts. The zero Position stands for no line.
type Position int64

// Read returns the line at a position, or the zero Line for none.
func (f *File) Read(at Position) (Line, error) {
	if at == 0 {
		return Line{}, nil
	}
	text, err := f.log.lineAt(int64(at))
	if err != nil && !errors.Is(err, io.EOF) {
		return Line{}, err
	}
	line, ok := decodeLine(trimLine(text))
	if !ok {
		return Line{}, errors.New("the results file was changed by another program")
	}
	if line.SHA256 != "" {
		line.Model = cmp.Or(line.Model, f.settings.Model)
	}
	return line, nil
}
