package fileverity_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func checkPhoto(ctx context.Context, journal fileverity.Journal, params fileverity.SubmitFileParams, claimID string) (*fileverity.Analysis, error) {
	client, err := fileverity.NewClient(fileverity.WithJournal(journal))
	if err != nil {
		return nil, err
	}
	return client.SubmitFile(ctx, params, fileverity.WithIntent("claim-photo", claimID))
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
		fmt.Println(analysis.ID, "charges:", len(srv.Charges()))
		srv.Advance(90 * 24 * time.Hour) // the service forgets the key
	}
	// Output:
	// analysis_000002 charges: 1
	// analysis_000002 charges: 1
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
