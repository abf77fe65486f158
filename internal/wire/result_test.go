package wire_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestAnUnreadableSuccessIsNeverAZeroResult(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		"null", "[]", "{}", `{"verdict":"human"}`, `{"ai_fraction":0}`, `{"verdict":"","ai_fraction":0}`,
		`{"verdict":"ai","ai_fraction":null}`, `{"verdict":"ai","ai_fraction":"0.9"}`, `{"verdict":7,"ai_fraction":1}`, `{"id":""}`,
	} {
		srv := NewServer(t)
		srv.SetTextResult(body)
		detection, err := srv.Client().DetectText(t.Context(), Essay)
		assert.Nil(t, detection)
		require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse, body)
		assert.Equal(t, fileverity.OutcomeRan, FailureOf(t, err).Outcome)
		assert.Equal(t, body, string(FailureOf(t, err).Body))
		assert.Len(t, srv.Requests(), 1)
		assert.Len(t, srv.Charges(), 1)

		m := NewMock(t, Answers(Answer(200, body)))
		require.ErrorIs(t, ErrorOf(m.CreateAnalysis(t.Context(), Photo)), fileverity.ErrUnexpectedResponse)
		require.ErrorIs(t, ErrorOf(m.UploadFile(t.Context(), From(fileverity.FromBytes("a", []byte("a"))))), fileverity.ErrUnexpectedResponse)
	}
}

func TestNewFieldsAndTypesDoNotBreakDecoding(t *testing.T) {
	t.Parallel()
	analysis, err := NewMock(t, Answers(Answer(299, `{"file":{"id":"f"},"model":3,"new":[],"status":"paused","id":"a"}`))).GetAnalysis(t.Context(), "a")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "paused", "", ""}, []string{analysis.ID, analysis.Status, analysis.Model, analysis.File})

	for segments, want := range map[string][]fileverity.Segment{
		`[{"start":0,"end":12.0,"score":1e-1,"lang":"vi"}]`: {{Start: 0, End: 12, Score: 0.1}},
		`[]`: {},
		`[{"start":0,"end":1,"score":1},{"start":1,"end":2}]`: nil,
		`[{"start":0.5,"end":1,"score":1}]`:                   nil,
		"[" + strings.Repeat(`{"start":0,"end":1,"score":1,"words":[1,2,3,4]},`, 999) + `{"start":0,"end":1,"score":1}]`: slices.Repeat([]fileverity.Segment{{End: 1, Score: 1}}, 1000),

		`{"items":[]}`:                        nil,
		`[[1],{"start":0,"end":1,"score":1}]`: nil,
		`null`:                                nil,
		`["a"]`:                               nil,
	} {
		detection, err := NewMock(t, Answers(Answer(200, `{"segments":`+segments+`,"verdict":"new","ai_fraction":0}`))).DetectText(t.Context(), Essay)
		require.NoError(t, err)
		assert.Equal(t, "new", detection.Verdict)
		assert.Equal(t, want, detection.Segments, segments)
	}
}

// wholeBody is also what release 0.1.0 marshalled each kind of result as.
const wholeBody = `{"id":"a","status":"completed","file":{"id":"f"},"verdict":"ai","ai_fraction":0.25,"tampered":true,"big":12345678901234567890}`

func roundTrip[T any](t *testing.T, value T) (back T, stored string) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &back))
	return back, string(data)
}

func TestAMarshalledResultKeepsTheBodyAndNothingOfOurs(t *testing.T) {
	t.Parallel()
	m := NewMock(t, Answers(Answer(200, wholeBody, "X-Request-Id", "req_9", "Set-Cookie", "session=1")))
	var record struct {
		Analysis  *fileverity.Analysis
		File      *fileverity.File
		Detection *fileverity.TextDetection
	}
	record.Analysis, _ = m.CreateAnalysis(t.Context(), Photo)
	record.File, _ = m.UploadFile(t.Context(), From(fileverity.FromBytes("a", []byte("a"))))
	record.Detection, _ = m.DetectText(t.Context(), Essay)
	record.Analysis.Status = "edited"

	back, stored := roundTrip(t, record)
	assert.NotRegexp(t, "req_9|session|fvgo-", stored)
	assert.Equal(t, "edited", back.Analysis.Status)
	for _, response := range []fileverity.Response{back.Analysis.Response, back.File.Response, back.Detection.Response} {
		assert.Equal(t, fileverity.Response{Body: []byte(wholeBody)}, response)
	}
	zero, _ := roundTrip(t, fileverity.TextDetection{})
	assert.Zero(t, zero)
}

type findings struct {
	fileverity.Analysis
	Tampered bool
}

func TestAStructThatEmbedsAResultKeepsItsOwnFields(t *testing.T) {
	t.Parallel()
	var plain, decoded, viaDo findings
	require.NoError(t, json.Unmarshal([]byte(`{"id":"a","tampered":true}`), &plain))
	require.NoError(t, fileverity.Response{Body: []byte(wholeBody)}.Decode(&decoded))
	require.NoError(t, ErrorOf(NewMock(t, Answers(Answer(200, wholeBody))).Do(t.Context(), "GET", "/analyses/a", nil, &viaDo)))
	back, _ := roundTrip(t, decoded)
	for _, f := range []findings{plain, decoded, viaDo, back} {
		assert.Equal(t, "a", f.ID)
		assert.True(t, f.Tampered)
	}
	assert.Equal(t, wholeBody, string(back.Response.Body)) //nolint:testifylint // byte for byte

	err := fileverity.Response{Body: []byte(`{"id":"a","model":3,"tampered":"yes"}`)}.Decode(&decoded)
	assert.ErrorContains(t, err, "findings.tampered", "a finding of another type is never a silent false")
	require.NoError(t, fileverity.Response{Body: []byte("{}")}.Decode(new(struct{ *fileverity.Analysis })))
}

func TestDecodeLoadsAStoredResultOfEitherRelease(t *testing.T) {
	t.Parallel()
	var analysis, again fileverity.Analysis
	var file fileverity.File
	var detection fileverity.TextDetection
	for _, into := range []any{&analysis, &file, &detection} {
		require.NoError(t, fileverity.Response{Body: []byte(wholeBody)}.Decode(into))
	}
	whole := fileverity.Response{Body: []byte(wholeBody)}
	assert.Equal(t, fileverity.Analysis{ID: "a", Status: "completed", Response: whole}, analysis)
	assert.Equal(t, fileverity.File{ID: "a", Response: whole}, file)
	assert.Equal(t, fileverity.TextDetection{Verdict: "ai", AIFraction: 0.25, Response: whole}, detection)

	var pointer *fileverity.Analysis
	require.NoError(t, whole.Decode(&pointer))
	assert.Equal(t, &analysis, pointer)

	_, stored := roundTrip(t, analysis)
	require.NoError(t, fileverity.Response{Body: []byte(stored)}.Decode(&again))
	assert.Equal(t, analysis, again)
	assert.ErrorContains(t, fileverity.Response{Body: []byte(`{"verdict":"ai"}`)}.Decode(&detection), "ai_fraction")
}
