package idemkey

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	timedPrefix   = "fvgo-"
	derivedPrefix = "fvd1-"

	// The last three bytes of a marked UUID are a hash of the rest. That tells it from a UUIDv8 of the user's own.
	markAt = 13
)

// NewTimed returns the key for a call that has none: "fvgo-" and a UUIDv7 that holds now.
func NewTimed(now time.Time) Key {
	return FirstUsedAt(timedPrefix+stampedUUID(now, 7).String(), now)
}

// NewMarked returns a bare UUIDv8 that holds now, for users who store keys in a uuid column.
func NewMarked(now time.Time) string {
	id := stampedUUID(now, 8)
	copy(id[markAt:], markOf(id))
	return id.String()
}

// Derive returns "fvd1-" and the hash of parts, or "" if there is no part but empty ones.
func Derive(parts ...string) string {
	if !slices.ContainsFunc(parts, func(part string) bool { return part != "" }) {
		return ""
	}
	return derivedPrefix + Hash(parts...)
}

// Hash is the SHA-256, in hex, of each part's length and bytes in turn. The lengths keep ("ab", "c") apart from ("a", "bc").
func Hash(parts ...string) string {
	framed := make([]byte, 0, 256)
	for _, part := range parts {
		framed = binary.BigEndian.AppendUint64(framed, uint64(len(part)))
		framed = append(framed, part...)
	}
	sum := sha256.Sum256(framed)
	return hex.EncodeToString(sum[:])
}

func markOf(id uuid.UUID) []byte {
	sum := sha256.Sum256(append([]byte("fileverity-go"), id[:markAt]...))
	return sum[:len(id)-markAt]
}

// stampedUUID starts with now in milliseconds. uuid.NewV7 will not do: it never goes back in time,
// so after a clock that ran fast is corrected, its keys would look younger than they are.
func stampedUUID(now time.Time, version uint64) uuid.UUID {
	id := uuid.New()
	random := uint64(binary.BigEndian.Uint16(id[6:8]) & 0x0fff)
	binary.BigEndian.PutUint64(id[:8], uint64(now.UnixMilli())<<16|version<<12|random)
	return id
}

// timeIn reads the time from a key of NewTimed or NewMarked. It is zero for any other key.
func timeIn(key string) time.Time {
	text, hasPrefix := strings.CutPrefix(key, timedPrefix)
	id, err := uuid.Parse(text)
	if err != nil {
		return time.Time{}
	}
	isTimed := hasPrefix && id.Version() == 7
	isMarked := id.Version() == 8 && bytes.Equal(id[markAt:], markOf(id))
	if !isTimed && !isMarked {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:8]) >> 16))
}
