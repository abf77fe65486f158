package exchange

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// provesUnsent reports whether the server cannot have got the whole request.
// A false proof costs a second charge, so whatever is not listed here proves nothing.
func provesUnsent(f *Facts, seen *events, body bodyState, handedOver bool) bool {
	if seen.connections > 0 {
		// Middleware may have read only part of the body, and sent a whole one of its own.
		return body == cutShort && !seen.wroteWhole || wasRefused(f, seen)
	}
	switch {
	case seen.connecting > 0: // net/http looked for a connection, and never got one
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

// wasRefused reports whether the server refused the client's certificate on the attempt's only connection.
// In TLS 1.3 the client writes its request before it learns of that.
func wasRefused(f *Facts, seen *events) bool {
	if seen.connections != 1 || seen.answers != 0 || !isCertificateAlert(f.Err) {
		return false
	}
	// The alert may have come from another connection that middleware asked for, so this one must show it too.
	// HTTP/2 reports an error a moment before it closes the connection.
	for waited := time.Duration(0); waited < stopGrace && !isClosed(seen.conn); waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	return hiddenAlert(seen.conn) != nil
}

func isDialError(err error) bool {
	if err == nil {
		return false
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "dial" {
		return true
	}
	return errors.As(err, new(*net.DNSError)) || errors.Is(err, syscall.ECONNREFUSED)
}
