// Consumer is the outside program of the install check.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func main() {
	srv := fileveritytest.NewServer()
	srv.Inject(fileveritytest.DropAfter())
	ctx, client := context.Background(), srv.Client()

	analysis, err := client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: "file_1"})
	if err == nil {
		analysis, err = client.WaitForAnalysis(ctx, analysis.ID)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, %d charge\n", analysis.Status, len(srv.Charges()))
}
