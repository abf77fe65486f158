package fileverity_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func ExampleAnalysis_MarshalJSON() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	analysis, _ := srv.Client().WaitForAnalysis(context.Background(), startAnalysis(srv))
	_ = json.NewEncoder(os.Stdout).Encode(analysis) // "sample" is no field of Analysis
	// Output: {"file":"file_1","id":"analysis_000001","model":"fvimg-2","sample":true,"status":"completed"}
}

func ExampleAnalysis_UnmarshalJSON() {
	var analysis fileverity.Analysis
	err := json.Unmarshal([]byte(`{"id":"analysis_1","more":7}`), &analysis)
	fmt.Println(analysis.ID, string(analysis.Response.Body), err)
	// Output: analysis_1 {"id":"analysis_1","more":7} <nil>
}

func ExampleFile_MarshalJSON() {
	_ = json.NewEncoder(os.Stdout).Encode(fileverity.File{ID: "file_1"})
	// Output: {"id":"file_1"}
}

func ExampleFile_UnmarshalJSON() {
	fmt.Println(json.Unmarshal([]byte(`{}`), new(fileverity.File)))
	// Output: fileverity: the JSON is not the expected result: it has no text in "id"
}

func ExampleTextDetection_MarshalJSON() {
	_ = json.NewEncoder(os.Stdout).Encode(fileverity.TextDetection{Verdict: "stub", AIFraction: 0.9})
	// Output: {"verdict":"stub","ai_fraction":0.9,"segments":null}
}

func ExampleTextDetection_UnmarshalJSON() {
	fmt.Println(json.Unmarshal([]byte(`{"verdict":"stub"}`), new(fileverity.TextDetection)))
	// Output: fileverity: the JSON is not the expected result: it has no number in "ai_fraction"
}

func ExampleError_Error() {
	fmt.Println(&fileverity.Error{StatusCode: 503, Code: fileverity.ErrServiceUnavailable, IdempotencyKey: "claim-42"})
	// Output: fileverity: 503 service_unavailable; it may have run: call again with idempotency key "claim-42", within 24 hours of its first use
}

func ExampleError_Is() {
	err := fmt.Errorf("claim 42: %w", &fileverity.Error{Code: "a_code_not_listed_here"})
	fmt.Println(errors.Is(err, fileverity.Code("a_code_not_listed_here")))
	// Output: true
}

func ExampleError_Unwrap() {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	_, err := srv.Client().UploadFile(context.Background(), fileverity.UploadFileParams{Source: fileverity.FromPath("missing.jpg")})
	fmt.Println(errors.Is(err, fileverity.ErrInvalidArgument), errors.Is(err, os.ErrNotExist))
	// Output: true true
}

func ExampleCode_Error() {
	fmt.Println(fileverity.ErrIdempotencyInProgress)
	// Output: idempotency_in_progress
}

func ExampleOutcome_String() {
	fmt.Println(fileverity.OutcomeUnknown, "/", fileverity.OutcomeNotRun, "/", fileverity.OutcomeRan)
	// Output: unknown / not run / ran
}
