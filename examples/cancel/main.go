// Cancel submits a file, and cancels its analysis if that has not finished in time.
//
//	FILEVERITY_API_KEY=… go run ./examples/cancel [-wait 30s] FILE
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/fileverity/fileverity-go"
)

func main() {
	log.SetFlags(0)
	wait := flag.Duration("wait", 30*time.Second, "how long the analysis may take")
	flag.Parse()
	client, err := fileverity.NewClient()
	if err != nil {
		log.Fatal(err)
	}
	if flag.NArg() != 1 {
		log.Fatal("usage: cancel [-wait 30s] FILE")
	}
	if err := checkWithin(context.Background(), os.Stdout, client, flag.Arg(0), *wait); err != nil {
		log.Fatal(err)
	}
}

func checkWithin(ctx context.Context, out io.Writer, client *fileverity.Client, path string, wait time.Duration) error {
	submitted, err := client.SubmitFile(ctx, fileverity.SubmitFileParams{
		Upload: fileverity.UploadFileParams{Source: fileverity.FromPath(path)},
		Model:  "fvimg-2",
	})
	if err != nil {
		return err
	}

	waitCtx, stop := context.WithTimeout(ctx, wait)
	defer stop()
	analysis, err := client.WaitForAnalysis(waitCtx, submitted.ID)
	if failure, ok := errors.AsType[*fileverity.Error](err); ok && failure.Retryable() {
		// The wait gave up, which leaves the analysis running. Cancelling needs a context that is still alive.
		analysis, err = client.CancelAnalysis(ctx, submitted.ID)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s is %s: %s\n", analysis.ID, analysis.Status, analysis.Response.Body)
	return nil
}
