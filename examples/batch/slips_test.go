package main

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestAWrongBaseURLStopsTheRunAndCanBeCorrected(t *testing.T) {
	for _, gatewaysPage := range []bool{false, true} {
		f := newFixture(t, manyFiles(199))
		f.put("0/!first.txt", "a page in answer to a text leaves a doubt")
		if gatewaysPage {
			f.srv.InjectRandom(1, 1, fileveritytest.Respond(http.StatusNotFound, "<h1>Not Found</h1>"))
		}
		wrong := strings.TrimSuffix(f.srv.URL, "/v1")
		for range 2 {
			assert.Contains(t, f.run(exitStopped, fileverity.WithBaseURL(wrong)), "the service is not at "+wrong+":")
		}
		assert.LessOrEqual(t, len(f.srv.Requests()), 2*16)

		f.srv.InjectRandom(1, 0)
		f.run(exitAllSucceeded)
		assert.Contains(t, f.run(exitAllSucceeded), "200 done before")
		assert.Len(t, f.srv.Charges(), 200)
	}
}

func TestADoubtHoldsTheSettings(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a"})
	f.srv.Inject(fileveritytest.Status(400), fileveritytest.DropAfter(), fileveritytest.Respond(http.StatusNotFound, "<h1>Not Found</h1>"))
	f.runWith(exitSomeFailed, "-run", "typo")
	f.runWith(exitSomeFailed)
	f.run(exitStopped)
	assert.Contains(t, f.run(exitStopped, fileverity.WithBaseURL(f.srv.URL+"/other")), "must not be mixed")
	assert.Contains(t, f.runWith(exitStopped, "-run", "typo"), "must not be mixed")
	assert.Len(t, f.srv.Charges(), 1)
}

func TestAnAnalysisThatIsNotFoundStopsNoOtherFile(t *testing.T) {
	f := newFixture(t, manyFiles(6))
	f.srv.Inject(fileveritytest.Status(404).On("/analyses"), fileveritytest.Status(404).On("/analyses/{id}"))
	assert.Contains(t, f.runWith(exitSomeFailed, "-concurrency", "1"), "4 done")
}

// models returns the model of each analysis that was created.
func (f *fixture) models() (models []string) {
	for _, request := range f.srv.Requests() {
		if request.Route == "/analyses" && request.StatusCode == http.StatusCreated && !request.Replayed {
			var body struct{ Model string }
			require.NoError(f.t, fileverity.Response{Body: request.Body}.Decode(&body))
			models = append(models, body.Model)
		}
	}
	return models
}

func TestARunMayAddFilesForAnotherModel(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a", "b.jpg": "b", "c.jpg": "c", "d.pdf": "d"})
	f.srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	f.run(exitSomeFailed)

	f.srv.Inject(fileveritytest.Fault{}.On("/analyses"), fileveritytest.Status(400).On("/analyses"))
	f.runWith(exitSomeFailed, "-concurrency", "1", "-include", "*.pdf", "-model", "typo")
	assert.Contains(t, f.runWith(exitAllSucceeded, "-include", "*.pdf", "-model", "for-documents"), "Only files that have not been sent")
	assert.Equal(t, "for-documents", f.last().Model)
	f.age(twoDays)
	assert.Contains(t, f.runWith(exitAllSucceeded, "-include", "*.pdf"), "4 done before")
	assert.Equal(t, []string{"fvimg-2", "fvimg-2", "for-documents"}, f.models())
	assert.Len(t, f.srv.Charges(), 4)
}

func TestAFileThatWasMovedAwayIsFinishedFromTheJournal(t *testing.T) {
	for name, fault := range map[string]fileveritytest.Fault{
		"the create's answer was lost": fileveritytest.DropAfter().On("/analyses"),
		"the create was refused":       fileveritytest.Status(503).On("/analyses"),
		"the poll failed":              fileveritytest.Status(503).On("/analyses/{id}"),
	} {
		f := newFixture(t, map[string]string{"a.jpg": "a", "stays.txt": "b"})
		f.srv.Inject(fault)
		f.run(exitSomeFailed)
		f.remove("a.jpg")
		f.runWith(exitAllSucceeded, "-model", "another")
		assert.Equal(t, done, f.states()["a.jpg"], name)
		assert.Equal(t, []string{"fvimg-2"}, f.models(), name)
	}

	f := newFixture(t, map[string]string{"a.txt": "a", "stays.go": "b"})
	f.run(exitAllSucceeded)
	finished, whole := f.last(), f.read()
	f.rewrite(whole[:strings.LastIndex(whole, `{"path"`)]) // as if killed once the journal had the answer
	f.remove("a.txt")
	f.age(twoDays)
	f.run(exitAllSucceeded)
	assert.Equal(t, finished, f.last())
	assert.Len(t, f.srv.Requests(), 1)
}

func TestReleaseEndsTheDoubtOfAFileThatIsGone(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "a", "stays.go": "b"})
	f.srv.Inject(fileveritytest.DropAfter())
	f.run(exitSomeFailed)
	f.remove("a.txt")
	assert.Contains(t, f.runWith(exitSomeFailed, "-release"), "put it back")
	f.age(twoDays)
	f.run(exitSomeFailed)
	f.runWith(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 1)
}

func TestReleasePaysOnceMoreForAFailedAnalysis(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a", "deleted.jpg": "b", "mended.jpg": "c"})
	f.srv.SetStatuses("queued", "failed")
	assert.Contains(t, f.runWith(exitSomeFailed, "-release"), "-release pays for another")
	require.Len(t, f.srv.Charges(), 3)
	f.remove("deleted.jpg")
	f.put("mended.jpg", "mended")
	assert.Contains(t, f.runWith(exitAllSucceeded, "-release", "-dry-run"), "\n2 new checks")

	f.srv.SetStatuses("queued", "canceled")
	f.runWith(exitStopped, "-release", "-max-checks", "1")
	f.runWith(exitSomeFailed)
	require.Len(t, f.srv.Charges(), 4)

	f.srv.SetStatuses("queued", "completed")
	f.srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	f.runWith(exitSomeFailed, "-release")
	for range 2 {
		f.run(exitAllSucceeded)
		assert.Len(t, f.srv.Charges(), 6)
	}
}

func TestReleaseCoversAnEditedFileOnceItsDoubtHasExpired(t *testing.T) {
	f := newFixture(t, map[string]string{"a.txt": "first"})
	f.srv.Inject(fileveritytest.DropAfter())
	f.run(exitSomeFailed)
	f.put("a.txt", "second")
	assert.Contains(t, f.runWith(exitSomeFailed, "-release"), `edited "a.txt"`)
	f.age(twoDays)
	f.runWith(exitSomeFailed)
	require.Len(t, f.srv.Charges(), 1)
	f.runWith(exitAllSucceeded, "-release")
	f.runWith(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 2)
}

// interrupting sends signals when the second request is under way, and holds its answer until they have been taken.
func (f *fixture) interrupting(signals int) fileverity.Option {
	requests := 0
	return around(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if requests++; requests != 2 {
			return resp, err
		}
		f.signals <- os.Interrupt
		<-f.toldToWait
		if signals == 1 {
			return resp, cmp.Or(req.Context().Err(), err)
		}
		f.signals <- os.Interrupt
		<-req.Context().Done()
		return nil, errors.Join(req.Context().Err(), resp.Body.Close())
	})
}

func TestTheFirstInterruptLetsRequestsFinishAndTheSecondDoesNot(t *testing.T) {
	for signals, want := range map[int]string{1: done, 2: "started"} {
		f := newFixture(t, map[string]string{"z.txt": "z"})
		sheet := filepath.Join(t.TempDir(), "report.csv")
		f.runWith(exitAllSucceeded, "-concurrency", "1", "-csv", sheet)
		for _, name := range []string{"a.txt", "b.txt", "c.txt"} {
			f.put(name, name)
		}
		f.run(exitStopped, f.interrupting(signals))
		assert.Equal(t, map[string]string{"a.txt": done, "b.txt": want, "z.txt": done}, f.states())
		assert.Contains(t, f.readFile(sheet), "c.txt,left,,,,\r\nz.txt,done,sample")
		f.run(exitAllSucceeded)
		assert.Len(t, f.srv.Charges(), 4)
	}
}

func TestAnInterruptedRunStoresAnAnalysisAndDoesNotWaitItOut(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a"})
	f.srv.SetStatuses("queued")
	f.run(exitStopped, f.interrupting(1))
	assert.Equal(t, "submitted", f.last().State)

	f.age(twoDays)
	f.srv.SetStatus(f.srv.Charges()[0].ID, "completed")
	f.run(exitAllSucceeded)
	assert.Len(t, f.srv.Charges(), 1)
}

func TestAnInterruptDuringTheSurveyLeavesTheSpreadsheet(t *testing.T) {
	f := newFixture(t, manyFiles(2))
	sheet := filepath.Join(t.TempDir(), "report.csv")
	f.runWith(exitAllSucceeded, "-csv", sheet)
	before := f.readFile(sheet)

	// The client's middleware is built before the survey begins.
	interrupt := sync.OnceFunc(func() {
		f.signals <- os.Interrupt
		<-f.toldToWait
	})
	assert.Contains(t, f.run(exitStopped, fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		interrupt()
		return next
	})), "batch: interrupted")
	assert.Equal(t, before, f.readFile(sheet))
}

func TestTheLimitOnAWaitSparesASlowUpload(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a"})
	f.srv.SetStatuses("queued")
	synctest.Test(t, func(t *testing.T) {
		f.signals = nil
		start := time.Now()
		out := f.run(exitSomeFailed, fileverity.WithAttemptTimeout(2*time.Hour), around(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/files") {
				time.Sleep(time.Hour)
			}
			answer := httptest.NewRecorder()
			received := req.Clone(req.Context())
			received.Body = cmp.Or(req.Body, io.ReadCloser(http.NoBody))
			f.srv.Handler().ServeHTTP(answer, received)
			return answer.Result(), req.Context().Err()
		}))
		assert.Contains(t, out, "the next run waits for it again")
		assert.Equal(t, 90*time.Minute, time.Since(start))
	})
}

func TestImagesKeepTheirModelInARunThatAddsDocuments(t *testing.T) {
	f := newFixture(t, map[string]string{"a.jpg": "a", "c.pdf": "c"})
	f.srv.SetStatuses("failed")
	f.run(exitSomeFailed)
	f.srv.SetStatuses("completed")
	f.put("b.jpg", "b")
	f.runWith(exitAllSucceeded, "-concurrency", "1", "-release", "-include", "*.pdf", "-model", "for-documents")
	f.put("d.jpg", "d")
	f.runWith(exitAllSucceeded, "-model", "for-images")
	assert.Equal(t, []string{"fvimg-2", "fvimg-2", "fvimg-2", "for-documents", "for-images"}, f.models())
}

func TestReleaseSendsNothingThatIsExcluded(t *testing.T) {
	f := newFixture(t, map[string]string{"private/same.txt": "a", "private/edited.txt": "b"})
	f.srv.Inject(fileveritytest.DropAfter(), fileveritytest.DropAfter())
	f.run(exitSomeFailed)
	f.put("private/edited.txt", "a secret that was never sent")
	f.age(twoDays)
	assert.Contains(t, f.runWith(exitAllSucceeded, "-release", "-exclude", "private"), "2 excluded")
	assert.Len(t, f.srv.Requests(), 2)
	assert.Contains(t, f.runWith(exitSomeFailed), `unknown "private/same.txt"`)
}

func TestAWildcardDoesNotHideThatAccentsDiffer(t *testing.T) {
	for onDisk, typed := range map[string]string{
		"Cafe\u0301":         "Caf\u00e9/**",
		"Caf\u00e9":          "CAFE\u0301*",
		"Vie\u0323\u0302t":   "Vi\u1ec7t/*.txt",
		"\u1107\u1175\u11af": "\ube4c/*",
	} {
		f := newFixture(t, map[string]string{onDisk + "/pay.txt": "a"})
		assert.Contains(t, f.runWith(exitStopped, "-exclude", typed), "accents")
		assert.Empty(t, f.srv.Requests())
	}
	f := newFixture(t, map[string]string{"Cafe\u0301/a.txt": "a", "\u7167\u7247/b.txt": "b"})
	f.runWith(exitAllSucceeded, "-exclude", "\u8349\u7a3f/**", "-exclude", "Th\u00e9/**")
}
