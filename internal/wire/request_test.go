package wire_test

import (
	"encoding/json"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
	"github.com/fileverity/fileverity-go/internal/wire"
)

func TestMain(m *testing.M) { Main(m) }

// A stored key works only with the bytes that it was first sent with. A change here turns replays into mismatches.
func TestRequestBytesAreFixed(t *testing.T) {
	t.Parallel()
	var sent string
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent = string(body)
		_, _ = io.WriteString(w, `{"id":"a","verdict":"v","ai_fraction":0}`)
	})
	check := func(want string, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, want, sent)
	}
	extra := map[string]any{"z": nil, "B": []any{1, 2.5, 1e21, true}, "a": map[string]any{"y": "<", "x": []byte("hi")}}
	const extraJSON = `"B":[1,2.5,1e+21,true],"a":{"x":"aGk=","y":"\u003c"},"z":null}`
	ctx := t.Context()

	check(`{"model":"fvimg-2","file":"file_1"}`, ErrorOf(client.CreateAnalysis(ctx, Photo)))
	check(`{"model":"m","file":"f"}`, ErrorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: "f", Extra: map[string]any{}})))
	check(`{"model":"m","file":"f",`+extraJSON, ErrorOf(client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: "f", Extra: extra})))
	check(`{"text":"Việt 中文 عربي 😀 \"\\/\u003c\u003e\u0026\b\f\n\r\t\u0000\u2028`+"\x7f\ufffd"+`",`+extraJSON,
		ErrorOf(client.DetectText(ctx, fileverity.DetectTextParams{Text: "Việt 中文 عربي 😀 \"\\/<>&\b\f\n\r\t\x00\u2028\x7f\ufffd", Extra: extra})))
	check("", ErrorOf(client.CancelAnalysis(ctx, "a")))

	const boundary = "--f7b92b9c0fc56c0eb848ee7394174528"
	check(boundary+"\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n"+
		boundary+"\r\nContent-Disposition: form-data; name=\"b\"\r\n\r\n2\r\n"+
		boundary+"\r\nContent-Disposition: form-data; name=\"file\"; filename=\"ả %22x%22%0A.txt\"\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\n\r\nhello\r\n"+boundary+"--\r\n",
		ErrorOf(client.UploadFile(ctx, fileverity.UploadFileParams{
			Source: fileverity.FromBytes("ả \"x\"\n.txt", []byte("hello")), Fields: map[string]string{"b": "2", "a": "1"},
		}, fileverity.WithIdempotencyKey("k1"))))
}

func TestEachCharacterIsWrittenAsEncodingJSONWritesIt(t *testing.T) {
	t.Parallel()
	for r := range rune(0x100) {
		text := "a" + string(r)
		quoted, err := json.Marshal(text)
		require.NoError(t, err)
		got, want := wire.DetectText(text, nil), wire.Custom("POST", wire.TextRoute, json.RawMessage(`{"text":`+string(quoted)+`}`))
		assert.Equal(t, want.Hash(), got.Hash(), text)
	}
}
