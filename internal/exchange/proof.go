package exchange

import (
	"errors"
	"net"
	"syscall"
)

// provesUnsent reports whether the server cannot have got the whole request.
// A false proof costs a second charge, so whatever is not listed here proves nothing.
func provesUnsent(f *Facts, seen *events, body bodyState, handedOver bool) bool {
	if seen.connections > 0 {
		// In TLS 1.3 the client writes its request before it learns that its certificate was refused.
		refused := seen.connections == 1 && !seen.connecting && seen.answers == 0 && isCertificateAlert(f.Err)
		return refused || body == cutShort
	}
	switch {
	case seen.connecting: // net/http looked for a connection, and never got one
		return true
	case body == released: // something read the body out of the trace's sight, and may have sent it
		return false
	case isDialError(f.Err), IsCertificateError(f.Err):
		return true
	case handedOver: // a mock plays a lost answer without reading the body
		return false
	}
	return body == cutShort || body == unread // middleware refused the request
}

func isDialError(err error) bool {
	if err == nil {
		return false
	}
	var opErr *net.OpError
	if errors.As(err, &opErr) && opErr.Op == "dial" {
		return true
	}
	return errors.As(err, new(*net.DNSError)) || errors.Is(err, syscall.ECONNREFUSED)
}
