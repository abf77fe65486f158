// Server takes the photo of an insurance claim from a form, has it checked once, and serves the result.
//
//	FILEVERITY_API_KEY=… go run ./examples/server
//	curl -F photo=@photo.jpg localhost:8080/claims/42/photo
//	curl localhost:8080/claims/42/photo
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/fileverity/fileverity-go"
)

func main() {
	address := flag.String("listen", "localhost:8080", "the address to serve on; there is no authentication")
	dir := flag.String("data", "claims-data", "the folder that stands in for a database")
	flag.Parse()
	client, err := fileverity.NewClient()
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *address, Handler: newHandler(client, store{*dir}), ReadHeaderTimeout: 10 * time.Second}
	log.Println("listening on", *address)
	log.Fatal(server.ListenAndServe())
}
