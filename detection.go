package fileverity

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

// readDetection keeps memory in step with the size of data. Each element of "segments" takes 48 bytes, even in
// [0,0,…], so room for them is made once: by the number of commas or, if there are suspiciously many, by a count.
func readDetection(data []byte) (detectionBody[[]Segment], error) {
	const shortestSegment = len(`{"start":0,"end":0,"score":0}`)
	room := bytes.Count(data, []byte(",")) + 1
	if room > 100+len(data)/12 {
		var counted detectionBody[elementCount]
		err := unlessTypeError(json.Unmarshal(data, &counted))
		if room = int(counted.Segments) + 1; err != nil || room > len(data)/shortestSegment {
			return detectionBody[[]Segment]{counted.Verdict, counted.AIFraction, nil}, err
		}
	}
	body := detectionBody[[]rawSegment]{Segments: make([]rawSegment, 0, room)}
	err := unlessTypeError(json.Unmarshal(data, &body))
	return detectionBody[[]Segment]{body.Verdict, body.AIFraction, segmentsOf(body.Segments)}, err
}

// segmentsOf gives all or none, since a part left out or scored 0 would read as written by a person.
func segmentsOf(raw []rawSegment) []Segment {
	if untouched := len(raw) == 0 && cap(raw) > 0; untouched || raw == nil { // "[]" leaves no capacity
		return nil
	}
	segments := make([]Segment, len(raw))
	for i, s := range raw {
		if !s.Start.isOffset() || !s.End.isOffset() || !s.Score.present {
			return nil
		}
		segments[i] = Segment{Start: int(s.Start.value), End: int(s.End.value), Score: s.Score.value}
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
