package intent_test

import (
	"io"
	"net/http"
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
		for i, body := range []string{"", "null", `{"error":"timeout"}`, `{"code":"service_unavailable","message":"m"}`} {
			do := func(opts ...fileverity.Option) (*fileverity.Response, error) {
				return w.Process(opts...).Do(t.Context(), "POST", "/analyses", map[string]string{"model": "m", "file": "f"}, nil, fileverity.WithIntent("do"+body))
			}
			_, err := do(ReplacingAnswers(200, body, 1))
			require.ErrorIs(t, err, fileverity.ErrUnexpectedResponse)
			response, err := do()
			require.NoError(t, err)
			require.Len(t, w.Charges(), i+1)
			assert.Contains(t, string(response.Body), w.Charges()[i].ID)
		}

		w.Inject(fvt.Respond(200, `{"verdict":"ai","error":"partial"}`))
		require.NoError(t, ErrorOf(w.Process().Do(t.Context(), "POST", "/other", nil, nil)))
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
		require.ErrorIs(t, ErrorOf(submit("newer", "scratch")), fileverity.ErrServiceUnavailable)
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
		for _, pause := range []time.Duration{20 * time.Hour, 5 * time.Hour} { // by the second time, the service has forgotten the key
			time.Sleep(pause)
			require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrIdempotencyMismatch)
		}
		time.Sleep(20 * time.Hour)
		require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrKeyExpired)
		require.ErrorIs(t, w.Create(Photo), fileverity.ErrKeyExpired)

		require.NoError(t, w.Process().ResolveIntent(t.Context(), []byte(AnalysisJSON), "claim", "42"))
		require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrIdempotencyMismatch)
		require.NoError(t, w.Create(Photo))
		require.ErrorIs(t, w.Create(fileverity.CreateAnalysisParams{Model: "m", File: "a third"}), fileverity.ErrIdempotencyMismatch)
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAReleaseLetsAMismatchedRequestGo(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		require.NoError(t, w.Create(Photo))
		w.Journal = fvt.NewJournal()
		require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrIdempotencyMismatch)
		release(w)
		require.NoError(t, w.Create(OtherPhoto))
		assert.Len(t, w.Charges(), 2)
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

func TestAWrongFileUnderAHandedOverKeyLetsThePaidOneThrough(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		stored := []fileverity.CallOption{fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now())}
		params := fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte("dent"))), Model: "fvimg-2"}
		require.NoError(t, ErrorOf(w.Client().SubmitFile(t.Context(), params, stored...)))
		require.ErrorIs(t, ErrorOf(w.Submit("scratch", stored...)), fileverity.ErrIdempotencyMismatch)
		require.NoError(t, ErrorOf(w.Submit("dent", stored...)))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestKeptBodiesAndMismatches(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		const paid = `{"verdict":"ai","ai_fraction":null}`
		w.SetTextResult(paid)
		detect := func(text string, opts ...fileverity.Option) error {
			return ErrorOf(w.Process(opts...).DetectText(t.Context(), fileverity.DetectTextParams{Text: text}, Claim42))
		}
		proxy := Intercept(func(_ http.RoundTripper, req *http.Request) (*http.Response, error) {
			_, _ = io.Copy(io.Discard, req.Body)
			return Answer(200, `{"status":"maintenance"}`)(req)
		})
		require.Error(t, detect("right", proxy))
		require.Error(t, detect("right"))
		assert.JSONEq(t, paid, string(w.Doubts()[0].Answer.Body), "a body with a request id replaces one with none")

		w.Journal = fvt.NewJournal()
		require.Error(t, detect("wrong", proxy))
		require.ErrorIs(t, detect("wrong"), fileverity.ErrIdempotencyMismatch)
		assert.Zero(t, w.Doubts()[0].Answer)
		require.ErrorIs(t, detect("right"), fileverity.ErrUnexpectedResponse)
		time.Sleep(2 * Day)
		require.ErrorIs(t, detect("right"), fileverity.ErrUnexpectedResponse)
		require.ErrorIs(t, detect("a third"), fileverity.ErrIdempotencyMismatch, "the body has bound the doubt again")
	})
}

func TestARefusedCreateCanBeFinishedWithItsFileID(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.Status(402).On("/analyses"))
		fileID := FailureOf(t, ErrorOf(w.Submit("dent"))).FileID
		require.NoError(t, w.Create(fileverity.CreateAnalysisParams{Model: "fvimg-2", File: fileID}))
		require.NoError(t, ErrorOf(w.Submit("dent")))
		assert.Len(t, w.Runs(), 2)
	})
}

func TestARefusalDropsNoFileThatADoubtNames(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter().On("/analyses"), fvt.Status(401).On("/analyses"))
		require.Error(t, ErrorOf(w.Submit("dent")))
		require.Error(t, ErrorOf(w.Submit("dent")))
		assert.Empty(t, FailureOf(t, ErrorOf(w.Submit("scratch"))).FileID, "the recorded id is that of another file")
		require.NoError(t, ErrorOf(w.Submit("dent")))
		assert.Len(t, w.Runs(), 2)
	})
}

func TestALostAnswerStaysInDoubtWhateverFollowsIt(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter(), fvt.Status(400))
		require.Error(t, w.Create(Photo, QuickRetries()))
		assert.Len(t, w.Doubts(), 1)

		client := w.Process()
		require.NoError(t, ErrorOf(client.GetAnalysis(t.Context(), w.Charges()[0].ID))) // leaves a connection to reuse
		w.Inject(fvt.DropAfter(), fvt.Status(400))
		require.Error(t, ErrorOf(client.CancelAnalysis(t.Context(), w.Charges()[0].ID, fileverity.WithIntent("resent by net/http"))))
		assert.Len(t, w.Doubts(), 2)
	})
}

func TestAHandOverOutlivesAReleaseAndAnotherRequest(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for name, key := range map[string]string{"own": "row-7", "derived": fileverity.DeriveIdempotencyKey("derived")} {
			submit := func(content string) (*fileverity.Analysis, error) {
				params := fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte(content))), Model: "m"}
				return w.Process().SubmitFile(t.Context(), params, fileverity.WithIntent(name),
					fileverity.WithIdempotencyKey(key), fileverity.WithKeyFirstUsed(time.Now().Add(-2*Day)))
			}
			require.ErrorIs(t, ErrorOf(submit("dent")), fileverity.ErrKeyExpired, name)
			require.NoError(t, w.Process().ReleaseIntent(t.Context(), name))
			w.Inject(fvt.Status(503).On("/analyses"))
			require.ErrorIs(t, ErrorOf(submit("blurred")), fileverity.ErrServiceUnavailable)
			analysis, err := submit("sharp")
			require.NoError(t, err)
			assert.Equal(t, key, analysis.Response.IdempotencyKey)
		}
	})
}
