package fileveritytest_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

var (
	ctx       = context.Background()
	text      = fileverity.DetectTextParams{Text: "Hello."}
	noRetries = fileverity.WithRetrySchedule()
)

func Example() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.DropAfter().On("/analyses"))

	_, err := srv.Client().CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
	fmt.Println(err, "requests:", len(srv.Requests()), "charges:", len(srv.Charges()))
	// Output: <nil> requests: 2 charges: 1
}

func ExampleServer_Inject() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.Status(503).RetryAfter("0"), fileveritytest.CutBody())
	detection, err := srv.Client().DetectText(ctx, text)
	fmt.Println(detection.Response.Attempts, err)
	// Output: 3 <nil>
}

func ExampleServer_InjectRandom() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.InjectRandom(7, 0.3)
	for range 10 {
		_, _ = srv.Client().DetectText(ctx, text)
	}
	fmt.Println(len(srv.Requests()) > 10, len(srv.Charges()))
	// Output: true 10
}

func ExampleServer_SetRateLimit() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetRateLimit(1)
	for range 2 {
		_, err := srv.Client().DetectText(ctx, text, noRetries)
		fmt.Println(errors.Is(err, fileverity.Code("too_many_requests")))
	}
	// Output:
	// false
	// true
}

func ExampleServer_Advance() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	for range 2 {
		_, _ = srv.Client().DetectText(ctx, text, fileverity.WithIdempotencyKey("a key whose age is not passed"))
		srv.Advance(24 * time.Hour)
	}
	fmt.Println(len(srv.Charges()))
	// Output: 2
}

func submit(srv *fileveritytest.Server) (analysisID string) {
	upload := fileverity.UploadFileParams{Source: fileverity.FromBytes("a.pdf", []byte("%PDF-"))}
	analysis, err := srv.Client().SubmitFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: "fvimg-2"})
	if err != nil {
		panic(err)
	}
	return analysis.ID
}

func ExampleServer_Requests() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	submit(srv)
	requests := srv.Requests()
	fmt.Println(requests[0].Upload.ContentType, string(requests[1].Body))
	// Output: application/pdf {"model":"fvimg-2","file":"file_000001"}
}

func ExampleServer_SetTextResult() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetTextResult(`{"verdict":"mine","ai_fraction":0.97}`)
	detection, _ := srv.Client().DetectText(ctx, text)
	fmt.Println(detection.Verdict, detection.AIFraction)
	// Output: mine 0.97
}

func ExampleServer_SetAnalysisResult() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetAnalysisResult(`{"score":0.97}`)
	analysis, _ := srv.Client().WaitForAnalysis(ctx, submit(srv))
	fmt.Println(string(analysis.Response.Body))
	// Output: {"file":"file_000001","id":"analysis_000002","model":"fvimg-2","score":0.97,"status":"completed"}
}

func ExampleServer_SetStatuses() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetStatuses("queued", "processing", "failed")
	_, err := srv.Client().WaitForAnalysis(ctx, submit(srv))
	fmt.Println(errors.Is(err, fileverity.ErrAnalysisFailed))
	// Output: true
}

func ExampleFault_On() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.Inject(fileveritytest.Status(500).On("/analyses"))
	submit(srv)
	for _, r := range srv.Requests() {
		fmt.Println(r.Route, r.StatusCode)
	}
	// Output:
	// /files 201
	// /analyses 500
	// /analyses 201
}
