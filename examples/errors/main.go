// Errors checks a text, and shows what to do about each kind of failure.
//
//	FILEVERITY_API_KEY=… go run ./examples/errors [-key KEY] TEXT
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/fileverity/fileverity-go"
)

func main() {
	log.SetFlags(0)
	key := flag.String("key", "", "the key that an earlier, failed run printed")
	flag.Parse()
	client, err := fileverity.NewClient()
	if err != nil {
		log.Fatal(err)
	}
	if flag.NArg() != 1 {
		log.Fatal("usage: errors [-key KEY] TEXT")
	}

	var opts []fileverity.CallOption
	flag.Visit(func(*flag.Flag) {
		// A key that the client made carries its own first use, so it needs no WithKeyFirstUsed.
		opts = append(opts, fileverity.WithIdempotencyKey(*key))
	})
	detection, err := client.DetectText(context.Background(), fileverity.DetectTextParams{Text: flag.Arg(0)}, opts...)
	if err != nil {
		log.Fatalf("%v\n\n%s", err, nextStep(err))
	}
	fmt.Printf("verdict %q, AI fraction %.2f, replayed: %t\n", detection.Verdict, detection.AIFraction, detection.Response.Replayed)
}

func nextStep(err error) string {
	failure, isFromClient := errors.AsType[*fileverity.Error](err)
	switch {
	case !isFromClient:
		return "This is not an error of the client."
	case errors.Is(err, fileverity.ErrIdempotencyMismatch):
		return "That key belongs to another text. Send that text, or leave out -key to pay for a new check."
	case errors.Is(err, fileverity.ErrKeyExpired):
		return "That key is too old to prevent a second charge. Find out whether the check ran."
	case failure.Retryable():
		return fmt.Sprintf("Wait at least %s, then run this again with -key %s. It is billed once at most.", failure.RetryAfter, failure.IdempotencyKey)
	case failure.Outcome == fileverity.OutcomeRan:
		return fmt.Sprintf("The check ran. Its answer was %q.", failure.Body)
	case failure.Outcome == fileverity.OutcomeNotRun:
		return "This run was not billed. Fix the cause first."
	default:
		return fmt.Sprintf("The check may have run. Fix the cause, then run this again with -key %s.", failure.IdempotencyKey)
	}
}
