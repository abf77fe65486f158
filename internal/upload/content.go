package upload

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"sync/atomic"
	"time"
)

// mtimeTick is the coarsest step of a modification time on common file systems.
// A file written more lately than that can change again and keep its time.
const mtimeTick = 2 * time.Second

var errChanged = errors.New("it changed after this Source first read it: let the writer finish, then make a new Source")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type statter interface {
	Stat() (fs.FileInfo, error)
}

// fingerprint is what a Source held when it was first read.
type fingerprint struct {
	start, size int64
	info        fs.FileInfo   // nil unless it is a file
	checksum    atomic.Uint64 // 0 until it has been read to the end once
}

// Content is an opened Source. Any number of readers can go through it at once.
type Content struct {
	// SHA256 is in lower-case hex, and is set only if Open was asked for it.
	SHA256 string

	*fingerprint
	spooled bool // nobody else can change it
	data    io.ReaderAt
	file    statter
	leading []byte // the first bytes, which tell the type
	closers []io.Closer
}

// Close releases what Open acquired. A second call does nothing.
func (c *Content) Close() {
	for _, closer := range c.closers {
		_ = closer.Close() // nothing written to these is needed any more
	}
	c.closers = nil
}

// changeWouldShow reports whether a change to the content will be noticed without reading it first.
func (c *Content) changeWouldShow() bool {
	hasChecksum := c.checksum.Load() != 0
	timeWouldMove := c.info != nil && time.Since(c.info.ModTime()) > mtimeTick
	return c.spooled || hasChecksum || timeWouldMove
}

// readAhead reads the content once before it is sent, if it is to be hashed or needs a checksum to show a change.
func (c *Content) readAhead(ctx context.Context, hashed bool) error {
	if err := c.checkFileInfo(); err != nil {
		return err
	}
	if !hashed && c.changeWouldShow() {
		return nil
	}
	hash := sha256.New()
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for pass := (contentReader{Content: c}); pass.offset < c.size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := pass.read(chunk[:])
		if err != nil {
			return err
		}
		if hashed {
			hash.Write(chunk[:n])
		}
	}
	if hashed {
		c.SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	return nil
}

func (c *Content) checkFileInfo() error {
	if c.file == nil {
		return nil
	}
	info, err := c.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() != c.info.Size() || !info.ModTime().Equal(c.info.ModTime()) {
		return errChanged
	}
	return nil
}

// readAt fills p, or as much of it as the content has left after offset.
func (c *Content) readAt(p []byte, offset int64) ([]byte, error) {
	p = p[:min(int64(len(p)), c.size-offset)]
	n, err := c.data.ReadAt(p, c.start+offset)
	switch {
	case err != nil && err != io.EOF:
		return nil, err
	case n < len(p):
		return nil, errChanged
	}
	return p, nil
}

// contentReader is one pass through a Content. It withholds the last bytes unless the whole was unchanged.
type contentReader struct {
	*Content
	offset int64
	crc    uint32
}

func (r *contentReader) read(p []byte) (int, error) {
	p, err := r.readAt(p, r.offset)
	if err != nil {
		return 0, err
	}
	r.crc = crc32.Update(r.crc, castagnoli, p)
	if r.offset+int64(len(p)) == r.size {
		if err := r.checkFileInfo(); err != nil {
			return 0, err
		}
		// The first full pass sets the checksum, and every later one must match it. The high bit keeps it from being 0.
		sum := 1<<32 | uint64(r.crc)
		r.checksum.CompareAndSwap(0, sum)
		if r.checksum.Load() != sum {
			return 0, errChanged
		}
	}
	r.offset += int64(len(p))
	return len(p), nil
}
