package fileverity

import (
	"bytes"
	"context"
	"encoding/json"
)

const textField = "text" // assumed

// DetectTextParams is the input of [Client.DetectText].
type DetectTextParams struct {
	// Text is the text to check, in UTF-8. It is sent as it is.
	Text string
	// Extra is merged into the JSON body, for fields that this package does not know.
	Extra map[string]any
}

// TextDetection is the service's judgement of a text.
type TextDetection struct {
	// Verdict is never empty. Its values are not documented.
	Verdict string `json:"verdict"`
	// AIFraction is the service's ai_fraction. A 0 is always one that the service sent.
	AIFraction float64 `json:"ai_fraction"`
	// Segments is nil if the service sent none, or any that is not a Segment: Response.Body has them then.
	Segments []Segment `json:"segments"`
	Response Response  `json:"fileverity_response,omitzero"`
}

// Segment is a scored part of a text. The unit of its offsets is not documented: do not slice the text by them unchecked.
type Segment struct {
	Start int     `json:"start"`
	End   int     `json:"end"`
	Score float64 `json:"score"`
}

// DetectText checks a text for AI generation. It is billed once, however often it is repeated with its key.
func (c *Client) DetectText(ctx context.Context, params DetectTextParams, opts ...CallOption) (*TextDetection, error) {
	req := detectTextEndpoint.withJSON(params.Extra, field{"Text", textField, params.Text})
	return invoke(ctx, c, req, opts, &TextDetection{})
}

type textDetectionBody struct {
	Verdict    string      `json:"verdict"`
	AIFraction number      `json:"ai_fraction"`
	Segments   segmentList `json:"segments"`
}

func (d *TextDetection) decode(response Response) error {
	var body textDetectionBody
	switch err := decodeObject(response.Body, &body); {
	case err != nil:
		return err
	case body.Verdict == "":
		return lacks(`text in "verdict"`)
	case !body.AIFraction.present:
		return lacks(`number in "ai_fraction"`)
	}
	*d = TextDetection{Verdict: body.Verdict, AIFraction: body.AIFraction.value, Segments: body.Segments, Response: response}
	return nil
}

func (d *TextDetection) fieldNames() []string {
	return namesUnlessNil(d, "verdict", "ai_fraction", "segments")
}

// segmentList has all segments or none, since a part left out or scored 0 would read as written by a person.
type segmentList []Segment

// UnmarshalJSON stops at the first element that is no segment. Decoded whole, "[0,0,…]" would take 24 times its size.
func (l *segmentList) UnmarshalJSON(data []byte) error {
	*l = nil
	elements := json.NewDecoder(bytes.NewReader(data))
	if opening, _ := elements.Token(); opening != json.Delim('[') {
		return nil
	}
	segments := []Segment{}
	var s struct{ Start, End, Score number }
	for elements.More() {
		s.Start, s.End, s.Score = number{}, number{}, number{}
		if read := elements.Decode(&s) == nil; !read || !s.Start.isOffset() || !s.End.isOffset() || !s.Score.present {
			return nil
		}
		segments = append(segments, Segment{Start: int(s.Start.value), End: int(s.End.value), Score: s.Score.value})
	}
	*l = segments
	return nil
}
