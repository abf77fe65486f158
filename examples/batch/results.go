package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// resultsFile is a log that only grows, so a crash can damage nothing but its last line.
type resultsFile struct {
	file *os.File

	writeMu  sync.Mutex
	writeErr error // once a line may be torn, nothing is written after it
	written  atomic.Int64

	syncMu sync.Mutex
	synced int64
}

// openResults opens or creates the file, and returns what earlier runs left in it.
func openResults(path string, want header) (_ *resultsFile, earlier *past, err error) {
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
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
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
func (r *resultsFile) load(want header) (*past, error) {
	s, err := scanResults(r.file, want)
	if err != nil {
		return nil, err
	}
	for _, hole := range s.holes { // spaces keep every other line in its place, and jq can read them
		if _, err := r.file.WriteAt(bytes.Repeat([]byte(" "), hole.length), hole.offset); err != nil {
			return nil, err
		}
	}
	if err := r.file.Truncate(s.end); err != nil {
		return nil, err
	}
	r.written.Store(s.end)
	switch {
	case s.header.Format == 0:
		line, _ := json.Marshal(want)
		_, err = r.writeLine(line)
	case !s.endsLine:
		_, err = r.writeLine(nil)
	}
	return s.past, cmp.Or(err, r.sync())
}

func (r *resultsFile) write(path string, line record) (span, error) {
	line.setPath(path)
	data, err := json.Marshal(line)
	if err != nil {
		return span{}, err
	}
	return r.writeLine(data)
}

func (r *resultsFile) read(at span) (line record, err error) {
	data := make([]byte, at.length)
	if _, err := r.file.ReadAt(data, at.offset); err != nil {
		return line, err
	}
	err = json.Unmarshal(bytes.TrimPrefix(data, byteOrderMark), &line)
	return line, err
}

func (r *resultsFile) writeLine(line []byte) (span, error) {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	at := span{offset: r.written.Load()}
	if r.writeErr == nil {
		at.length, r.writeErr = r.file.WriteAt(append(line, '\n'), at.offset)
		r.written.Add(int64(at.length))
	}
	return at, r.writeErr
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
