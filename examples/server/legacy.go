package main

// This file serves the claims that releases 0.1.0 and 0.2.0 stored. A new service needs none of it.
//
// Release 0.1.0 kept three files for each claim. Release 0.2.0 copied those into the table claims, and added a row
// for each claim of its own. Both kept only a hash of the claim's id, and the journal needs the id itself.
// So a claim is carried over when a request names it, before the handler sees that request.

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go"
)

const earlierTable = `claims (
	claim_key           text PRIMARY KEY,
	analysis_id         text NOT NULL DEFAULT '',
	imported_sha256     text NOT NULL DEFAULT '',
	imported_first_used text NOT NULL DEFAULT ''
)`

// erasedMark takes the place of the photo's hash in an erased row. The row stays, so that no import brings the claim back.
const erasedMark = "erased"

// Release 0.1.0 ran from the repository's root, so its folder is there.
func init() {
	const inRoot = "../../claims-data"
	_, hereErr := os.Stat(defaultDataFolder)
	_, rootErr := os.Stat(inRoot)
	if hereErr != nil && rootErr == nil {
		defaultDataFolder = inRoot
	}
}

// earlierClaim is a row of the table. Only a claim of 0.1.0 has a photoHash and a firstUsed.
type earlierClaim struct {
	id, analysisID, photoHash string
	firstUsed                 time.Time
}

// claimKey names a claim's row and files. It is also the idempotency key that 0.1.0 sent.
func claimKey(id string) string { return fileverity.DeriveIdempotencyKey(intentKind, id) }

type legacy struct {
	claims
	next http.Handler
}

// withEarlierClaims ends the program if it cannot read the earlier claims, since they would be billed again.
func withEarlierClaims(ctx context.Context, c claims, next http.Handler) http.Handler {
	l := legacy{claims: c, next: next}
	if err := errors.Join(l.store.createTable(ctx, earlierTable), l.importFolder(ctx), l.vacuumOnce(ctx)); err != nil {
		log.Fatal("reading the claims of an earlier release: ", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/", next)
	mux.Handle("/claims/{id}/photo", route(l.serveClaim))
	mux.Handle("/doubts/{id}", route(l.serveClaim))
	mux.Handle("DELETE /claims/{id}", route(l.eraseCopies))
	return mux
}

// importFolder copies 0.1.0's files into the table, where every replica sees them. It changes no row that is there.
func (l legacy) importFolder(ctx context.Context) error {
	files, err := os.ReadDir(l.store.dir)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	tx, err := l.store.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after the commit
	for _, file := range files {
		key, wasSent := strings.CutSuffix(file.Name(), ".first-used") // 0.1.0 wrote that file before any send
		if !wasSent {
			continue
		}
		if err := l.importClaim(ctx, tx, key); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// claimFiles has the order of the table's columns. The import looks for the last file, so that one is removed last.
func (l legacy) claimFiles(key string) []string {
	path := filepath.Join(l.store.dir, key)
	return []string{path + ".analysis-id", path + ".photo-sha256", path + ".first-used"}
}

func (l legacy) importClaim(ctx context.Context, tx *sql.Tx, key string) error {
	row := []any{key}
	for _, path := range l.claimFiles(key) {
		value, err := os.ReadFile(path)
		if ignore(err, fs.ErrNotExist) != nil {
			return err
		}
		row = append(row, strings.TrimSpace(string(value)))
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO claims VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", row...); err != nil {
		return err
	}
	var photoHash string
	err := tx.QueryRowContext(ctx, "SELECT imported_sha256 FROM claims WHERE claim_key = $1", key).Scan(&photoHash)
	if photoHash == erasedMark { // another replica erased it, or the folder came back from a backup
		return l.removeFiles(key)
	}
	return err
}

func (l legacy) removeFiles(key string) error {
	for _, path := range l.claimFiles(key) {
		if err := ignore(os.Remove(path), fs.ErrNotExist); err != nil {
			return err
		}
	}
	return nil
}

// vacuumOnce clears the old rows that 0.2.0 left in the SQLite file's free space, where no erasure would reach them.
func (l legacy) vacuumOnce(ctx context.Context) error {
	if !l.store.isSQLite {
		return nil
	}
	var isDone bool
	if err := l.store.QueryRowContext(ctx, "PRAGMA user_version").Scan(&isDone); err != nil || isDone {
		return err
	}
	_, err := l.store.ExecContext(ctx, "VACUUM; PRAGMA user_version = 1")
	return err
}

// find returns sql.ErrNoRows for a claim that no earlier release knew.
func (l legacy) find(ctx context.Context, id string) (earlierClaim, error) {
	const query = "SELECT analysis_id, imported_sha256, imported_first_used FROM claims WHERE claim_key = $1"
	old := earlierClaim{id: id}
	var firstUsed string
	err := l.store.QueryRowContext(ctx, query, claimKey(id)).Scan(&old.analysisID, &old.photoHash, &firstUsed)
	if err == nil && firstUsed != "" {
		old.firstUsed, err = time.Parse(time.RFC3339, firstUsed)
	}
	return old, err
}

func (l legacy) eraseCopies(w http.ResponseWriter, r *http.Request) error {
	key := claimKey(r.PathValue("id"))
	// The row is written even if there is none, since another replica's folder may be imported later.
	// A test key must not close a live claim that way.
	statement := `INSERT INTO claims VALUES ($1, '', $2, '')
		ON CONFLICT (claim_key) DO UPDATE SET analysis_id = '', imported_sha256 = $2, imported_first_used = ''`
	if l.client.TestMode() {
		statement = `UPDATE claims SET analysis_id = '', imported_sha256 = $2, imported_first_used = '' WHERE claim_key = $1`
	}
	if _, err := l.store.ExecContext(r.Context(), statement, key, erasedMark); err != nil {
		return err
	}
	if err := l.removeFiles(key); err != nil {
		return err
	}
	l.next.ServeHTTP(w, r)
	return nil
}

func (l legacy) serveClaim(w http.ResponseWriter, r *http.Request) error {
	old, err := l.find(r.Context(), r.PathValue("id"))
	if err == nil {
		err = l.carryOver(r.Context(), old)
	}
	if ignore(err, sql.ErrNoRows) != nil {
		return err
	}
	isPhoto := r.Method == http.MethodPost && strings.HasPrefix(r.Pattern, "/claims/")
	if isPhoto && !old.firstUsed.IsZero() {
		return l.submitAgain(w, r, old)
	}
	l.next.ServeHTTP(w, r)
	return nil
}

// carryOver tells the journal what the row knows and it does not: an erasure, an analysis or an expired doubt.
func (l legacy) carryOver(ctx context.Context, old earlierClaim) error {
	if old.photoHash == erasedMark {
		return l.client.EraseIntent(ctx, intentKind, old.id)
	}
	intent, err := l.client.LookupIntent(ctx, intentKind, old.id)
	isUnknown := errors.Is(err, fileverity.ErrIntentNotFound)
	if !isUnknown && intent.State != fileverity.EntryInDoubt {
		return err
	}
	if old.photoHash == "" {
		// A row of 0.2.0 does not say whether a live key or a test key made it, but only one of them finds its analysis.
		_, err := l.client.GetAnalysis(ctx, old.analysisID)
		if failure, ok := errors.AsType[*fileverity.Error](err); ok && !failure.Retryable() {
			return nil
		}
		if err != nil {
			return err
		}
	}

	hasExpired := time.Since(old.firstUsed) > 24*time.Hour
	if isUnknown && (hasExpired || old.analysisID != "") {
		if err := l.addDoubt(ctx, old); err != nil {
			return err
		}
	}
	if old.analysisID == "" {
		return nil
	}
	answer, err := json.Marshal(map[string]string{"id": old.analysisID})
	if err != nil {
		return err
	}
	// The journal refuses this if another request has just given it the answer.
	return ignore(l.client.ResolveIntent(ctx, answer, intentKind, old.id), fileverity.ErrInvalidArgument)
}

// addDoubt hands the claim's key to the journal as an expired one. The client then records a doubt, and sends nothing.
func (l legacy) addDoubt(ctx context.Context, old earlierClaim) error {
	firstUsed := time.Now().Add(-24 * time.Hour)
	if !old.firstUsed.IsZero() && old.firstUsed.Before(firstUsed) {
		firstUsed = old.firstUsed
	}
	params := fileverity.CreateAnalysisParams{Model: model, File: "unknown"}
	_, err := l.client.CreateAnalysis(ctx, params, handOver(old.id, firstUsed)...)
	return ignore(err, fileverity.ErrKeyExpired)
}

func handOver(id string, firstUsed time.Time) []fileverity.CallOption {
	return []fileverity.CallOption{
		fileverity.WithIntent(intentKind, id), fileverity.WithIdempotencyKey(claimKey(id)), fileverity.WithKeyFirstUsed(firstUsed),
	}
}

// submitAgain answers a photo for a claim of 0.1.0. Only the row knows which photo that release sent.
func (l legacy) submitAgain(w http.ResponseWriter, r *http.Request, old earlierClaim) error {
	intent, err := l.client.LookupIntent(r.Context(), intentKind, old.id)
	if ignore(err, fileverity.ErrIntentNotFound) != nil {
		return err
	}
	wasReleased := intent.State == fileverity.EntryOpen || intent.FirstUsed.After(old.firstUsed)
	if wasReleased || intent.State == fileverity.EntryErased {
		l.next.ServeHTTP(w, r)
		return nil
	}

	photo, fileName, err := formPhoto(w, r)
	if err != nil {
		return err
	}
	defer photo.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(photo, 0, maxFormBytes)); err != nil {
		return err
	}
	switch {
	case hex.EncodeToString(hash.Sum(nil)) != old.photoHash:
		return fileverity.ErrIdempotencyMismatch
	case intent.State == fileverity.EntryAnswered:
		return l.accept(w, r)
	case intent.State == fileverity.EntryInDoubt && time.Now().After(intent.Expires):
		return fileverity.ErrKeyExpired
	}

	// The key is still live, so the service replays whatever 0.1.0 paid for.
	upload := fileverity.UploadFileParams{Source: fileverity.FromReader(fileName, photo)}
	params := fileverity.SubmitFileParams{Upload: upload, Model: model}
	if _, err := l.client.SubmitFile(r.Context(), params, handOver(old.id, old.firstUsed)...); err != nil {
		return err
	}
	return l.accept(w, r)
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
