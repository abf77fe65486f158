package transport

import "net/http"

// yieldToReplacedDefault makes t pass its requests to http.DefaultTransport whenever that is not an *http.Transport.
// A test that has put a mock there must not reach the network.
func yieldToReplacedDefault(t *http.Transport) {
	for _, scheme := range []string{"http", "https"} {
		func() {
			defer func() { _ = recover() }() // the scheme is taken, by the user's middleware or by HTTP/2
			t.RegisterProtocol(scheme, replacedDefault{})
		}()
	}
}

type replacedDefault struct{}

func (replacedDefault) RoundTrip(req *http.Request) (*http.Response, error) {
	current := http.DefaultTransport
	if _, plain := current.(*http.Transport); plain || current == nil {
		return nil, http.ErrSkipAltProtocol
	}
	return current.RoundTrip(req)
}
