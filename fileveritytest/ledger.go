package fileveritytest

import (
	"net/http"
	"slices"
)

// Run is a POST that did its work, as opposed to one that was replayed or refused.
type Run struct {
	// Route is the path's template, such as "/analyses/{id}/cancel".
	Route          string
	IdempotencyKey string
	// ID is that of the file or analysis. It is empty for a text.
	ID string
	// Workspace is the one that the API key names. It is empty for [APIKey].
	Workspace string
	// Live is the mode: true for a key that starts with fv_live_, and false for a test key.
	Live bool
}

// Request is a request as the server saw it.
type Request struct {
	Method string
	// Route is the path's template, and Path the path below the base URL.
	Route, Path    string
	IdempotencyKey string
	// Header has every header but Authorization.
	Header http.Header
	// Body is the body, unless it was multipart.
	Body []byte
	// Upload is nil unless a whole multipart body with a file arrived.
	Upload *Upload
	// StatusCode is that of the answer, even one that a fault then lost. It is 0 if there was none.
	StatusCode int
	Replayed   bool
}

// Upload describes an uploaded file. Its content is not kept.
type Upload struct {
	PartName, FileName, ContentType string
	Size                            int64
	// SHA256 is the content's hash in lower-case hex.
	SHA256 string
	// Fields are the other form fields.
	Fields map[string]string
}

// Charges returns the ledger, oldest first: one entry for each check that ran, be it a text detection or an analysis.
// It lists what a live key would be billed, even under a test key. For uploads and cancellations, see [Server.Runs].
func (s *Server) Charges() []Run {
	return slices.DeleteFunc(s.Runs(), func(r Run) bool { return r.Route != textRoute && r.Route != analysesRoute })
}

// Runs returns every POST that did its work, oldest first: the charges, and also the uploads and cancellations,
// whose price is not documented.
func (s *Server) Runs() []Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.runs)
}

// Requests returns every request so far, in the order of arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := make([]Request, len(s.requests))
	for i, r := range s.requests {
		requests[i] = *r
	}
	return requests
}
