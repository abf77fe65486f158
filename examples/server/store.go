package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// store keeps facts about claims across restarts. In a real service they are columns of the claim's row.
type store struct{ dir string }

// get returns "" for a fact that is not set.
func (s store) get(key, fact string) (string, error) {
	value, err := os.ReadFile(s.path(key, fact))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(value), err
}

// setOnce returns the value that was set first, as INSERT … ON CONFLICT DO NOTHING and a SELECT would.
func (s store) setOnce(key, fact, value string) (string, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return "", err
	}
	temp, err := os.CreateTemp(s.dir, "new-")
	if err != nil {
		return "", err
	}
	defer os.Remove(temp.Name())
	_, err = temp.WriteString(value)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return "", err
	}
	if err := os.Link(temp.Name(), s.path(key, fact)); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return s.get(key, fact)
}

func (s store) path(key, fact string) string { return filepath.Join(s.dir, key+"."+fact) }
