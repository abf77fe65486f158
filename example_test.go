package fileverity_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jarcoal/httpmock"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func ExampleClient_CreateAnalysis() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.DropAfter()) // the work is done, and the response is lost

	analysis, err := srv.Client().CreateAnalysis(context.Background(), fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("attempts:", analysis.Response.Attempts, "replayed:", analysis.Response.Replayed, "charges:", len(srv.Charges()))
	// Output: attempts: 2 replayed: true charges: 1
}

func ExampleClient_DetectText() {
	srv := fileveritytest.NewServer()
	defer srv.Close()

	detection, err := srv.Client().DetectText(context.Background(), fileverity.DetectTextParams{Text: "Le colis est arrivé."})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(detection.Verdict, detection.AIFraction, detection.Segments)
	// Output: sample 0.5 [{0 20 0.5}]
}

func ExampleClient_UploadFile() {
	srv := fileveritytest.NewServer()
	defer srv.Close()

	file, err := srv.Client().UploadFile(context.Background(), fileverity.UploadFileParams{
		Source:   fileverity.FromReader("invoice.pdf", strings.NewReader("%PDF-1.7")),
		Progress: func(sent, total int64) { fmt.Println(sent, "of", total) },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.ID)
	// Output:
	// 0 of 8
	// 8 of 8
	// file_000001
}

func ExampleClient_SubmitFile() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.DropAfter().On("/analyses"))
	ctx, client := context.Background(), srv.Client(fileverity.WithRetrySchedule())
	params := fileverity.SubmitFileParams{
		Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes("bumper.jpg", []byte("\xff\xd8\xff"))},
		Model:  "fvimg-2",
	}

	analysis, err := client.SubmitFile(ctx, params)
	failure, ok := errors.AsType[*fileverity.Error](err)
	if ok && failure.Retryable() {
		time.Sleep(failure.RetryAfter)
		analysis, err = client.SubmitFile(ctx, params, fileverity.WithIdempotencyKey(failure.IdempotencyKey))
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(failure.FileID, analysis.ID, "charges:", len(srv.Charges()))
	// Output: file_000001 analysis_000002 charges: 1
}

// startAnalysis gives the examples below an analysis to work on.
func startAnalysis(srv *fileveritytest.Server) (id string) {
	analysis, err := srv.Client().CreateAnalysis(context.Background(), fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
	if err != nil {
		log.Fatal(err)
	}
	return analysis.ID
}

func ExampleClient_CancelAnalysis() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	ctx, client, id := context.Background(), srv.Client(), startAnalysis(srv)

	if _, err := client.CancelAnalysis(ctx, id); err != nil {
		log.Fatal(err)
	}
	analysis, err := client.WaitForAnalysis(ctx, id)
	fmt.Println(analysis.Status, errors.Is(err, fileverity.ErrAnalysisCanceled))
	// Output: canceled true
}

func ExampleClient_WaitForAnalysis() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	ctx, client, id := context.Background(), srv.Client(), startAnalysis(srv)

	analysis, err := client.WaitForAnalysis(ctx, id)
	if err != nil {
		log.Fatal(err)
	}
	// Finished does not mean authentic. The findings are in the body, under the service's own field names.
	var findings struct {
		Sample *bool `json:"sample"` // the test server's one field; a pointer tells "absent" from false
	}
	if err := analysis.Response.Decode(&findings); err != nil || findings.Sample == nil {
		log.Fatalf("unexpected findings: %s", analysis.Response.Body)
	}
	fmt.Println(analysis.Status, *findings.Sample)
	// Output: completed true
}

func ExampleResponse_Decode() {
	stored := []byte(`{"id":"analysis_1","status":"completed","tampered":true}`) // as release 0.1.0 marshalled it

	var analysis fileverity.Analysis
	err := fileverity.Response{Body: stored}.Decode(&analysis)
	fmt.Println(analysis.ID, string(analysis.Response.Body), err)
	// Output: analysis_1 {"id":"analysis_1","status":"completed","tampered":true} <nil>
}

func ExampleClient_Do() {
	srv := fileveritytest.NewServer()
	defer srv.Close()

	var out struct{ Verdict string }
	resp, err := srv.Client().Do(context.Background(), "POST", "/text/detections", map[string]string{"text": "Hello."}, &out)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resp.StatusCode, out.Verdict)
	// Output: 200 sample
}

func ExampleClient_With() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	client, customer := srv.Client(), struct{ ID, APIKey string }{"7", "fv_live_acme"}

	theirs, err := client.With(fileverity.WithAPIKey(customer.APIKey), fileverity.WithHeader("X-Customer", customer.ID))
	if err != nil {
		log.Fatal(err)
	}
	_, err = theirs.DetectText(context.Background(), fileverity.DetectTextParams{Text: "Hello."})
	fmt.Println("billed to", srv.Charges()[0].Workspace, err)
	// Output: billed to acme <nil>
}

func ExampleError_Retryable() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.Status(429).RetryAfter("600"))

	_, err := srv.Client().DetectText(context.Background(), fileverity.DetectTextParams{Text: "Hello."})
	if failure, ok := errors.AsType[*fileverity.Error](err); ok {
		fmt.Println(failure.Outcome, failure.Retryable(), failure.RetryAfter)
	}
	// Output: not run true 10m0s
}

func ExampleError() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	var err error
	for _, text := range []string{"One text.", "Another."} {
		_, err = srv.Client().DetectText(context.Background(), fileverity.DetectTextParams{Text: text}, fileverity.WithIdempotencyKey("essay-7"))
	}
	fmt.Println(errors.Is(err, fileverity.ErrIdempotencyMismatch))
	fmt.Println(err)
	// Output:
	// true
	// fileverity: POST /text/detections: 409 idempotency_mismatch: this key was used with another body (request req_2); idempotency key "essay-7" was used for another request: send that one, or use a new key only if this is a new intent
}

func ExampleWithAttemptHook() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	id := startAnalysis(srv)
	srv.Inject(fileveritytest.Status(503))

	client := srv.Client(fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) {
		fmt.Println(a.Route, a.Number, a.StatusCode, a.WillRetry, a.NextWait)
	}))
	_, _ = client.GetAnalysis(context.Background(), id)
	// Output:
	// /analyses/{id} 1 503 true 1ms
	// /analyses/{id} 2 200 false 0s
}

func ExampleWithHTTPClient() {
	transport := httpmock.NewMockTransport()
	transport.RegisterResponder("POST", "https://fileverity.invalid/text/detections",
		httpmock.NewStringResponder(200, `{"verdict":"stub","ai_fraction":0.9}`))
	client, err := fileverity.NewClient(
		fileverity.WithAPIKey("fv_test_example"),
		fileverity.WithBaseURL("https://fileverity.invalid"),
		fileverity.WithHTTPClient(&http.Client{Transport: transport}),
	)
	if err != nil {
		log.Fatal(err)
	}
	detection, err := client.DetectText(context.Background(), fileverity.DetectTextParams{Text: "Hello."})
	fmt.Println(detection.Verdict, err)
	// Output: stub <nil>
}

func checkPhoto(ctx context.Context, journal fileverity.Journal, params fileverity.SubmitFileParams, claimID string) (*fileverity.Analysis, error) {
	client, err := fileverity.NewClient(fileverity.WithJournal(journal))
	if err != nil {
		return nil, err
	}
	return client.AnalyzeFile(ctx, params, fileverity.WithIntent("claim-photo", claimID))
}

func ExampleWithJournal() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	for name, value := range map[string]string{"FILEVERITY_API_KEY": fileveritytest.APIKey, "FILEVERITY_BASE_URL": srv.URL} {
		_ = os.Setenv(name, value)
		defer os.Unsetenv(name)
	}
	journal := fileveritytest.NewJournal() // in a service, sqljournal.SQLite or sqljournal.Postgres
	params := fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes("bumper.jpg", []byte("\xff\xd8\xff"))}, Model: "fvimg-2"}

	for range 2 {
		analysis, err := checkPhoto(context.Background(), journal, params, "42")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(analysis.ID, analysis.Status, "charges:", len(srv.Charges()))
		srv.Advance(90 * 24 * time.Hour) // the service forgets the key
	}
	// Output:
	// analysis_000002 completed charges: 1
	// analysis_000002 completed charges: 1
}

// A page that shows a claim needs neither the photo nor a request. Later the customer asks to be forgotten.
func ExampleClient_LookupIntent() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	ctx, client := context.Background(), srv.Client(fileverity.WithJournal(fileveritytest.NewJournal()))
	params := fileverity.SubmitFileParams{Upload: fileverity.UploadFileParams{Source: fileverity.FromBytes("bumper.jpg", []byte("\xff\xd8\xff"))}, Model: "fvimg-2"}
	if _, err := client.AnalyzeFile(ctx, params, fileverity.WithIntent("claim-photo", "42")); err != nil {
		log.Fatal(err)
	}

	found, err := client.LookupIntent(ctx, "claim-photo", "42")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", found.State, found.Answer.Body)

	if err := client.EraseIntent(ctx, "claim-photo", "42"); err != nil {
		log.Fatal(err)
	}
	_, err = client.AnalyzeFile(ctx, params, fileverity.WithIntent("claim-photo", "42"))
	fmt.Println("erased:", errors.Is(err, fileverity.ErrIntentErased), "charges:", len(srv.Charges()))
	// Output:
	// answered: {"file":"file_000001","id":"analysis_000002","model":"fvimg-2","sample":true,"status":"completed"}
	// erased: true charges: 1
}

// A key from a row that was stored before the journal is handed over, turns out to be too old, and is released.
func ExampleClient_IntentsInDoubt() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	ctx, client := context.Background(), srv.Client(fileverity.WithJournal(fileveritytest.NewJournal()))
	params := fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"}
	claimID, row := "42", intent{Key: "claim-42", FirstUsed: time.Now().AddDate(0, 0, -7)}
	check := func() {
		analysis, err := client.CreateAnalysis(ctx, params, fileverity.WithIntent("claim-photo", claimID),
			fileverity.WithIdempotencyKey(row.Key), fileverity.WithKeyFirstUsed(row.FirstUsed))
		fmt.Println("analysed:", analysis != nil, "failed:", err != nil)
	}

	check()
	for doubt, err := range client.IntentsInDoubt(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if time.Now().After(doubt.Expires) {
			fmt.Println("ask the vendor about", doubt.IdempotencyKey, "on", doubt.Route)
		}
	}
	if err := client.ReleaseIntent(ctx, "claim-photo", claimID); err != nil {
		log.Fatal(err)
	}
	check()
	// Output:
	// analysed: false failed: true
	// ask the vendor about claim-42 on /analyses
	// analysed: true failed: false
}

// intent stands for a row of your database. It is saved before the first call.
type intent struct {
	Key       string
	FirstUsed time.Time
}

func send(ctx context.Context, client *fileverity.Client, saved intent) (*fileverity.Analysis, error) {
	return client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"},
		fileverity.WithIdempotencyKey(saved.Key), fileverity.WithKeyFirstUsed(saved.FirstUsed))
}

// chargesFor sends what next returns three times, each with a new client, as a job that is redelivered would.
func chargesFor(next func() intent) int {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	for range 3 {
		if _, err := send(context.Background(), srv.Client(), next()); err != nil {
			fmt.Println(err)
		}
	}
	return len(srv.Charges())
}

func ExampleNewIdempotencyKey() {
	// A UUID, made once and stored.
	saved := intent{Key: fileverity.NewIdempotencyKey(), FirstUsed: time.Now()}
	fmt.Println("charges:", chargesFor(func() intent { return saved }))
	// Output: charges: 1
}

func ExampleDeriveIdempotencyKey() {
	// A hash of the parameters and of a period that belongs to the intent.
	period := "2027-01" // stored with the intent, never read from the clock
	saved := intent{Key: fileverity.DeriveIdempotencyKey("monthly-audit", "fvimg-2", "file_1", period), FirstUsed: time.Now()}
	fmt.Println("charges:", chargesFor(func() intent { return saved }))
	// Output: charges: 1
}

func ExampleWithIdempotencyKey() {
	// The id of your own record.
	claimID := "hồ-sơ-42"
	saved := intent{Key: fileverity.DeriveIdempotencyKey("claim-photo", claimID), FirstUsed: time.Now()}
	fmt.Println("charges:", chargesFor(func() intent { return saved }))
	// Output: charges: 1
}

func ExampleWithKeyFirstUsed() {
	srv := fileveritytest.NewServer()
	defer srv.Close()

	_, err := send(context.Background(), srv.Client(), intent{Key: "claim-42", FirstUsed: time.Now().AddDate(0, 0, -7)})
	fmt.Println(errors.Is(err, fileverity.ErrKeyExpired), "requests:", len(srv.Requests()))
	// Output: true requests: 0
}

func Example_threeMistakes() {
	clock := time.Now()
	newKeyForEachTry := func() intent { return intent{fileverity.NewIdempotencyKey(), clock} }
	timestampAsKey := func() intent { clock = clock.Add(time.Second); return intent{clock.Format(time.RFC3339), clock} }
	oldKeyForNewIntents := func() intent { return intent{"daily-check", clock} }

	fmt.Println("one intent:", chargesFor(newKeyForEachTry), "charges")
	fmt.Println("one intent:", chargesFor(timestampAsKey), "charges")
	fmt.Println("three intents:", chargesFor(oldKeyForNewIntents), "check")
	// Output:
	// one intent: 3 charges
	// one intent: 3 charges
	// three intents: 1 check
}
