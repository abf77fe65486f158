package fileverity

import (
	"context"

	"github.com/fileverity/fileverity-go/internal/wire"
)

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
	return c.invoke(ctx, wire.DetectText(params.Text, params.Extra), opts, &TextDetection{})
}

func (d *TextDetection) decode(response Response) error {
	read, err := wire.ReadDetection(response.Body, func(start, end int, score float64) Segment {
		return Segment{Start: start, End: end, Score: score}
	})
	if err != nil {
		return err
	}
	*d = TextDetection{Verdict: read.Verdict, AIFraction: read.AIFraction, Segments: read.Segments, Response: response}
	return nil
}

func (d *TextDetection) fieldNames() []string {
	return namesUnlessNil(d, "verdict", "ai_fraction", "segments")
}
