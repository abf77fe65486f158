package fileverity_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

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
	saved := intent{Key: fileverity.NewIdempotencyKey(), FirstUsed: time.Now()}
	fmt.Println("charges:", chargesFor(func() intent { return saved }))
	// Output: charges: 1
}

func ExampleDeriveIdempotencyKey() {
	period := "2027-01" // stored with the intent, never read from the clock
	saved := intent{Key: fileverity.DeriveIdempotencyKey("monthly-audit", "fvimg-2", "file_1", period), FirstUsed: time.Now()}
	fmt.Println("charges:", chargesFor(func() intent { return saved }))
	// Output: charges: 1
}

func ExampleWithIdempotencyKey() {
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
