package apitest

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"

	"github.com/fileverity/fileverity-go"
)

// Mock is a client with default settings and no network, for use under synctest.
type Mock struct {
	*fileverity.Client
	mu   sync.Mutex
	Sent []time.Duration // since the mock was made
	Keys []string
}

// NewMock answers with each responder in turn, and then with the last for ever.
func NewMock(t testing.TB, responders []httpmock.Responder, opts ...fileverity.Option) *Mock {
	m, start, transport := &Mock{}, time.Now(), httpmock.NewMockTransport()
	transport.RegisterNoResponder(func(req *http.Request) (*http.Response, error) {
		m.mu.Lock()
		responder := responders[min(len(m.Sent), len(responders)-1)]
		m.Sent, m.Keys = append(m.Sent, time.Since(start)), append(m.Keys, req.Header.Get("Idempotency-Key"))
		m.mu.Unlock()
		return responder(req)
	})
	m.Client = NewClient(t, "https://fileverity.invalid/v1", append(opts, fileverity.WithHTTPClient(&http.Client{Transport: transport}))...)
	return m
}

func Answers(responders ...httpmock.Responder) []httpmock.Responder { return responders }

// Answer responds with a status, a body, and header names and values in turn.
func Answer(status int, body string, header ...string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		resp := httpmock.NewStringResponse(status, body)
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp, nil
	}
}

func Created() httpmock.Responder { return Answer(201, AnalysisJSON) }

func Hang(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}
