package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
)

// resultsFile is a log that only grows, so a crash can damage nothing but its last line.
type resultsFile struct {
	file *os.File
	info os.FileInfo

	writeMu  sync.Mutex
	writeErr error // once a line may be torn, nothing is written after it
	written  atomic.Int64

	syncMu sync.Mutex
	synced int64
}

// openResults opens or creates the file, and returns what earlier runs left in it, by path.
func openResults(path string, want header) (_ *resultsFile, earlier map[string]history, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	r := &resultsFile{file: file}
	if r.info, err = file.Stat(); err != nil {
		return nil, nil, err
	}
	if !r.info.Mode().IsRegular() {
		return nil, nil, errors.New("it must be a regular file, since a later run reads it")
	}
	if err := lock(file); err != nil {
		return nil, nil, fmt.Errorf("another run is using it: %w", err)
	}
	if earlier, err = r.load(want); err != nil {
		return nil, nil, err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // so that a new file outlives a power cut, where the system offers that
	}
	return r, earlier, nil
}

// load reads every line, and leaves the file ready for the next.
func (r *resultsFile) load(want header) (map[string]history, error) {
	headerLine, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	earlier, lines := map[string]history{}, bufio.NewReader(r.file)
	var offset int64
	hasHeader, endsLine := false, true
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if err != nil && err != io.EOF {
			return nil, err
		}
		text := bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark))
		torn := err == io.EOF && !json.Valid(text) && (hasHeader || bytes.HasPrefix(headerLine, text))
		if torn {
			break
		}
		var problem error
		switch {
		case len(text) == 0:
		case hasHeader:
			problem = remember(earlier, text, span{offset, len(line)})
		default:
			hasHeader, problem = true, checkHeader(text, want)
		}
		if problem != nil {
			return nil, fmt.Errorf("line %d: %w", number, problem)
		}
		offset, endsLine = offset+int64(len(line)), err == nil
	}

	if err := r.file.Truncate(offset); err != nil {
		return nil, err
	}
	r.written.Store(offset)
	switch {
	case !hasHeader:
		err = r.writeLine(headerLine)
	case !endsLine:
		err = r.writeLine(nil)
	}
	return earlier, err
}

func checkHeader(line []byte, want header) error {
	var h header
	if json.Unmarshal(line, &h) != nil || h.Format == 0 {
		return errors.New("this is not a results file of this program: give another -out")
	}
	return h.admits(want)
}

func remember(earlier map[string]history, line []byte, at span) error {
	var r record
	if json.Unmarshal(line, &r) != nil || r.Path == "" || !slices.Contains([]state{started, submitted, done, failed, edited, unknown}, r.State) {
		return errors.New("it is damaged: restore it, or delete the line at the risk of paying for its file again")
	}
	h := history{intent: r.intent, state: r.State, problem: r.Error, doneLine: earlier[r.path()].doneLine}
	if r.State == done {
		h.doneLine = at
	}
	earlier[r.path()] = h
	return nil
}

func (r *resultsFile) write(path string, line record) error {
	line.setPath(path)
	data, err := json.Marshal(line)
	if err != nil {
		return err
	}
	return r.writeLine(data)
}

// repeat makes an earlier line the last one again.
func (r *resultsFile) repeat(at span) error {
	line := make([]byte, at.length)
	if _, err := r.file.ReadAt(line, at.offset); err != nil {
		return err
	}
	return r.writeLine(bytes.TrimSpace(line))
}

func (r *resultsFile) writeLine(line []byte) error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	if r.writeErr == nil {
		var n int
		n, r.writeErr = r.file.WriteAt(append(line, '\n'), r.written.Load())
		r.written.Add(int64(n))
	}
	return r.writeErr
}

// sync returns once what was written before it is on disk. Callers that wait together share one flush.
func (r *resultsFile) sync() error {
	needed := r.written.Load()
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	if r.synced >= needed {
		return nil
	}
	covered := r.written.Load()
	if err := r.file.Sync(); err != nil {
		return err
	}
	r.synced = covered
	return nil
}

func (r *resultsFile) close() error { return errors.Join(r.sync(), r.file.Close()) }
