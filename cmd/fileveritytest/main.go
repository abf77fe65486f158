// Fileveritytest serves the test server to other processes, so that any program can be tried with no account.
//
//	go run ./cmd/fileveritytest [-listen 127.0.0.1:8417] [-faults 0.25] [-rate-limit 50] [-analysis-time 2s]
//
// It prints the two variables to export, and its ledger when it is stopped. It refuses a live key.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/fileverity/fileverity-go/fileveritytest"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "fileveritytest:", err)
		os.Exit(2)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("fileveritytest", flag.ContinueOnError)
	address := flags.String("listen", "127.0.0.1:0", "the `address` to serve on; port 0 takes a free one")
	faults := flags.Float64("faults", 0, "the `share` of requests, from 0 to 1, that are dropped, cut short or refused")
	seed := flags.Uint64("seed", 1, "the `seed` of the faults")
	rateLimit := flags.Int("rate-limit", 0, "`requests` a second on each endpoint; 0 for no limit")
	analysisTime := flags.Duration("analysis-time", 0, "how long an analysis takes; with 0 it takes two polls")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if isShare := *faults >= 0 && *faults <= 1; !isShare || *rateLimit < 0 || *analysisTime < 0 || flags.NArg() > 0 {
		return errors.New("-faults must be from 0 to 1, no value may be negative, and there are no arguments")
	}

	srv := fileveritytest.NewServer(fileveritytest.WithInMemory())
	defer srv.Close()
	srv.InjectRandom(*seed, *faults)
	srv.SetRateLimit(*rateLimit)
	srv.SetAnalysisDuration(*analysisTime)
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	reachable := *listener.Addr().(*net.TCPAddr)
	if reachable.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	fmt.Fprintf(out, "export FILEVERITY_BASE_URL=http://%s/v1\nexport FILEVERITY_API_KEY=%s\n", &reachable, fileveritytest.APIKey)

	server := &http.Server{Handler: refusingLiveKeys(srv.Handler()), ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return printLedger(out, srv)
}

// refusingLiveKeys is for a live service that still has this server's URL in its environment.
// It would take the samples for real results, and its journal would keep them for good.
func refusingLiveKeys(next http.Handler) http.Handler {
	const refusal = `{"error":{"code":"live_key_refused","message":"this is the test server, whose results are samples: ` +
		`unset FILEVERITY_BASE_URL to reach the service, or use a test key"}}`
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "fv_live_") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, refusal) // the client may be gone
	})
}

func printLedger(out io.Writer, srv *fileveritytest.Server) error {
	charges, table := srv.Charges(), tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nroute\tid\tworkspace\tidempotency key")
	for _, charge := range charges {
		fmt.Fprintf(table, "%s\t%s\t%q\t%q\n", charge.Route, charge.ID, charge.Workspace, charge.IdempotencyKey)
	}
	fmt.Fprintf(table, "Ledger: %d charges, %d requests\n", len(charges), len(srv.Requests()))
	return table.Flush()
}
