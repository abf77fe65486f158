package fileverity_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

const day = 24 * time.Hour

var (
	claim42    = fileverity.WithIntent("claim", "42")
	otherPhoto = fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_2"}
	errDown    = errors.New("the database is down")
)

type swapFunc func(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error)

// swapping is a journal with another Swap.
type swapping struct {
	fileverity.Journal
	swap swapFunc
}

func (s swapping) Swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	return s.swap(ctx, old, entry)
}

// world is a server and a journal on a fake clock.
type world struct {
	*fvt.Server
	t       *testing.T
	journal fileverity.Journal
}

func inWorld(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, world{newServer(t, fvt.WithInMemory()), t, fvt.NewJournal()}) })
}

// process is a new client, which remembers nothing but the journal and does not retry.
func (w world) process(opts ...fileverity.Option) *fileverity.Client {
	return w.Client(append([]fileverity.Option{fileverity.WithJournal(w.journal), fileverity.WithRetrySchedule()}, opts...)...)
}

func (w world) create(params fileverity.CreateAnalysisParams, opts ...fileverity.CallOption) error {
	return errorOf(w.process().CreateAnalysis(w.t.Context(), params, append(opts, claim42)...))
}

func (w world) submit(content string, opts ...fileverity.CallOption) (*fileverity.Analysis, error) {
	params := fileverity.SubmitFileParams{Upload: from(fileverity.FromBytes(fmt.Sprint(time.Now().Unix(), ".jpg"), []byte(content))), Model: "fvimg-2"}
	return w.process().SubmitFile(w.t.Context(), params, append(opts, claim42)...)
}

func (w world) doubts() (intents []fileverity.Intent) {
	for intent, err := range w.process().IntentsInDoubt(w.t.Context()) {
		require.NoError(w.t, err)
		intents = append(intents, intent)
	}
	return intents
}

func TestAnAnswerIsKeptForGoodOnEveryPost(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		existing, err := w.Client().CreateAnalysis(t.Context(), photo)
		require.NoError(t, err)
		w.SetTextResult(`{"verdict":"a\u0000b", "ai_fraction":0,"big":12345678901234567890}`)
		all := func() []fileverity.Response {
			c, ctx, named := w.process(), t.Context(), fileverity.WithIntent
			text, err1 := c.DetectText(ctx, essay, named("text"))
			file, err2 := c.UploadFile(ctx, from(fileverity.FromReader("a", stream(bytes.NewReader(randomBytes(300_000))))), named("upload"))
			created, err3 := c.CreateAnalysis(ctx, photo, named("create"))
			canceled, err4 := c.CancelAnalysis(ctx, existing.ID, named("cancel"))
			submitted, err5 := c.SubmitFile(ctx, submission(), named("submit"))
			done, err6 := c.Do(ctx, "POST", "/analyses", map[string]string{"model": "m", "file": "f"}, nil, named("do"))
			require.NoError(t, errors.Join(err1, err2, err3, err4, err5, err6))
			return []fileverity.Response{text.Response, file.Response, created.Response, canceled.Response, submitted.Response, *done}
		}
		first, requests := all(), len(w.Requests())
		assert.Equal(t, fileverity.DeriveIdempotencyKey("text"), first[0].IdempotencyKey)
		time.Sleep(400 * day)
		for i, again := range all() {
			want := first[i]
			want.Header, want.Replayed, want.Attempts = nil, true, 0
			assert.Equal(t, want, again)
		}
		assert.Len(t, w.Requests(), requests)

		for _, err := range []error{
			errorOf(w.process().CreateAnalysis(t.Context(), otherPhoto, fileverity.WithIntent("create"))),
			errorOf(w.process().DetectText(t.Context(), essay, fileverity.WithIntent("create"))),
			errorOf(w.process().CancelAnalysis(t.Context(), "another", fileverity.WithIntent("cancel"))),
			errorOf(w.process().UploadFile(t.Context(), submission().Upload, fileverity.WithIntent("upload"))),
		} {
			assert.ErrorIs(t, err, fileverity.ErrIdempotencyMismatch)
		}
		assert.Len(t, w.Requests(), requests)
	})
}

func TestSendsThatAreProvenUnbilledLeaveNoDoubt(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for _, status := range []int{400, 401, 408, 429, 500, 503} {
			w.Inject(fvt.Status(status))
			require.Equal(t, status, failureOf(t, w.create(photo)).StatusCode)
			require.Empty(t, w.doubts())
			time.Sleep(2 * day)
		}
		require.NoError(t, w.create(otherPhoto))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestADoubtIsReplayedWhileItsKeyLives(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.Inject(fvt.DropAfter(), fvt.Status(400))
		lost := failureOf(t, w.create(photo))
		assert.ErrorContains(t, lost, "the same intent")
		require.Error(t, w.create(photo), "a refusal, which clears no other call's doubt")
		require.ErrorIs(t, w.create(otherPhoto), fileverity.ErrIdempotencyMismatch)
		time.Sleep(23 * time.Hour)
		require.NoError(t, w.create(photo, fileverity.WithIdempotencyKey(lost.IdempotencyKey)))
		assert.Empty(t, w.doubts())
		assert.Len(t, w.Charges(), 1)
	})
}

func TestTheNextCallWaitsForTheWorkOfOneThatDied(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.Inject(fvt.Slow(time.Minute))
		require.Error(t, w.create(photo))
		require.NoError(t, w.create(photo, fileverity.WithRetrySchedule(seconds(1, 4, 9)...), fileverity.WithAttemptTimeout(90*time.Second)))
		assert.Len(t, w.Charges(), 1)
	})
}

func TestAnExpiredDoubtWaitsForARelease(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		name := []string{"hồ sơ 理赔 مطالبة", "a\x00\xff\"\\\n], "}
		call := func() error {
			return errorOf(w.process().CreateAnalysis(t.Context(), photo, fileverity.WithIntent(name...)))
		}
		start := time.Now().UTC()
		w.Inject(fvt.DropAfter())
		require.Error(t, call())
		time.Sleep(usableFor)
		require.ErrorIs(t, call(), fileverity.ErrKeyExpired)
		assert.ErrorContains(t, call(), "ReleaseIntent")
		assert.Len(t, w.Requests(), 1)
		assert.Equal(t, []fileverity.Intent{{
			Name: name, IdempotencyKey: fileverity.DeriveIdempotencyKey(name...), FirstUsed: start, Expires: start.Add(usableFor), Route: "/analyses",
		}}, w.doubts())

		time.Sleep(day)
		for range 2 {
			require.NoError(t, w.process().ReleaseIntent(t.Context(), name...))
			require.NoError(t, call())
			time.Sleep(2 * day)
		}
		assert.Len(t, w.Charges(), 2, "the second release found an answer, and left it")
		requireRefused(t, w.process().ReleaseIntent(t.Context(), "a typo"), "no intent of that name")
	})
}

func TestAJobThatIsLostOftenKeepsASmallEntry(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		start := time.Now().UTC()
		w.InjectRandom(1, 1, fvt.DropAfter())
		for range 100 {
			require.Error(t, w.create(photo))
			time.Sleep(time.Minute)
		}
		entry, err := w.journal.Get(t.Context(), "test:"+fileverity.DeriveIdempotencyKey("claim", "42"))
		require.NoError(t, err)
		assert.Less(t, len(entry.Record), 500)
		assert.Equal(t, start, entry.FirstUsed)
	})
}

func TestAJournalThatFails(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		var logs bytes.Buffer
		failing := func(fails func(fileverity.JournalEntry) bool, lands bool) *fileverity.Client {
			return w.process(fileverity.WithLogger(slog.New(slog.NewTextHandler(&logs, nil))), fileverity.WithJournal(swapping{w.journal,
				func(ctx context.Context, old int64, entry fileverity.JournalEntry) (stored fileverity.JournalEntry, err error) {
					if lands || !fails(entry) {
						stored, err = w.journal.Swap(ctx, old, entry)
					}
					if fails(entry) {
						err = errDown
					}
					return stored, err
				}}))
		}
		always := func(fileverity.JournalEntry) bool { return true }
		for _, lands := range []bool{false, true} {
			for _, err := range []error{
				errorOf(failing(always, lands).CreateAnalysis(t.Context(), photo, claim42)),
				errorOf(failing(always, lands).SubmitFile(t.Context(), submission(), claim42)),
			} {
				require.ErrorIs(t, err, fileverity.ErrJournal)
				assert.ErrorIs(t, err, errDown)
				assert.True(t, failureOf(t, err).Retryable())
				assert.Equal(t, fileverity.OutcomeNotRun, failureOf(t, err).Outcome)
			}
		}
		assert.Empty(t, w.Requests())
		assert.Empty(t, w.doubts())

		onAnswers := func(e fileverity.JournalEntry) bool { return e.State == fileverity.EntryAnswered }
		require.NoError(t, errorOf(failing(onAnswers, false).CreateAnalysis(t.Context(), photo, claim42)))
		assert.Contains(t, logs.String(), "stays in doubt")
		assert.Len(t, w.doubts(), 1)
	})
}

func TestTheLastWriteOutlivesTheContext(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		client := w.process(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { cancel() }))
		require.NoError(t, errorOf(client.CreateAnalysis(ctx, photo, claim42)))
		assert.Empty(t, w.doubts())
	})
}

func TestACallThatSleptPastItsOwnKeyIsNotRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.Inject(fvt.Status(503))
		client := w.process(quickRetries(), fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { time.Sleep(2 * day) }))
		_, err := client.CreateAnalysis(t.Context(), photo, claim42)
		assert.NotErrorIs(t, err, fileverity.ErrKeyExpired)
		assert.True(t, failureOf(t, err).Retryable())
		require.NoError(t, w.create(photo))
	})
}

func TestALateWriterReplacesNoAnswer(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		late := w.process(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) {
			time.Sleep(2 * day)
			require.NoError(t, w.process().ReleaseIntent(t.Context(), "claim", "42"))
			require.NoError(t, w.create(otherPhoto))
		}))
		require.NoError(t, errorOf(late.CreateAnalysis(t.Context(), photo, claim42)))
		require.NoError(t, w.create(otherPhoto))
		assert.Len(t, w.Charges(), 2)
	})
}

func TestTheRecordedFileIDWinsOverALaterUpload(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		slow := w.process(intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			if len(w.Requests()) == 0 { // meanwhile another caller uploads, and a day later loses the create
				w.Inject(fvt.Status(429).On("/analyses"), fvt.DropAfter().On("/analyses"))
				for _, pause := range []time.Duration{23 * time.Hour, 2 * time.Hour} {
					assert.Error(t, errorOf(w.process().SubmitFile(t.Context(), submission(), claim42)))
					time.Sleep(pause)
				}
			}
			return next.RoundTrip(req)
		}), fileverity.WithAttemptTimeout(2*day))
		require.NoError(t, errorOf(slow.SubmitFile(t.Context(), submission(), claim42)))
		assert.Len(t, w.Charges(), 1)
		assert.Len(t, w.Runs(), 3, "two uploads")
	})
}

func TestModesDoNotShareEntries(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, w.create(photo))
		w.Inject(fvt.DropAfter())
		require.Error(t, errorOf(w.process(fileverity.WithAPIKey(secretKey)).CreateAnalysis(t.Context(), photo, claim42)))
		assert.Len(t, w.Charges(), 2)
		assert.Empty(t, w.doubts(), "the doubt is a live one")
	})
}

func TestAKeyInUseIsHandedOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		stored := []fileverity.CallOption{fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now())}
		params := fileverity.SubmitFileParams{Upload: from(fileverity.FromBytes("a", []byte("dent"))), Model: "fvimg-2"}
		paid, err := w.Client().SubmitFile(t.Context(), params, stored...)
		require.NoError(t, err)
		requireRefused(t, errorOf(w.submit("dent", stored[0])), "WithKeyFirstUsed")

		time.Sleep(20 * time.Hour)
		w.Inject(fvt.Status(503).On("/analyses"))
		require.Error(t, errorOf(w.submit("dent", stored...)))
		require.Len(t, w.doubts(), 1, "a refusal says nothing of the sends before the handover")
		analysis, err := w.submit("dent")
		require.NoError(t, err)
		assert.Equal(t, paid.ID, analysis.ID)
		assert.Len(t, w.Runs(), 2)

		time.Sleep(day)
		require.NoError(t, errorOf(w.submit("dent", stored...)), "an answer needs no live key")
		late := func() error {
			return errorOf(w.process().CreateAnalysis(t.Context(), photo, append(stored, fileverity.WithIntent("late"))...))
		}
		require.ErrorIs(t, late(), fileverity.ErrKeyExpired)
		require.NoError(t, w.process().ReleaseIntent(t.Context(), w.doubts()[0].Name...))
		require.NoError(t, late(), "the same options do not undo the release")
	})
}

func TestSubmitFileUnderAnIntent(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.Inject(fvt.DropAfter().On("/files"))
		lost := failureOf(t, errorOf(w.submit("blurred")))
		assert.Equal(t, fileverity.DeriveIdempotencyKey("claim", "42"), lost.IdempotencyKey)
		assert.Empty(t, w.doubts(), "an upload leaves none")

		w.Inject(fvt.Status(422).On("/analyses"), fvt.Status(429).On("/analyses"), fvt.DropAfter().On("/analyses"))
		require.Equal(t, 422, failureOf(t, errorOf(w.submit("blurred"))).StatusCode)
		require.Equal(t, 429, failureOf(t, errorOf(w.submit("sharp"))).StatusCode, "the file was replaced")
		time.Sleep(23 * time.Hour)
		fileID := failureOf(t, errorOf(w.submit("sharp"))).FileID
		require.ErrorIs(t, errorOf(w.submit("blurred")), fileverity.ErrIdempotencyMismatch)

		time.Sleep(2 * time.Hour) // the upload's key is gone, and the create's is not
		require.NoError(t, w.create(fileverity.CreateAnalysisParams{Model: "fvimg-2", File: fileID}), "the job can be finished without the file")
		analysis, err := w.submit("sharp")
		require.NoError(t, err)
		assert.Equal(t, fileID, analysis.File)
		assert.Len(t, w.Charges(), 1)
		assert.Len(t, w.Runs(), 3)
	})
}

func TestAFileThatTheServiceLostIsUploadedAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.Inject(fvt.Status(503).On("/analyses"), fvt.Status(404).On("/analyses"))
		gone := failureOf(t, errorOf(w.submit("dent"))).FileID
		time.Sleep(90 * day)
		require.Error(t, errorOf(w.submit("dent")))
		analysis, err := w.submit("dent")
		require.NoError(t, err)
		assert.NotEqual(t, gone, analysis.File)
	})
}

func TestALostJournalIsReplayedForADay(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for range 2 {
			w.journal = fvt.NewJournal()
			require.NoError(t, errorOf(w.submit("dent")))
			time.Sleep(20 * time.Hour)
		}
		assert.Len(t, w.Runs(), 2)
	})
}

func TestBadIntentsSendNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		requireRefused(t, errorOf(w.Client().CreateAnalysis(t.Context(), photo, claim42)), "WithJournal")
		requireRefused(t, w.Client().ReleaseIntent(t.Context(), "a"), "WithJournal")
		for hint, name := range map[string][]string{"is empty": nil, "empty part": {"claim", ""}, "limit is 4096": {strings.Repeat("n", 4097)}, "API key": {fvt.APIKey}} {
			requireRefused(t, errorOf(w.process().CreateAnalysis(t.Context(), photo, fileverity.WithIntent(name...))), hint)
		}
		assert.Empty(t, w.Requests())
		assert.Equal(t, http.StatusNotFound, failureOf(t, errorOf(w.Client().GetAnalysis(t.Context(), "a", claim42))).StatusCode, "a GET ignores it")
	})
}

// Users keep their journals, so every release must write these hashes and read these entries.
func TestTheRecordsFormatIsFixed(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		id := "test:" + fileverity.DeriveIdempotencyKey("claim", "42")
		w.Inject(fvt.Status(503).On("/analyses"))
		require.Error(t, errorOf(w.submit("dent", fileverity.WithIdempotencyKey("row-7"), fileverity.WithKeyFirstUsed(time.Now()))))
		entry, err := w.journal.Get(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, `["claim", "42"]`, entry.Name)
		assert.JSONEq(t, `{"format":1,"key":"row-7","handed_over":true,"route":"/analyses",
			"request":"ec3f4aef89f53e8e286e5674e8ed8cee32e83870f1254e1561aaec9562bfb3e7",
			"upload":"fc8062031a15f18e9aa275b3d1d347b6ccf259b97fbc66a25d9d3400a57cf548",
			"file_id":"file_000001","doubts":[{"first_used":"2000-01-01T00:00:00Z"}]}`, string(entry.Record))

		newer := entry
		newer.Revision, newer.Record = 1, slices.Concat([]byte(`{"format":2`), entry.Record[len(`{"format":1`):])
		require.NoError(t, errorOf(w.journal.Swap(t.Context(), entry.Revision, newer)))
		_, err = w.submit("dent")
		require.ErrorIs(t, err, fileverity.ErrJournal)
		assert.ErrorContains(t, err, "format 2")
	})
}
