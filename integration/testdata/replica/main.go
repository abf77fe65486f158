// Replica is a service on release 0.2.0. The test builds it against that release's code.
//
//	replica SOURCE < commands
//
// A command is a verb, an intent's name, and the content of its request. Each is answered with one line.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/sqljournal"
)

func main() {
	ctx, source := context.Background(), os.Args[1]
	driver, open := "sqlite", sqljournal.SQLite
	if strings.HasPrefix(source, "postgres:") {
		driver, open = "pgx", sqljournal.Postgres
	}
	client := must(fileverity.NewClient(fileverity.WithRetrySchedule(), fileverity.WithJournal(must(open(ctx, must(sql.Open(driver, source)))))))

	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		words := strings.Fields(commands.Text())
		result, err := run(ctx, client, words[0], words[1], words[2])
		if failure := new(fileverity.Error); errors.As(err, &failure) {
			result = "error " + string(failure.Code)
		}
		fmt.Println(result)
	}
}

func run(ctx context.Context, client *fileverity.Client, verb, name, content string) (string, error) {
	opts := []fileverity.CallOption{fileverity.WithIntent(name)}
	switch verb {
	case "doubts":
		var names []string
		for intent, err := range client.IntentsInDoubt(ctx) {
			names = append(names, must(intent, err).Name...)
		}
		return fmt.Sprint(len(names)), nil
	case "release":
		return "released", client.ReleaseIntent(ctx, name)
	case "text":
		detection, err := client.DetectText(ctx, fileverity.DetectTextParams{Text: content}, opts...)
		if err != nil {
			return "", err
		}
		return detection.Verdict, nil
	case "hand-over":
		opts = append(opts, fileverity.WithIdempotencyKey(name), fileverity.WithKeyFirstUsed(time.Now()))
	}
	upload := fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", []byte(content))}
	analysis, err := client.SubmitFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: "fvimg-2"}, opts...)
	if err != nil {
		return "", err
	}
	return analysis.ID + " " + analysis.Status, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
