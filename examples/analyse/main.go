// Analyse is the README's first program: it takes a file to a finished analysis.
//
//	FILEVERITY_API_KEY=… go run ./examples/analyse photo.jpg
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fileverity/fileverity-go"
)

func main() {
	ctx, path := context.Background(), "photo.jpg"
	if len(os.Args) > 1 {
		path = os.Args[1]
	}
	client, err := fileverity.NewClient() // reads FILEVERITY_API_KEY; make one and share it
	if err != nil {
		log.Fatal(err)
	}
	file, err := client.UploadFile(ctx, fileverity.UploadFileParams{Source: fileverity.FromPath(path)})
	if err != nil {
		log.Fatal(err)
	}
	// If the answer is lost, the retry carries the same key: one analysis, one charge.
	analysis, err := client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "fvimg-2", File: file.ID})
	if err != nil {
		log.Fatal(err)
	}
	if analysis, err = client.WaitForAnalysis(ctx, analysis.ID); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", analysis.Response.Body)
}
