package fileverity

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
)

// petition describes the call to the journal, by hashes alone.
func (c call) petition() petition {
	p := petition{derivedKey: DeriveIdempotencyKey(c.intent...), givenKey: c.ownKey, route: c.route}
	if s := c.submission; s != nil {
		p.upload, p.fileID, p.hash = s.upload, c.fileID, func(fileID string) string { return s.create(fileID).hash() }
	} else {
		hash := c.hash()
		p.hash = func(string) string { return hash }
	}
	return p
}

// hash stands for the request in stored entries, so its format is fixed for good.
func (r request) hash() string {
	if r.file != nil {
		return r.file.hash()
	}
	body := sha256.Sum256(r.json)
	return hashParts(r.escapedPath, r.query, hex.EncodeToString(body[:]))
}

// hash covers what the service compares: the fields and the content, but not the file's name or type.
func (f *filePart) hash() string {
	parts := []string{f.content.SHA256, f.layout.PartName}
	for _, name := range slices.Sorted(maps.Keys(f.layout.Fields)) {
		parts = append(parts, name, f.layout.Fields[name])
	}
	return hashParts(parts...)
}
