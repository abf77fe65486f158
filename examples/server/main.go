// Server takes the photo of an insurance claim from a form, has it checked once, and serves the result.
// It keeps its journal in SQLite, or with DATABASE_URL in PostgreSQL, which any number of replicas can share.
//
//	FILEVERITY_API_KEY=… go run -C examples/server .
//	curl -F photo=@photo.jpg localhost:8080/claims/42/photo
//	curl localhost:8080/claims/42/photo
//	curl localhost:8080/doubts                # claims that may have been billed, and have no answer
//	curl -X DELETE localhost:8080/doubts/42   # accept one more charge for claim 42 at most
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/fileverity/fileverity-go"
)

func main() {
	address := flag.String("listen", "localhost:8080", "the address to serve on; there is no authentication")
	dir := flag.String("data", defaultDataFolder(), "the folder of the SQLite file, and of any claims that release 0.1.0 stored")
	flag.Parse()
	db, err := openStore(context.Background(), *dir, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	client, err := fileverity.NewClient(fileverity.WithJournal(db.journal), fileverity.WithLogger(slog.Default()))
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *address, Handler: newHandler(client, db), ReadHeaderTimeout: 10 * time.Second}
	log.Println("listening on", *address)
	log.Fatal(server.ListenAndServe())
}
