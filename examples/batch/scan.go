package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// scan is what reading a results file found.
type scan struct {
	past   *past
	header header // zero if there is none yet
	// end is where the last whole line ends, and endsLine whether it has its line end.
	end      int64
	endsLine bool
	// holes are what a power cut left of lines that were not on disk yet.
	holes []span
}

func scanResults(r io.Reader, want header) (scan, error) {
	s, lines := scan{past: newPast(), endsLine: true}, bufio.NewReaderSize(r, 64<<10)
	var offset int64
	for number, err := 1, error(nil); err == nil; number++ {
		var line []byte
		if line, err = lines.ReadBytes('\n'); err != nil && !errors.Is(err, io.EOF) {
			return s, err
		}
		if problem := s.take(line, offset, want); problem != nil {
			return s, fmt.Errorf("line %d: %w", number, problem)
		}
		offset += int64(len(line))
	}
	s.past.adoptKeys()
	return s, nil
}

func (s *scan) take(line []byte, offset int64, want header) error {
	whole := bytes.HasSuffix(line, []byte("\n"))
	hole := bytes.LastIndexByte(line, 0) + 1
	text := bytes.TrimSpace(bytes.TrimPrefix(line[hole:], byteOrderMark))
	var r record
	switch {
	case s.header.Format == 0:
		wanted, _ := json.Marshal(want)
		if start := bytes.TrimSpace(bytes.TrimRight(line, "\x00")); len(start) == 0 || !whole && len(start) < len(wanted) && bytes.HasPrefix(wanted, start) {
			return nil // the header never reached the disk whole
		}
		if hole > 0 || json.Unmarshal(text, &s.header) != nil || s.header.Format == 0 {
			return errors.New("this is not a results file of this program: give another -out")
		}
		if err := s.header.admits(want); err != nil {
			return err
		}
	case json.Unmarshal(text, &r) == nil && r.Path != "" && slices.Contains([]state{started, submitted, done, failed, edited, unknown}, r.State):
		if s.past.remember(r, span{offset + int64(hole), len(line) - hole}, s.header); hole > 0 {
			s.holes = append(s.holes, span{offset, hole})
		}
	case hole > 0:
		s.holes = append(s.holes, span{offset, len(line)})
		return nil
	case len(text) == 0, !whole && !json.Valid(text): // a kill cut the last line short
		return nil
	default:
		return errors.New("it is damaged: restore it, or delete the line at the risk of paying for its file again")
	}
	s.end, s.endsLine = offset+int64(len(line)), whole
	return nil
}
