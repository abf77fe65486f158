package intent_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// Users keep their journals, so every release must write these hashes and read these entries.
func TestTheRecordsFormatIsFixed(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		id := "test:" + fileverity.DeriveIdempotencyKey("claim", "42")
		w.Inject(fvt.Status(503).On("/analyses"))
		require.Error(t, ErrorOf(w.Submit("dent", fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now()))))
		entry, err := w.Journal.Get(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, `["claim", "42"]`, entry.Name)
		assert.JSONEq(t, `{"format":1,"key":"row-7","handed_over":true,"route":"/analyses",
			"request":"ec3f4aef89f53e8e286e5674e8ed8cee32e83870f1254e1561aaec9562bfb3e7",
			"upload":"fc8062031a15f18e9aa275b3d1d347b6ccf259b97fbc66a25d9d3400a57cf548",
			"file_id":"file_000001","doubts":[{"first_used":"2000-01-01T00:00:00Z"}]}`, string(entry.Record))

		newer := entry
		newer.Revision, newer.Record = 1, slices.Concat([]byte(`{"format":2`), entry.Record[len(`{"format":1`):])
		require.NoError(t, ErrorOf(w.Journal.Swap(t.Context(), entry.Revision, newer)))
		_, err = w.Submit("dent")
		require.ErrorIs(t, err, fileverity.ErrJournal)
		assert.ErrorContains(t, err, "format 2")
	})
}

func TestTheHashesOfRequestsAreFixed(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		client, ctx, named := w.Process(), t.Context(), fileverity.WithIntent
		upload := fileverity.UploadFileParams{Source: fileverity.FromBytes("a", []byte("dent")), PartName: "part", Fields: map[string]string{"b": "2", "a": "1"}}
		w.InjectRandom(1, 1, fvt.Status(503))
		_, _ = client.UploadFile(ctx, upload, named("upload"))
		_, _ = client.DetectText(ctx, Essay, named("text"))
		_, _ = client.CancelAnalysis(ctx, "a b", named("cancel"))
		_, _ = client.Do(ctx, "POST", "/other?q=1", 7, nil, named("do"))
		_, _ = client.SubmitFile(ctx, Submission(), named("submit")) // its record has no file id yet

		for name, want := range map[string]string{
			"upload": "d2427dc513e2436be541f6e83a03b0274cc8286f584cf99d701979614d2c0c6c",
			"text":   "9f892597dad84aafd26b806d159d1dd4d828192f6037e8f3f09a0e242eae7576",
			"cancel": "d1845d93fa6f6d5a07c03ef43763f6b99d19798d993bf95310023d393fc930da",
			"do":     "be4d30b5ab116bdb852c5ec896c45d229638cb423b7781b927b4be965eed5ec8",
			"submit": "d24efad13782078624a267c6399219837668bd8d154dd6b67f8e3dc598b5920c",
		} {
			entry, err := w.Journal.Get(ctx, "test:"+fileverity.DeriveIdempotencyKey(name))
			require.NoError(t, err)
			assert.Contains(t, string(entry.Record), `"request":"`+want+`"`, name)
		}
		assert.Equal(t, "fvd1-0ae955c2d5b4ed5f1c0f4f8fc106855ed84c4542726d29835bcf4c2ff4acbf60", LastRequest(w.Server).IdempotencyKey, "the key of the upload")
	})
}

func TestADamagedEntrySendsNothing(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for _, record := range []string{"{}", `{"format":1,"key":"k","doubts":7}`} {
			id := "test:" + fileverity.DeriveIdempotencyKey(record)
			require.NoError(t, ErrorOf(w.Journal.Swap(t.Context(), 0, fileverity.JournalEntry{ID: id, Revision: 1, Record: []byte(record)})))
			assert.ErrorContains(t, ErrorOf(w.Process().CreateAnalysis(t.Context(), Photo, fileverity.WithIntent(record))), "damaged")
		}
		assert.Empty(t, w.Requests())
	})
}
