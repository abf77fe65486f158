package fileverity_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func lookUp(w World) fileverity.Intent {
	found, err := w.Process().LookupIntent(w.T.Context(), "claim", "42")
	require.NoError(w.T, err)
	return found
}

func resolve(w World, answer string) error {
	return w.Process().ResolveIntent(w.T.Context(), []byte(answer), "claim", "42")
}

func TestLookupIntentSaysWhereANameStands(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		_, err := w.Process().LookupIntent(t.Context(), "claim", "42")
		require.ErrorIs(t, err, fileverity.ErrIntentNotFound)
		assert.False(t, FailureOf(t, err).Retryable())

		w.Inject(fvt.Status(503).On("/analyses"), fvt.DropAfter().On("/analyses"))
		want := fileverity.Intent{
			Name: []string{"claim", "42"}, State: fileverity.EntryOpen, Route: "/analyses", FileID: "file_000001",
			IdempotencyKey: fileverity.DeriveIdempotencyKey("claim", "42"),
		}
		require.Error(t, ErrorOf(w.Submit("dent")))
		assert.Equal(t, want, lookUp(w))

		time.Sleep(time.Hour)
		require.Error(t, ErrorOf(w.Submit("dent")))
		want.State, want.FirstUsed, want.Expires = fileverity.EntryInDoubt, time.Now().UTC(), time.Now().UTC().Add(UsableFor)
		assert.Equal(t, want, lookUp(w))

		time.Sleep(time.Hour)
		analysis, err := w.Submit("dent")
		require.NoError(t, err)
		want.State, want.Expires, want.Answer = fileverity.EntryAnswered, time.Time{}, analysis.Response
		want.Answer.Header, want.Answer.Attempts = nil, 0
		assert.Equal(t, want, lookUp(w))

		readOnly := w.Process(fileverity.WithJournal(Swapping{Journal: w.Journal}))
		require.NoError(t, ErrorOf(readOnly.LookupIntent(t.Context(), "claim", "42")))
		require.ErrorIs(t, ErrorOf(w.Process(fileverity.WithAPIKey(SecretKey)).LookupIntent(t.Context(), "claim", "42")), fileverity.ErrIntentNotFound)
	})
}

func TestResolveIntentClosesADoubtWithNoCharge(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		require.ErrorIs(t, resolve(w, AnalysisJSON), fileverity.ErrIntentNotFound)
		w.Inject(fvt.Status(503).On("/analyses"), fvt.DropAfter().On("/analyses"))
		require.Error(t, ErrorOf(analyze(w)))
		RequireRefused(t, resolve(w, AnalysisJSON), "not in doubt")
		require.Error(t, ErrorOf(analyze(w)))
		time.Sleep(2 * Day)

		for _, wrong := range []string{"", "{}", "<p>", `{"verdict":"ai","ai_fraction":1}`} {
			RequireRefused(t, resolve(w, wrong), "not a result of /analyses")
		}
		found := fmt.Sprintf("\ufeff{\"id\": %q}\r\n", w.Charges()[0].ID)
		require.NoError(t, resolve(w, found))
		require.NoError(t, resolve(w, found), "a second click")
		RequireRefused(t, resolve(w, AnalysisJSON), "never replaced")

		analysis, err := analyze(w)
		require.NoError(t, err)
		assert.Equal(t, []string{w.Charges()[0].ID, "completed"}, []string{analysis.ID, analysis.Status})
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAResolvedResultNeedsNoRequest(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter().On("/analyses"), fvt.DropAfter().On("/text/detections"))
		essay := fileverity.WithIntent("essay")
		require.Error(t, ErrorOf(analyze(w)))
		require.Error(t, ErrorOf(w.Process().DetectText(t.Context(), Essay, essay)))
		require.NoError(t, resolve(w, `{"id":"gone","status":"completed"}`))
		RequireRefused(t, w.Process().ResolveIntent(t.Context(), []byte(AnalysisJSON), "essay"), "verdict")
		require.NoError(t, w.Process().ResolveIntent(t.Context(), []byte(`{"verdict":"ai","ai_fraction":1,"seen":"`+fvt.APIKey+`"}`), "essay"))

		require.NoError(t, ErrorOf(analyze(w)))
		detection, err := w.Process().DetectText(t.Context(), Essay, essay)
		require.NoError(t, err)
		assert.NotContains(t, string(detection.Response.Body), fvt.APIKey)
		assert.Len(t, w.Requests(), 3)
	})
}

func TestAReleaseWaitsForTheKeyToExpire(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		release := func() error { return w.Process().ReleaseIntent(t.Context(), "claim", "42") }
		w.Inject(fvt.DropAfter(), fvt.DropAfter())
		require.Error(t, w.Create(Photo))
		RequireRefused(t, release(), "the same call settles it")
		time.Sleep(2 * Day)
		require.NoError(t, release())
		require.NoError(t, release(), "a second click, before the next call")
		require.Error(t, w.Create(OtherPhoto))
		RequireRefused(t, release(), "the same call settles it")

		time.Sleep(20 * time.Hour)
		require.NoError(t, w.Create(OtherPhoto))
		assert.Equal(t, 1, lookUp(w).Releases)
		assert.Len(t, w.Charges(), 2)
	})
}

func TestAnErasedIntentIsNeitherReturnedNorBilledAgain(t *testing.T) {
	erase := func(w World) { require.NoError(w.T, w.Process().EraseIntent(w.T.Context(), "claim", "42")) }
	failing := func(f fvt.Fault) func(World) {
		return func(w World) {
			w.Inject(f.On("/analyses"))
			require.Error(w.T, ErrorOf(analyze(w, fileverity.WithRetrySchedule())))
		}
	}
	for name, reach := range map[string]func(World){
		"unknown": func(World) {}, "open": failing(fvt.Status(503)), "in doubt": failing(fvt.DropAfter()),
		"with a kept body": failing(fvt.Respond(200, `{"sample":1}`)),
		"finished":         func(w World) { require.NoError(w.T, ErrorOf(analyze(w))) },
		"handed over": func(w World) {
			require.NoError(w.T, w.Create(Photo, fileverity.WithIdempotencyKey("claim-42"), fileverity.WithKeyFirstUsed(time.Now())))
		},
		"under a call": func(w World) {
			client := w.Process(fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) {
				if a.Route == "/analyses" {
					erase(w)
				}
			}))
			require.ErrorIs(w.T, ErrorOf(client.AnalyzeFile(w.T.Context(), Submission(), Claim42)), fileverity.ErrIntentErased)
		},
		"during the wait": func(w World) {
			w.SetAnalysisDuration(time.Minute)
			time.AfterFunc(time.Second, func() { erase(w) })
			analysis, err := analyze(w, fileverity.WithPollInterval(time.Second, time.Second))
			require.ErrorIs(w.T, err, fileverity.ErrIntentErased)
			assert.Nil(w.T, analysis)
		},
	} {
		t.Run(name, func(t *testing.T) {
			InWorld(t, func(t *testing.T, w World) {
				start := time.Now()
				reach(w)
				requests := len(w.Requests())
				for range 2 {
					erase(w)
					time.Sleep(2 * Day)
				}
				for _, err := range []error{
					ErrorOf(analyze(w)), w.Create(Photo), ErrorOf(w.Process().DetectText(t.Context(), Essay, Claim42)),
					ErrorOf(w.Process().GetAnalysis(t.Context(), "analysis_000002", Claim42)),
					ErrorOf(w.Process().WaitForAnalysis(t.Context(), "analysis_000002", Claim42)),
					ErrorOf(w.Process().UploadFile(t.Context(), From(fileverity.FromPath("deleted.jpg")), Claim42)),
					resolve(w, AnalysisJSON), w.Process().ReleaseIntent(t.Context(), "claim", "42"),
				} {
					require.ErrorIs(t, err, fileverity.ErrIntentErased)
					assert.False(t, FailureOf(t, err).Retryable())
				}
				assert.Len(t, w.Requests(), requests)

				found := lookUp(w)
				assert.Equal(t, fileverity.EntryErased, found.State)
				assert.WithinDuration(t, start, found.FirstUsed, time.Second)
				entry, err := w.Journal.Get(t.Context(), "test:"+found.IdempotencyKey)
				require.NoError(t, err)
				assert.Empty(t, entry.Name+string(entry.Answer))
				assert.Regexp(t, `^{"format":1,"key":"fvd1-\w+","route":"[/a-z]*","request":"","status":410,"erased":true(,"unbilled":true)?}$`, string(entry.Record))
			})
		})
	}
}

func TestTheOperatorsVerbsNameWhatIsWrong(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		for _, verb := range []func(*fileverity.Client, context.Context, ...string) error{
			(*fileverity.Client).EraseIntent, (*fileverity.Client).ReleaseIntent,
			func(c *fileverity.Client, ctx context.Context, name ...string) error {
				return ErrorOf(c.LookupIntent(ctx, name...))
			},
			func(c *fileverity.Client, ctx context.Context, name ...string) error {
				return c.ResolveIntent(ctx, nil, name...)
			},
		} {
			RequireRefused(t, verb(w.Client(), t.Context(), "a"), "WithJournal")
			RequireRefused(t, verb(w.Process(), t.Context(), "claim", ""), "empty part")
			err := verb(w.Process(), ended, "a")
			assert.ErrorIs(t, err, context.Canceled)
			assert.NotErrorIs(t, err, fileverity.ErrJournal)
			assert.NotContains(t, err.Error(), "idempotency key")
		}
	})
}
