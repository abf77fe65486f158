package intent

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

const maxNameBytes = 4096

// Mode keeps the samples that a test key gets from ever answering a live call. It starts the ID of each entry.
type Mode string

// The two modes.
const (
	Live Mode = "live:"
	Test Mode = "test:"
)

// Name identifies an intent in a journal.
type Name struct {
	id     string
	quoted string // as the entry shows it
	key    string // the idempotency key that is derived from it
}

// NewName checks the parts of a name.
func NewName(mode Mode, parts []string) (Name, error) {
	if len(parts) == 0 || slices.Contains(parts, "") {
		return Name{}, errors.New("the intent's name is empty or has an empty part: an id that was never set would make many intents one")
	}
	if size := len(strings.Join(parts, "")); size > maxNameBytes {
		return Name{}, fmt.Errorf("the intent's name has %d bytes and the limit is %d: use an id or a hash", size, maxNameBytes)
	}
	key := idemkey.Derive(parts...)
	return Name{id: string(mode) + key, quoted: quote(parts), key: key}, nil
}

// quote writes ["claim", "42"]. Go's quoting keeps any bytes exact, and leaves text in any script readable.
func quote(parts []string) string {
	quoted := append(make([]byte, 0, 128), '[')
	for i, part := range parts {
		if i > 0 {
			quoted = append(quoted, ", "...)
		}
		quoted = strconv.AppendQuote(quoted, part)
	}
	return string(append(quoted, ']'))
}

func unquote(name string) ([]string, error) {
	var parts []string
	for rest := strings.TrimPrefix(name, "["); rest != "]"; {
		quoted, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return nil, err
		}
		part, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		parts = append(parts, part)
		rest = strings.TrimPrefix(rest[len(quoted):], ", ")
	}
	return parts, nil
}
