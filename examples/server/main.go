// Server takes the photo of an insurance claim from a form, has it checked once, and serves the findings.
// It keeps its journal in SQLite, or with DATABASE_URL in PostgreSQL, which any number of replicas can share.
//
//	FILEVERITY_API_KEY=… OPERATOR_TOKEN=… go run -C examples/server .
//	curl -F photo=@photo.jpg localhost:8080/claims/42/photo
//	curl localhost:8080/claims/42/photo
//
// Those two routes are open to all: put your own sign-in before them. The others are the operator's,
// and need -H "Authorization: Bearer $OPERATOR_TOKEN":
//
//	curl localhost:8080/doubts                             # claims that may have been billed, and have no answer
//	curl -X PUT -d '{"id":"…"}' localhost:8080/doubts/42   # resolve: give the analysis that the vendor found
//	curl -X DELETE localhost:8080/doubts/42                # release: accept one more charge at most
//	curl -X DELETE localhost:8080/claims/42                # erase the claim, and refuse its id for good
//
// With no OPERATOR_TOKEN, a caller on this machine may list and release doubts, and nobody may resolve or erase.
//
// A new service deletes legacy.go, legacy_test.go, testdata and the marked line in this file.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go"
)

var defaultDataFolder = "claims-data"

func main() {
	address := flag.String("listen", "localhost:8080", "the address to serve on")
	dir := flag.String("data", defaultDataFolder, "the folder of the SQLite file")
	flag.Parse()

	ctx := context.Background()
	db, err := openStore(ctx, *dir, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	client, err := fileverity.NewClient(fileverity.WithJournal(db.journal), fileverity.WithLogger(slog.Default()))
	if err != nil {
		log.Fatal(err)
	}
	handler, err := start(ctx, client, db, strings.TrimSpace(os.Getenv("OPERATOR_TOKEN")))
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Println("listening on", *address)
	log.Fatal(server.ListenAndServe())
}

// start returns the service's handler. Findings are collected in the background until ctx ends.
func start(ctx context.Context, client *fileverity.Client, db store, operatorToken string) (http.Handler, error) {
	c := claims{client: client, store: db, background: ctx}
	handler := c.routes()
	handler = withEarlierClaims(ctx, c, handler) // delete this line with legacy.go
	handler = guardOperatorRoutes(operatorToken, handler)
	return handler, c.resumeCollecting(ctx)
}
