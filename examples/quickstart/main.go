// Quickstart uploads a file, analyses it and checks a text.
//
//	go run ./examples/quickstart [file]
//
// With FILEVERITY_API_KEY it calls the service, which bills a live key for two checks.
// Without, it runs against the test server and loses a response on purpose.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"os"
	"os/signal"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, args []string) error {
	source, err := sourceFrom(args)
	if err != nil {
		return err
	}
	opts := []fileverity.Option{fileverity.WithAttemptHook(narrateRetries(out))}
	var srv *fileveritytest.Server
	if os.Getenv("FILEVERITY_API_KEY") == "" {
		fmt.Fprintln(out, "FILEVERITY_API_KEY is not set, so this uses the local test server. It detects nothing: results are samples.")
		fmt.Fprint(out, "It will create the analysis and then lose the response, as a network can.\n\n")
		srv = fileveritytest.NewServer()
		defer srv.Close()
		srv.Inject(fileveritytest.DropAfter().On("/analyses"))
		opts = append(opts, fileverity.WithAPIKey(fileveritytest.APIKey), fileverity.WithBaseURL(srv.URL))
	}
	client, err := fileverity.NewClient(opts...)
	if err != nil {
		return err
	}
	if srv == nil && client.TestMode() {
		fmt.Fprint(out, "This is a test key: results are samples, and nothing is billed.\n\n")
	}

	file, err := client.UploadFile(ctx, fileverity.UploadFileParams{Source: source})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Uploaded:", file.ID)

	analysis, err := client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: file.ID})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Created:  %s (attempts: %d, replayed: %t)\n", analysis.ID, analysis.Response.Attempts, analysis.Response.Replayed)
	if srv != nil {
		printLedger(out, srv.Charges())
	}
	if analysis, err = client.WaitForAnalysis(ctx, analysis.ID); err != nil {
		return err
	}
	fmt.Fprintf(out, "Finished: %s\n", analysis.Response.Body)

	detection, err := client.DetectText(ctx, fileverity.DetectTextParams{Text: "The parcel arrived on Tuesday with one corner crushed."})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nA text, as a check of its own: verdict %q, AI fraction %.2f\n", detection.Verdict, detection.AIFraction)
	return nil
}

func sourceFrom(args []string) (fileverity.Source, error) {
	switch len(args) {
	case 0:
		var sample bytes.Buffer
		err := png.Encode(&sample, image.NewGray(image.Rect(0, 0, 256, 256)))
		return fileverity.FromBytes("sample.png", sample.Bytes()), err
	case 1:
		return fileverity.FromPath(args[0]), nil
	default:
		return fileverity.Source{}, errors.New("usage: quickstart [file]")
	}
}

func narrateRetries(out io.Writer) func(context.Context, fileverity.Attempt) {
	return func(_ context.Context, a fileverity.Attempt) {
		what := fmt.Sprintf("status %d", a.StatusCode)
		if a.Err != nil {
			what = "the response was lost"
		}
		switch {
		case a.WillRetry:
			fmt.Fprintf(out, "  %s %s, attempt %d: %s; retrying in %s with the same key\n", a.Method, a.Route, a.Number, what, a.NextWait)
		case a.Replayed:
			fmt.Fprintf(out, "  %s %s, attempt %d: the first answer was replayed, and nothing ran again\n", a.Method, a.Route, a.Number)
		}
	}
}

func printLedger(out io.Writer, charges []fileveritytest.Run) {
	fmt.Fprintf(out, "Ledger:   %d charge\n", len(charges))
	for _, charge := range charges {
		fmt.Fprintf(out, "  %s under key %s\n", charge.ID, charge.IdempotencyKey)
	}
}
