package intent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestAGatewaysJSONIsNoProof(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		answers := map[int]string{504: `{"error":"timeout"}`, 502: `{"code":"ETIMEDOUT"}`, 500: `{"code":"upstream_failed"}`, 408: `{"code":"timeout"}`}
		for status, body := range answers {
			named := fileverity.WithIntent(body)
			require.Error(t, ErrorOf(w.Process(ReplacingAnswers(status, body, 1)).CreateAnalysis(t.Context(), Photo, named)))
			time.Sleep(25 * time.Hour)
			require.ErrorIs(t, ErrorOf(w.Process().CreateAnalysis(t.Context(), Photo, named)), fileverity.ErrKeyExpired)
		}
		assert.Len(t, w.Charges(), len(answers))
	})
}

func TestAPaidBodyThatDoesNotDecodeIsKept(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		const paid, proxys = `{"verdict":"ai","ai_fraction":null}`, `{"scanned":true}`
		w.SetTextResult(paid)
		detect := func(opts ...fileverity.Option) *fileverity.Error {
			_, err := w.Process(opts...).DetectText(t.Context(), Essay, Claim42)
			require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse)
			return FailureOf(t, err)
		}
		assert.Equal(t, proxys, string(detect(ReplacingAnswers(200, proxys, 1)).Body))
		assert.JSONEq(t, paid, string(detect().Body), "a repeat asks again while the key is live")
		_ = detect(ReplacingAnswers(200, proxys, 1))

		time.Sleep(400 * Day)
		late := detect()
		assert.Equal(t, []any{paid, 200, fileverity.OutcomeRan, false}, []any{string(late.Body), late.StatusCode, late.Outcome, late.Retryable()})
		assert.JSONEq(t, paid, string(w.Doubts()[0].Answer.Body))
		var own struct{ Verdict string }
		require.NoError(t, ErrorOf(w.Process().Do(t.Context(), "POST", "/text/detections", map[string]string{"text": Essay.Text}, &own, Claim42)))
		assert.Equal(t, "ai", own.Verdict)
		assert.Len(t, w.Requests(), 3)

		require.NoError(t, w.Process().ReleaseIntent(t.Context(), "claim", "42"))
		w.Inject(fvt.DropBefore())
		require.Error(t, ErrorOf(w.Process().DetectText(t.Context(), Essay, Claim42)))
		assert.Zero(t, w.Doubts()[0].Answer, "the release dropped the body")
		assert.Len(t, w.Charges(), 1)
	})
}

func TestDoStoresNoSuccessThatAProxyReplaced(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for i, body := range []string{"", `{"error":{"code":"service_unavailable"}}`} {
			do := func(opts ...fileverity.Option) (*fileverity.Response, error) {
				return w.Process(opts...).Do(t.Context(), "POST", "/analyses", map[string]string{"model": "m", "file": "f"}, nil, fileverity.WithIntent("do"+body))
			}
			_, err := do(ReplacingAnswers(200, body, 1))
			require.True(t, FailureOf(t, err).Retryable())
			response, err := do()
			require.NoError(t, err)
			require.Len(t, w.Charges(), i+1)
			assert.Contains(t, string(response.Body), w.Charges()[i].ID)
		}

		w.Inject(fvt.Respond(200, `{"id":"a","status":"failed","error":{"code":"internal_error"}}`), fvt.Respond(204, ""), fvt.Respond(204, ""))
		require.NoError(t, ErrorOf(w.Process().Do(t.Context(), "GET", "/analyses/a", nil, nil)), "a result may tell of an error")
		require.NoError(t, ErrorOf(w.Process().Do(t.Context(), "POST", "/other", nil, nil, Claim42)))
		assert.Equal(t, 1, FailureOf(t, ErrorOf(w.Process(QuickRetries()).CancelAnalysis(t.Context(), "a"))).Attempts, "a 204 is not retried")
	})
}

func TestTheServicesMismatchLetsThePaidRequestThrough(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		submit := func(model, content string) (*fileverity.Analysis, error) {
			params := fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte(content))), Model: model}
			return w.Process().SubmitFile(t.Context(), params, Claim42)
		}
		paid, err := submit("old", "dent")
		require.NoError(t, err)
		w.Journal = fvt.NewJournal() // a backup from before the call

		assert.Equal(t, 409, FailureOf(t, ErrorOf(submit("new", "dent"))).StatusCode)
		assert.Equal(t, 409, FailureOf(t, ErrorOf(submit("old", "scratch"))).StatusCode)
		w.Inject(fvt.Status(503).On("/analyses"))
		require.ErrorIs(t, ErrorOf(submit("new", "dent")), fileverity.ErrServiceUnavailable)
		require.ErrorIs(t, ErrorOf(w.Process().DetectText(t.Context(), Essay, Claim42)), fileverity.ErrIdempotencyMismatch, "another route would bill the key anew")
		require.Len(t, w.Doubts(), 1)

		for range 2 {
			analysis, err := submit("old", "dent")
			require.NoError(t, err)
			assert.Equal(t, paid.ID, analysis.ID)
			time.Sleep(2 * Day)
		}
		require.ErrorIs(t, ErrorOf(submit("new", "dent")), fileverity.ErrIdempotencyMismatch)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAMismatchKeepsTheKeysAge(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		require.NoError(t, w.Create(Photo))
		w.Journal = fvt.NewJournal()
		require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrIdempotencyMismatch)
		time.Sleep(25 * time.Hour)
		require.ErrorIs(t, w.Create(Photo), fileverity.ErrKeyExpired)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestARefusedFileIsUploadedUnderAnotherKey(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		ids := map[string]bool{}
		for range 3 {
			w.Inject(fvt.Status(422).On("/analyses"))
			ids[FailureOf(t, ErrorOf(w.Submit("dent"))).FileID] = true
		}
		analysis, err := w.Submit("dent")
		require.NoError(t, err)
		ids[analysis.File] = true
		assert.Len(t, ids, 4)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestADoubtTakesNoOtherKey(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter())
		require.Error(t, w.Create(Photo))
		err := w.Create(Photo, fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now()))
		require.ErrorIs(t, err, fileverity.ErrIdempotencyMismatch)
		assert.Len(t, w.Charges(), 1)
	})
}
