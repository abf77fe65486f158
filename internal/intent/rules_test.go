package intent_test

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

func TestAnAnswerIsKeptForGoodOnEveryPost(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		existing, err := w.Client().CreateAnalysis(t.Context(), Photo)
		require.NoError(t, err)
		w.SetTextResult(`{"verdict":"a\u0000b", "ai_fraction":0,"big":12345678901234567890}`)
		all := func() []fileverity.Response {
			c, ctx, named := w.Process(), t.Context(), fileverity.WithIntent
			text, err1 := c.DetectText(ctx, Essay, named("text"))
			file, err2 := c.UploadFile(ctx, From(fileverity.FromReader("a", Stream(bytes.NewReader(RandomBytes(300_000))))), named("upload"))
			Created, err3 := c.CreateAnalysis(ctx, Photo, named("create"))
			canceled, err4 := c.CancelAnalysis(ctx, existing.ID, named("cancel"))
			submitted, err5 := c.SubmitFile(ctx, Submission(), named("submit"))
			done, err6 := c.Do(ctx, "POST", "/analyses", map[string]string{"model": "m", "file": "f"}, nil, named("do"))
			require.NoError(t, errors.Join(err1, err2, err3, err4, err5, err6))
			return []fileverity.Response{text.Response, file.Response, Created.Response, canceled.Response, submitted.Response, *done}
		}
		first, requests := all(), len(w.Requests())
		assert.Equal(t, fileverity.DeriveIdempotencyKey("text"), first[0].IdempotencyKey)
		time.Sleep(400 * Day)
		for i, again := range all() {
			want := first[i]
			want.Header, want.Replayed, want.Attempts = nil, true, 0
			assert.Equal(t, want, again)
		}
		assert.Len(t, w.Requests(), requests)

		for _, err := range []error{
			ErrorOf(w.Process().CreateAnalysis(t.Context(), OtherPhoto, fileverity.WithIntent("create"))),
			ErrorOf(w.Process().DetectText(t.Context(), Essay, fileverity.WithIntent("create"))),
			ErrorOf(w.Process().CancelAnalysis(t.Context(), "another", fileverity.WithIntent("cancel"))),
			ErrorOf(w.Process().UploadFile(t.Context(), Submission().Upload, fileverity.WithIntent("upload"))),
		} {
			assert.ErrorIs(t, err, fileverity.ErrIdempotencyMismatch)
		}
		assert.Len(t, w.Requests(), requests)
	})
}

func TestSendsThatAreProvenUnbilledLeaveNoDoubt(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for _, status := range []int{400, 401, 409, 429, 500, 503} {
			w.Inject(fvt.Status(status))
			require.Equal(t, status, FailureOf(t, w.Create(Photo)).StatusCode)
			require.Empty(t, w.Doubts())
			time.Sleep(2 * Day)
		}
		require.NoError(t, w.Create(OtherPhoto))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestADoubtIsReplayedWhileItsKeyLives(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter(), fvt.Status(400))
		lost := FailureOf(t, w.Create(Photo))
		assert.ErrorContains(t, lost, "the same intent")
		require.Error(t, w.Create(Photo), "a refusal, which clears no other call's doubt")
		require.ErrorIs(t, w.Create(OtherPhoto), fileverity.ErrIdempotencyMismatch)
		time.Sleep(23 * time.Hour)
		require.NoError(t, w.Create(Photo, fileverity.WithIdempotencyKey(lost.IdempotencyKey)))
		assert.Empty(t, w.Doubts())
		assert.Len(t, w.Charges(), 1)
	})
}

func TestTheNextCallWaitsForTheWorkOfOneThatDied(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.Slow(time.Minute))
		require.Error(t, w.Create(Photo))
		require.NoError(t, w.Create(Photo, fileverity.WithRetrySchedule(Seconds(1, 4, 9)...), fileverity.WithAttemptTimeout(90*time.Second)))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAnExpiredDoubtWaitsForARelease(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		name := []string{"hồ sơ 理赔 مطالبة", "a\x00\xff\"\\\n], "}
		call := func() error {
			return ErrorOf(w.Process().CreateAnalysis(t.Context(), Photo, fileverity.WithIntent(name...)))
		}
		start := time.Now().UTC()
		w.Inject(fvt.DropAfter())
		require.Error(t, call())
		time.Sleep(UsableFor)
		require.ErrorIs(t, call(), fileverity.ErrKeyExpired)
		assert.ErrorContains(t, call(), "ReleaseIntent")
		assert.Len(t, w.Requests(), 1)
		assert.Equal(t, []fileverity.Intent{{
			Name: name, State: fileverity.EntryInDoubt, IdempotencyKey: fileverity.DeriveIdempotencyKey(name...), FirstUsed: start, Expires: start.Add(UsableFor), Route: "/analyses",
		}}, w.Doubts())

		time.Sleep(Day)
		for range 2 {
			require.NoError(t, w.Process().ReleaseIntent(t.Context(), name...))
			require.NoError(t, call())
			time.Sleep(2 * Day)
		}
		assert.Len(t, w.Charges(), 2, "the second release found an answer, and left it")
		RequireRefused(t, w.Process().ReleaseIntent(t.Context(), "a typo"), "no intent of that name")
		assert.ErrorIs(t, w.Process().ReleaseIntent(t.Context(), "a typo"), fileverity.ErrIntentNotFound)
	})
}

func TestAJobThatIsLostOftenKeepsASmallEntry(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		start := time.Now().UTC()
		w.InjectRandom(1, 1, fvt.DropAfter())
		for range 100 {
			require.Error(t, w.Create(Photo))
			time.Sleep(time.Minute)
		}
		entry, err := w.Journal.Get(t.Context(), "test:"+fileverity.DeriveIdempotencyKey("claim", "42"))
		require.NoError(t, err)
		assert.Less(t, len(entry.Record), 500)
		assert.Equal(t, start, entry.FirstUsed)
	})
}

func TestModesDoNotShareEntries(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		require.NoError(t, w.Create(Photo))
		w.Inject(fvt.DropAfter())
		require.Error(t, ErrorOf(w.Process(fileverity.WithAPIKey(SecretKey)).CreateAnalysis(t.Context(), Photo, Claim42)))
		assert.Len(t, w.Charges(), 2)
		assert.Empty(t, w.Doubts(), "the doubt is a live one")
	})
}

func TestAKeyInUseIsHandedOver(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		stored := []fileverity.CallOption{fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now())}
		params := fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte("dent"))), Model: "fvimg-2"}
		paid, err := w.Client().SubmitFile(t.Context(), params, stored...)
		require.NoError(t, err)
		RequireRefused(t, ErrorOf(w.Submit("dent", stored[0])), "WithKeyFirstUsed")

		time.Sleep(20 * time.Hour)
		w.Inject(fvt.Status(503).On("/analyses"))
		require.Error(t, ErrorOf(w.Submit("dent", stored...)))
		require.Len(t, w.Doubts(), 1, "a refusal says nothing of the sends before the handover")
		analysis, err := w.Submit("dent")
		require.NoError(t, err)
		assert.Equal(t, paid.ID, analysis.ID)
		assert.Len(t, w.Runs(), 2)

		time.Sleep(Day)
		require.NoError(t, ErrorOf(w.Submit("dent", stored...)), "an answer needs no live key")
		late := func() error {
			return ErrorOf(w.Process().CreateAnalysis(t.Context(), Photo, append(stored, fileverity.WithIntent("late"))...))
		}
		require.ErrorIs(t, late(), fileverity.ErrKeyExpired)
		require.NoError(t, w.Process().ReleaseIntent(t.Context(), w.Doubts()[0].Name...))
		require.NoError(t, late(), "the same options do not undo the release")
	})
}

func TestSubmitFileUnderAnIntent(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.DropAfter().On("/files"))
		lost := FailureOf(t, ErrorOf(w.Submit("blurred")))
		assert.Equal(t, fileverity.DeriveIdempotencyKey("claim", "42"), lost.IdempotencyKey)
		assert.Empty(t, w.Doubts(), "an upload leaves none")

		w.Inject(fvt.Status(422).On("/analyses"), fvt.Status(429).On("/analyses"), fvt.DropAfter().On("/analyses"))
		require.Equal(t, 422, FailureOf(t, ErrorOf(w.Submit("blurred"))).StatusCode)
		require.Equal(t, 429, FailureOf(t, ErrorOf(w.Submit("sharp"))).StatusCode, "the file was replaced")
		time.Sleep(23 * time.Hour)
		fileID := FailureOf(t, ErrorOf(w.Submit("sharp"))).FileID
		require.ErrorIs(t, ErrorOf(w.Submit("blurred")), fileverity.ErrIdempotencyMismatch)

		time.Sleep(2 * time.Hour) // the upload's key is gone, and the create's is not
		require.NoError(t, w.Create(fileverity.CreateAnalysisParams{Model: "fvimg-2", File: fileID}), "the job can be finished without the file")
		analysis, err := w.Submit("sharp")
		require.NoError(t, err)
		assert.Equal(t, fileID, analysis.File)
		assert.Len(t, w.Charges(), 1)
		assert.Len(t, w.Runs(), 3)
	})
}

func TestAFileThatTheServiceLostIsUploadedAgain(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		w.Inject(fvt.Status(503).On("/analyses"), fvt.Status(404).On("/analyses"))
		gone := FailureOf(t, ErrorOf(w.Submit("dent"))).FileID
		time.Sleep(90 * Day)
		require.Error(t, ErrorOf(w.Submit("dent")))
		analysis, err := w.Submit("dent")
		require.NoError(t, err)
		assert.NotEqual(t, gone, analysis.File)
	})
}

func TestALostJournalIsReplayedForADay(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		for range 2 {
			w.Journal = fvt.NewJournal()
			require.NoError(t, ErrorOf(w.Submit("dent")))
			time.Sleep(20 * time.Hour)
		}
		assert.Len(t, w.Runs(), 2)
	})
}

func TestBadIntentsSendNothing(t *testing.T) {
	InWorld(t, func(t *testing.T, w World) {
		RequireRefused(t, ErrorOf(w.Client().CreateAnalysis(t.Context(), Photo, Claim42)), "WithJournal")
		RequireRefused(t, w.Client().ReleaseIntent(t.Context(), "a"), "WithJournal")
		for hint, name := range map[string][]string{"is empty": nil, "empty part": {"claim", ""}, "limit is 4096": {strings.Repeat("n", 4097)}, "API key": {fvt.APIKey}} {
			RequireRefused(t, ErrorOf(w.Process().CreateAnalysis(t.Context(), Photo, fileverity.WithIntent(name...))), hint)
		}
		assert.Empty(t, w.Requests())
		assert.Equal(t, http.StatusNotFound, FailureOf(t, ErrorOf(w.Client().GetAnalysis(t.Context(), "a", Claim42))).StatusCode, "a GET ignores it")
	})
}
