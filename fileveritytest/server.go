// Package fileveritytest runs a stand-in for the Fileverity service on loopback, for tests.
//
// The server keeps the service's documented idempotency rules and a ledger of charges, and can be told to fail
// in the ways that networks do. It detects nothing: its results are fixed samples. Where the service's behaviour
// is not documented, it follows the assumptions in docs/service-contract.md.
//
// It accepts any API key that starts with fv_test_ or fv_live_. The rest of the key, up to a dot, names the workspace,
// so fv_live_acme and fv_live_acme.2 are two keys of one workspace, and fv_test_acme is its test key.
package fileveritytest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/internal/transport"
)

// APIKey is the key that [Server.Client] uses. It is no secret, so a client may send it over plain http to any host.
const APIKey = "fv_test_fileveritytest"

// Server is a running test server. Its methods are safe for concurrent use.
type Server struct {
	// URL is the base URL, for fileverity.WithBaseURL or FILEVERITY_BASE_URL.
	URL string

	http      *httptest.Server
	pipes     *pipeListener // nil unless it is in memory
	closing   chan struct{}
	closeOnce sync.Once

	mu          sync.Mutex
	clockOffset time.Duration
	keys        map[scopedKey]*keyRecord
	requests    []*Request
	runs        []Run
	faults      faultPlan
	service     service
}

// Option configures [NewServer].
type Option struct{ apply func(*setup) }

type setup struct{ http2, inMemory bool }

// WithHTTP2 serves HTTP/2 over TLS in place of plain HTTP/1.1. Only [Server.Client] trusts its certificate.
func WithHTTP2() Option { return Option{func(s *setup) { s.http2 = true }} }

// WithInMemory opens no socket, so the server runs inside a testing/synctest bubble and shares its clock.
// Only [Server.Client] and [Server.Handler] reach it.
func WithInMemory() Option { return Option{func(s *setup) { s.inMemory = true }} }

// NewServer starts a server. Close it when the test ends.
func NewServer(opts ...Option) *Server {
	var chosen setup
	for _, opt := range opts {
		opt.apply(&chosen)
	}
	s := &Server{closing: make(chan struct{}), keys: map[scopedKey]*keyRecord{}, service: newService()}
	if chosen.inMemory {
		s.pipes = newPipeListener()
		s.http = &httptest.Server{Listener: s.pipes, Config: &http.Server{Handler: s.routes()}}
	} else {
		s.http = httptest.NewUnstartedServer(s.routes())
	}
	s.http.Config.ErrorLog = log.New(io.Discard, "", 0) // clients that hang up are the point here
	if s.http.EnableHTTP2 = chosen.http2; chosen.http2 {
		s.http.StartTLS()
	} else {
		s.http.Start()
	}
	s.URL = s.http.URL + basePath
	return s
}

// Handler serves the API below /v1, with this server's keys, faults and ledger, for an http.Server of your own.
// A fault that drops the connection panics with http.ErrAbortHandler, which net/http expects.
func (s *Server) Handler() http.Handler { return s.http.Config.Handler }

// Close stops the server and ends the requests that it is holding.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.http.CloseClientConnections()
		s.http.Close()
	})
}

// Client returns a client for this server that ignores the environment. It retries after 1, 4 and 9 ms, polls every
// few milliseconds and gives up a stalled attempt after 2 s; a retry-after header is still waited out in full.
// opts override all of that. It panics if one of them is invalid.
func (s *Server) Client(opts ...fileverity.Option) *fileverity.Client {
	const ms = time.Millisecond
	defaults := []fileverity.Option{
		fileverity.WithAPIKey(APIKey),
		fileverity.WithBaseURL(s.URL),
		fileverity.WithRetrySchedule(1*ms, 4*ms, 9*ms),
		fileverity.WithPollInterval(1*ms, 10*ms),
		fileverity.WithAttemptTimeout(2 * time.Second),
	}
	// A transport that is given is used even where a mock has replaced http.DefaultTransport.
	direct := transport.New()
	if s.http.EnableHTTP2 {
		direct.TLSClientConfig, direct.ForceAttemptHTTP2 = s.http.Client().Transport.(*http.Transport).TLSClientConfig.Clone(), true
	}
	if s.pipes != nil {
		direct.DialContext = s.pipes.dial
	}
	defaults = append(defaults, fileverity.WithHTTPClient(&http.Client{Transport: direct}))
	client, err := fileverity.NewClient(slices.Concat(defaults, opts)...)
	if err != nil {
		panic(err)
	}
	return client
}

// Advance moves the server's clock forward, which ages its idempotency keys. A client's clock does not move:
// for one clock that all share, use [WithInMemory] under testing/synctest.
func (s *Server) Advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clockOffset += d
}

func (s *Server) now() time.Time { return time.Now().Add(s.clockOffset) }
