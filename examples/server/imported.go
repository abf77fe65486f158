package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go"
)

// This file carries over the claims of release 0.1.0, which kept three files for each. A new service needs none of it.

// imported is what that release knew of a claim that it may have sent. It is empty for any other.
type imported struct{ sha256, firstUsed string }

// defaultDataFolder finds that release's claims, which were in the repository's root since it ran from there.
func defaultDataFolder() string {
	const here, inRoot = "claims-data", "../../claims-data"
	_, hereErr := os.Stat(here)
	if _, err := os.Stat(inRoot); err == nil && hereErr != nil {
		return inRoot
	}
	return here
}

// importFolder leaves the files as they are, and passes over claims that the table has.
func (s store) importFolder(ctx context.Context, dir string) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	tx, txErr := s.BeginTx(ctx, nil)
	if txErr != nil {
		return txErr
	}
	defer tx.Rollback() //nolint:errcheck // it fails after the commit
	for _, file := range files {
		key, wasSent := strings.CutSuffix(file.Name(), ".first-used") // which was written before any send
		if !wasSent || err != nil {
			continue
		}
		read := func(fact string) string {
			value, readErr := os.ReadFile(filepath.Join(dir, key+"."+fact))
			if !errors.Is(readErr, fs.ErrNotExist) {
				err = errors.Join(err, readErr)
			}
			return strings.TrimSpace(string(value))
		}
		_, insertErr := tx.ExecContext(ctx, "INSERT INTO claims VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
			key, read("analysis-id"), read("photo-sha256"), read("first-used"))
		err = errors.Join(err, insertErr)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// handOver returns the options that give an imported claim's key to the journal. It refuses another photo,
// unless the key is so old that a person must decide anyway.
func (c claim) handOver(id string, photo io.Reader) ([]fileverity.CallOption, error) {
	firstUsed, err := time.Parse(time.RFC3339, c.firstUsed)
	hash := sha256.New()
	if _, copyErr := io.Copy(hash, photo); err != nil || copyErr != nil {
		return nil, errors.Join(err, copyErr)
	}
	if hex.EncodeToString(hash.Sum(nil)) != c.sha256 && (c.analysisID != "" || time.Since(firstUsed) < 24*time.Hour) {
		return nil, fileverity.ErrIdempotencyMismatch
	}
	return []fileverity.CallOption{fileverity.WithIdempotencyKey(claimKey(id)), fileverity.WithKeyFirstUsed(firstUsed)}, nil
}
