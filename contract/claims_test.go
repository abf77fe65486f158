package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/fileverity/fileverity-go"
)

const model = "fvimg-2"

// The texts are repeated, in case the service has a least length.
var texts = []string{
	"The parcel arrived on Tuesday with one corner crushed. ", "Le colis est arrivé mardi avec un coin écrasé. ",
	"Das Paket kam am Dienstag mit einer zerdrückten Ecke an. ", "El paquete llegó el martes con una esquina aplastada. ",
	"包裹于周二送达，有一个角被压坏了。", "Bưu kiện đến vào thứ Ba với một góc bị móp. ", "وصل الطرد يوم الثلاثاء وإحدى زواياه محطمة. ",
}

var documented = []claim{
	{"a bearer key is accepted, and another is refused", "internal/wire/apikey.go bearer", func(p *probe) error {
		if _, err := p.detect(0); rejectedWith(err, 401) || rejectedWith(err, 403) {
			return err
		}
		stranger, err := p.newClient(fileverity.WithMiddleware(rewriting(func(r *http.Request) { r.Header.Del("Authorization") })))
		if err != nil {
			return err
		}
		_, err = stranger.DetectText(p.ctx, textParams(0))
		return expect(rejectedWith(err, 401) || rejectedWith(err, 403), "a request without a key ended with %v", err)
	}},
	{"a test key gets fixed results", "internal/wire/apikey.go testPrefix", func(p *probe) error {
		first, second, err := twice(func() (*fileverity.TextDetection, error) { return p.detect(0) })
		return after(err, func() error {
			return expect(first.Verdict == second.Verdict && first.AIFraction == second.AIFraction, "two checks of one text differ")
		})
	}},
	{"an analysis is created from model and file", "internal/wire/request.go CreateAnalysis", func(p *probe) error { return errorOf(p.submit()) }},
	{"a text detection has verdict, ai_fraction and segments", "internal/wire/detection.go ReadDetection", func(p *probe) error {
		detection, err := p.detect(0)
		return after(err, func() error { return expect(detection.Segments != nil, "no segments with start, end and score") })
	}},
	{"text may be in seven languages", "text.go DetectText", func(p *probe) error {
		for i := range texts {
			if _, err := p.detect(i); err != nil {
				return err
			}
		}
		return nil
	}},
	{"a key has 1 to 255 characters", "internal/idemkey/idemkey.go maxLength", func(p *probe) error {
		// A short key cannot be unique, so it goes with a request that every run makes alike.
		long := fileverity.WithIdempotencyKey((fileverity.NewIdempotencyKey() + strings.Repeat("k", 255))[:255])
		return errors.Join(errorOf(p.detect(0, fileverity.WithIdempotencyKey("~"))), errorOf(p.detect(0, long)))
	}},
	{"every POST is replayed under its key, and a key is scoped by endpoint", "internal/wire/header.go idempotencyKeyHeader", func(p *probe) error {
		key := newKey()
		first, second, err := twice(func() (all []fileverity.Response, err error) {
			detection, err := p.detect(0, key)
			if err != nil {
				return nil, err
			}
			file, err := p.upload(1, key)
			if err != nil {
				return nil, err
			}
			analysis, err := p.client.CreateAnalysis(p.ctx, fileverity.CreateAnalysisParams{Model: model, File: file.ID}, key)
			if err != nil {
				return nil, err
			}
			all = []fileverity.Response{detection.Response, file.Response, analysis.Response}
			canceled, err := p.client.CancelAnalysis(p.ctx, analysis.ID, key)
			if err == nil { // a sample may finish too soon to be cancelled
				all = append(all, canceled.Response)
			}
			return all, nil
		})
		return after(err, func() error {
			same := func(a, b fileverity.Response) bool {
				return a.StatusCode == b.StatusCode && bytes.Equal(a.Body, b.Body)
			}
			switch {
			case !slices.EqualFunc(first, second, same):
				return errors.New("the second answer is not the first again")
			case len(first) < 4:
				return unobserved("it holds for three endpoints, and the cancel was refused")
			}
			return nil
		})
	}},
	{"a replay is marked", "internal/wire/header.go replayedHeader", replayCheck(func(first, second fileverity.Response) bool {
		return !first.Replayed && second.Replayed
	})},
	{"a replay has a request id of its own", "internal/wire/header.go requestIDHeader", replayCheck(func(first, second fileverity.Response) bool {
		return second.RequestID != "" && first.RequestID != second.RequestID
	})},
	{"another body under the key is a mismatch", "errors.go ErrIdempotencyMismatch", func(p *probe) error {
		key := newKey()
		return after(errorOf(p.detect(0, key)), func() error { return expectMismatch(errorOf(p.detect(1, key))) })
	}},
	{"a key in use is in progress", "errors.go ErrIdempotencyInProgress", func(p *probe) error {
		key, errs := newKey(), make([]error, 4)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { _, errs[i] = p.detect(0, key, fileverity.WithRetrySchedule()) })
		}
		wg.Wait()
		conflict := slices.IndexFunc(errs, func(err error) bool { return rejectedWith(err, 409) })
		if conflict < 0 {
			return after(errors.Join(errs...), func() error { return unobserved("the requests were answered too quickly to overlap") })
		}
		return expect(errors.Is(errs[conflict], fileverity.ErrIdempotencyInProgress), "the 409 was %v", errs[conflict])
	}},
	{"an error frees the key", "attempt.go classify", func(p *probe) error {
		key := newKey()
		if _, err := p.client.Do(p.ctx, "POST", "/text/detections", struct{}{}, nil, key); err == nil {
			return unobserved("an empty body was accepted, so there was no error")
		}
		return errorOf(p.detect(0, key))
	}},
	{"uploads are compared by fields and content", "internal/wire/http.go body", func(p *probe) error {
		key := newKey()
		first, err := p.upload(1, key)
		if err != nil {
			return err
		}
		other, err := p.newClient(fileverity.WithMiddleware(rewriting(changeBoundary)))
		if err != nil {
			return err
		}
		second, err := other.UploadFile(p.ctx, uploadParams(1, 64), key)
		return after(err, func() error {
			return errors.Join(expect(first.ID == second.ID, "another boundary made another file"), expectMismatch(errorOf(p.upload(2, key))))
		})
	}},
}

var assumed = []claim{
	{"a text is sent as text", "internal/wire/request.go textField", func(p *probe) error { return accepted(errorOf(p.detect(0))) }},
	{"a file is sent in the part file", "internal/wire/file.go filePartName", func(p *probe) error { return accepted(errorOf(p.upload(1))) }},
	{"a large upload is taken over HTTP/1.1", "internal/transport/transport.go New", func(p *probe) error {
		return accepted(errorOf(p.client.UploadFile(p.ctx, uploadParams(1, 640))))
	}},
	{"a file comes back with id, under a 2xx", "files.go File", func(p *probe) error { return errorOf(p.upload(1)) }},
	{"an analysis has id, status, model and file", "analyses.go Analysis", func(p *probe) error {
		a, err := p.submit()
		return after(err, func() error {
			return expect(a.Status != "" && a.Model == model && a.File != "", "one is missing or is not text")
		})
	}},
	{"GET returns the analysis", "internal/wire/endpoints.go getAnalysisEndpoint", withAnalysis(func(p *probe, id string) error {
		got, err := p.client.GetAnalysis(p.ctx, id)
		return after(err, func() error { return expect(got.ID == id, "it has another id") })
	})},
	{"cancel takes no body and returns the analysis", "analyses.go CancelAnalysis", withAnalysis(func(p *probe, id string) error {
		got, err := p.client.CancelAnalysis(p.ctx, id)
		if rejectedWith(err, 409) {
			return unobserved("it may have finished before it could be cancelled: " + err.Error())
		}
		return after(err, func() error { return expect(got.ID == id, "it has another id") })
	})},
	{"the statuses are known", "internal/wire/result.go analysisStatuses", withAnalysis(func(p *probe, id string) error {
		if _, err := p.client.WaitForAnalysis(p.ctx, id); !errors.Is(err, fileverity.ErrAnalysisFailed) {
			return err
		}
		return nil
	})},
	{"an error has error.code and error.message", "internal/wire/errorbody.go ParseErrorBody", func(p *probe) error {
		var failure *fileverity.Error
		if _, err := p.client.Do(p.ctx, "POST", "/analyses", struct{}{}, nil); !errors.As(err, &failure) {
			return unobserved("an empty body was accepted, so there was no error")
		}
		var body struct {
			Error struct{ Code, Message string }
		}
		return expect(json.Unmarshal(failure.Body, &body) == nil && body.Error.Code != "" && body.Error.Message != "", "it has another shape")
	}},
	{"the service's own errors are JSON with a code", "attempt.go provesUnbilled", func(p *probe) error {
		_, missing := p.client.GetAnalysis(p.ctx, "analysis_that_does_not_exist")
		_, malformed := p.client.Do(p.ctx, "POST", "/analyses", struct{}{}, nil)
		if missing == nil && malformed == nil {
			return unobserved("both bad requests were accepted, so there was no error")
		}
		for _, err := range []error{missing, malformed} {
			if failure := new(fileverity.Error); errors.As(err, &failure) && failure.Outcome != fileverity.OutcomeNotRun {
				return fmt.Errorf("a refusal does not prove that nothing ran: %w", err)
			}
		}
		return nil
	}},
	{"no gateway sends a POST on a second time", "attempt.go classify", func(p *probe) error {
		for range 5 {
			detection, err := p.detect(0, fileverity.WithRetrySchedule())
			if errors.Is(err, fileverity.ErrIdempotencyInProgress) || err == nil && detection.Response.Replayed {
				return errors.New("the service had seen a key that was sent only once")
			}
			if err != nil {
				return unobserved("no text could be checked: " + err.Error())
			}
		}
		return nil
	}},
	{"fvimg-2 is the model for images", "examples/analyse/main.go main", withAnalysis(func(p *probe, id string) error {
		if _, err := p.client.WaitForAnalysis(p.ctx, id); errors.Is(err, fileverity.ErrAnalysisFailed) {
			return err
		}
		return nil
	})},
}

// unobservable is the rest of the contract, listed so that a run shows what it did not settle.
var unobservable = map[string]string{
	"only the service sends a JSON error with a code":          "a client cannot make a gateway fail",
	"a key is kept for 24 hours":                               "it would take a day",
	"a key is scoped by workspace and mode":                    "it would take a second workspace, and a live key",
	"service_unavailable is 503 and internal_error is 500":     "a client cannot bring them about",
	"a rate limit is 429 with retry-after":                     "it would take a flood of requests",
	"errors are not billed, and a hang-up does not free a key": "a client cannot see the bill",
}
