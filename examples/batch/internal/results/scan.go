package results

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// scan is what reading a results file found. With no header, the file is to be started anew.
type scan struct {
	header header
	index  *index
	// end is where the last whole line ends.
	end          int64
	lacksLineEnd bool
	// holes are the NULs that a power cut left of lines that were not on disk yet.
	holes []span
}

type span struct {
	offset int64
	length int
}

// scanFile refuses a file that is for other settings than want, unless nothing in it may have been billed.
func scanFile(file io.Reader, want Settings) (scan, error) {
	s := scan{index: newIndex()}
	remember := func(line Line, _ []byte, at Position) { s.index.remember(line, at) }
	remember = withRelease010(&s, remember) // delete this line and legacy.go if release 0.1.0 wrote none of your files

	lines := bufio.NewReaderSize(file, 64<<10)
	var offset int64
	for number := 1; ; number++ {
		raw, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return scan{}, err
		}
		if len(raw) == 0 {
			break
		}
		if s.header.Format == 0 {
			err = s.takeHeader(raw, offset, want)
		} else {
			err = s.takeLine(raw, offset, remember)
		}
		if err != nil {
			return scan{}, fmt.Errorf("line %d: %w", number, err)
		}
		offset += int64(len(raw))
	}

	conflict := s.header.conflict(want)
	settingsDiffer := conflict != nil || s.header.Model != want.Model
	if settingsDiffer && !s.index.mayBeBilled() {
		return scan{index: newIndex()}, nil // nothing is lost by starting anew
	}
	return s, conflict
}

func isWhole(raw []byte) bool { return bytes.HasSuffix(raw, []byte("\n")) }

// trimLine drops what an editor may add: a byte order mark, and space or a carriage return at either end.
func trimLine(raw []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\ufeff"))) }

func (s *scan) takeHeader(raw []byte, offset int64, want Settings) error {
	start := trimLine(bytes.TrimRight(raw, "\x00"))
	wanted := headerFor(want)
	// A kill may have cut short the very header that this run would write.
	isCutShort := !isWhole(raw) && len(start) < len(wanted) && bytes.HasPrefix(wanted, start)
	switch {
	case len(start) == 0, isCutShort:
		return nil
	case json.Unmarshal(trimLine(raw), &s.header) != nil, s.header.Format == 0:
		return errors.New("this is not a results file of this program: give another -out")
	case s.header.Format != format:
		return fmt.Errorf("it has format %d and this program knows format %d: use a newer release", s.header.Format, format)
	}
	s.keep(raw, offset)
	return nil
}

// rememberFunc takes in a line, its text and its position.
type rememberFunc = func(Line, []byte, Position)

func (s *scan) takeLine(raw []byte, offset int64, remember rememberFunc) error {
	hole := bytes.LastIndexByte(raw, 0) + 1 // a whole line may follow the NULs
	text := trimLine(raw[hole:])
	line, ok := decodeLine(text)
	switch {
	case ok:
		if hole > 0 {
			s.holes = append(s.holes, span{offset, hole})
		}
		remember(line, text, Position(offset+int64(hole)))
		s.keep(raw, offset)
	case hole > 0:
		s.holes = append(s.holes, span{offset, len(raw)})
	case len(text) == 0:
	case !isWhole(raw) && !json.Valid(text): // a kill cut the last line short
	default:
		return errors.New("it is damaged: restore it, or delete the line at the risk of paying for its file again")
	}
	return nil
}

// keep moves the end past a whole line.
func (s *scan) keep(raw []byte, offset int64) {
	s.end = offset + int64(len(raw))
	s.lacksLineEnd = !isWhole(raw)
}
