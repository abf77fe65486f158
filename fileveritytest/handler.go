package fileveritytest

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	basePath      = "/v1"
	textRoute     = "/text/detections"
	filesRoute    = "/files"
	analysesRoute = "/analyses"
	analysisRoute = "/analyses/{id}"
	cancelRoute   = "/analyses/{id}/cancel"
)

// account is a workspace in one mode.
type account struct {
	workspace string
	live      bool
}

// job is a request that has been read, with what an endpoint needs of it.
type job struct {
	account account
	route   string
	key     string
	id      string // from the path
	body    body
	now     time.Time // by the server's clock, when the work is done
}

// An endpoint does a job's work under the server's lock, and returns its answer and the id that it made or used.
type endpoint func(*service, job) (reply, string)

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	handle := func(method, route string, work endpoint) {
		mux.HandleFunc(method+" "+basePath+route, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, route, work) })
	}
	handle(http.MethodPost, textRoute, (*service).detectText)
	handle(http.MethodPost, filesRoute, (*service).storeFile)
	handle(http.MethodPost, analysesRoute, (*service).createAnalysis)
	handle(http.MethodPost, cancelRoute, (*service).cancelAnalysis)
	handle(http.MethodGet, analysisRoute, (*service).getAnalysis)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, "", func(*service, job) (reply, string) {
			return errorReply(http.StatusNotFound, "", "the test server has no such endpoint"), ""
		})
	})
	return mux
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, route string, work endpoint) {
	record, requestID, fault := s.arrive(r, route)
	w.Header().Set("X-Request-Id", requestID)
	if fault.kind == stall {
		s.stall(r)
		panic(http.ErrAbortHandler)
	}

	answer := s.answer(r, record, fault, work)
	if fault.kind == replaceAfter {
		answer = fault.reply
	}
	s.mu.Lock()
	record.StatusCode, record.Replayed = answer.status, answer.replayed
	s.mu.Unlock()

	switch fault.kind {
	case dropBefore, dropAfter:
		panic(http.ErrAbortHandler)
	case cutBody:
		answer.write(w, len(answer.body)/2)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	default:
		answer.write(w, len(answer.body))
	}
}

func (s *Server) arrive(r *http.Request, route string) (record *Request, requestID string, fault Fault) {
	record = &Request{
		Method: r.Method, Route: route, Path: strings.TrimPrefix(r.URL.Path, basePath),
		IdempotencyKey: r.Header.Get("Idempotency-Key"), Header: r.Header.Clone(),
	}
	record.Header.Del("Authorization")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, record)
	return record, "req_" + strconv.Itoa(len(s.requests)), s.faults.next(route, s.now())
}

func (s *Server) answer(r *http.Request, record *Request, fault Fault, work endpoint) reply {
	caller, known := accountOf(r.Header.Get("Authorization"))
	if !known && fault.kind != refuse {
		return errorReply(http.StatusUnauthorized, "", "send Authorization: Bearer with a key that starts with fv_test_ or fv_live_")
	}
	if fault.kind == refuse && r.Header.Get("Expect") != "" {
		return fault.reply // as a gateway does, before it asks for a large body
	}
	content, err := readBody(r)
	s.mu.Lock()
	record.Body, record.Upload = content.raw, content.upload
	s.mu.Unlock()

	switch {
	case fault.kind == refuse || fault.kind == dropBefore:
		return fault.reply
	case err != nil:
		return errorReply(http.StatusBadRequest, "", "the body cannot be read: "+err.Error())
	}
	j := job{account: caller, route: record.Route, id: r.PathValue("id"), body: content}
	if r.Method == http.MethodPost {
		j.key = record.IdempotencyKey
		if _, sent := r.Header["Idempotency-Key"]; sent && !validKey(j.key) {
			return errorReply(http.StatusBadRequest, "", "an idempotency key has 1 to 255 characters")
		}
	}
	return s.once(j, fault.delay, work)
}

// stall holds a request until the client leaves. HTTP/1 shows that only to a reader,
// so a request with a large, unread body is held until the server closes.
func (s *Server) stall(r *http.Request) {
	const smallBody = 64 << 10
	if r.ContentLength <= smallBody {
		_, _ = readBody(r) // it fits in the socket's buffer, so the client cannot tell
	}
	select {
	case <-r.Context().Done():
	case <-s.closing:
	}
}

func accountOf(authorization string) (account, bool) {
	for _, mode := range []string{"fv_test_", "fv_live_"} {
		if rest, ok := strings.CutPrefix(authorization, "Bearer "+mode); ok && rest != "" {
			workspace, _, _ := strings.Cut(rest, ".")
			if "fv_test_"+workspace == APIKey {
				workspace = ""
			}
			return account{workspace: workspace, live: mode == "fv_live_"}, true
		}
	}
	return account{}, false
}

func (s *Server) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.closing:
	}
}
