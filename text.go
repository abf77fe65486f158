package fileverity

import (
	"context"
	"math"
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
	Response Response  `json:"-"`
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
	Verdict    string `json:"verdict"`
	AIFraction number `json:"ai_fraction"`
	Segments   []struct {
		Start number `json:"start"`
		End   number `json:"end"`
		Score number `json:"score"`
	} `json:"segments"`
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
	*d = TextDetection{Verdict: body.Verdict, AIFraction: body.AIFraction.value, Segments: body.segments(), Response: response}
	return nil
}

// segments gives all or none, since a part left out or scored 0 would read as written by a person.
func (b *textDetectionBody) segments() []Segment {
	if b.Segments == nil {
		return nil
	}
	isOffset := func(n number) bool {
		return n.present && n.value == math.Trunc(n.value) && math.Abs(n.value) <= math.MaxInt32
	}
	segments := make([]Segment, len(b.Segments))
	for i, s := range b.Segments {
		if !isOffset(s.Start) || !isOffset(s.End) || !s.Score.present {
			return nil
		}
		segments[i] = Segment{Start: int(s.Start.value), End: int(s.End.value), Score: s.Score.value}
	}
	return segments
}

// MarshalJSON returns the service's body, with all of its fields.
func (d TextDetection) MarshalJSON() ([]byte, error) {
	type fields TextDetection
	return marshalResult(d.Response, fields(d))
}

// UnmarshalJSON reads what MarshalJSON wrote, and keeps all of it in Response.Body.
func (d *TextDetection) UnmarshalJSON(data []byte) error { return unmarshalResult(data, d) }
