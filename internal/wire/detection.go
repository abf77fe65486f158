package wire

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
)

type detectionBody[Segments any] struct {
	Verdict    string   `json:"verdict"`
	AIFraction number   `json:"ai_fraction"`
	Segments   Segments `json:"segments"`
}

type rawSegment struct{ Start, End, Score number }

// Detection is the result of a text check, with segments of the caller's type.
type Detection[S any] struct {
	Verdict    string
	AIFraction float64
	Segments   []S
}

// ReadDetection refuses a body that lacks a verdict or a fraction, since a zero would read as "written by a person".
func ReadDetection[S any](data []byte, newSegment func(start, end int, score float64) S) (Detection[S], error) {
	body, err := readDetectionBody(data)
	switch {
	case err != nil:
		return Detection[S]{}, err
	case body.Verdict == "":
		return Detection[S]{}, lacks(`text in "verdict"`)
	case !body.AIFraction.present:
		return Detection[S]{}, lacks(`number in "ai_fraction"`)
	}
	return Detection[S]{body.Verdict, body.AIFraction.value, segmentsOf(body.Segments, newSegment)}, nil
}

// readDetectionBody keeps memory in step with the size of data. Each element of "segments" takes 48 bytes, even in
// [0,0,…], so room for them is made once. The number of commas is enough room, and is quick to find.
// Where there are suspiciously many commas, the elements are counted first.
func readDetectionBody(data []byte) (detectionBody[[]rawSegment], error) {
	const shortestSegment = len(`{"start":0,"end":0,"score":0}`)
	room := bytes.Count(data, []byte(",")) + 1
	const bytesPerComma = 12 // real segments have a comma about this often, or less often
	if room > 100+len(data)/bytesPerComma {
		var counted detectionBody[elementCount]
		err := unlessTypeError(json.Unmarshal(data, &counted))
		room = int(counted.Segments) + 1
		if err != nil || room > len(data)/shortestSegment { // so many cannot all be segments
			return detectionBody[[]rawSegment]{counted.Verdict, counted.AIFraction, nil}, err
		}
	}
	body := detectionBody[[]rawSegment]{Segments: make([]rawSegment, 0, room)}
	err := unlessTypeError(json.Unmarshal(data, &body))
	// The decoder replaces the slice when it reads "[]". If the room is still there and empty, it read no list.
	if len(body.Segments) == 0 && cap(body.Segments) > 0 {
		body.Segments = nil
	}
	return body, err
}

// segmentsOf gives all or none, since a part that was left out or scored 0 would read as written by a person.
func segmentsOf[S any](raw []rawSegment, newSegment func(start, end int, score float64) S) []S {
	if raw == nil {
		return nil
	}
	segments := make([]S, len(raw))
	for i, s := range raw {
		if !s.Start.isOffset() || !s.End.isOffset() || !s.Score.present {
			return nil
		}
		segments[i] = newSegment(int(s.Start.value), int(s.End.value), s.Score.value)
	}
	return segments
}

// elementCount is the length of an array, found with no memory for its elements.
type elementCount int

func (c *elementCount) UnmarshalJSON(data []byte) error {
	var elements []ignored
	err := json.Unmarshal(data, &elements)
	*c += elementCount(len(elements))
	return unlessTypeError(err)
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// number tells a 0 that the service sent from one that stands for null, a missing field or another type.
type number struct {
	value   float64
	present bool
}

func (n *number) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseFloat(string(data), 64)
	*n = number{value: value, present: err == nil}
	return nil
}

func (n number) isOffset() bool {
	return n.present && n.value == math.Trunc(n.value) && math.Abs(n.value) <= math.MaxInt32
}
