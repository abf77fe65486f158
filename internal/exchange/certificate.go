package exchange

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"
)

// IsCertificateError reports whether either side refused the other's certificate. Asking again will not change that.
func IsCertificateError(err error) bool {
	return isCertificateAlert(err) ||
		errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.HostnameError)) ||
		errors.As(err, new(x509.CertificateInvalidError))
}

// certificateAlerts are the TLS alerts with which a server refuses a client's certificate (RFC 8446, section 6.2).
var certificateAlerts = []tls.AlertError{
	40,  // handshake_failure, which is how TLS 1.2 says that there was none
	42,  // bad_certificate
	43,  // unsupported_certificate
	44,  // certificate_revoked
	45,  // certificate_expired
	46,  // certificate_unknown
	48,  // unknown_ca
	116, // certificate_required
}

func isCertificateAlert(err error) bool {
	if err == nil {
		return false
	}
	opErr, ok := errors.AsType[*net.OpError](err)
	if !ok || opErr.Op != "remote error" {
		return false
	}
	// crypto/tls gives a received alert a type that it does not export, with the same text.
	return slices.ContainsFunc(certificateAlerts, func(alert tls.AlertError) bool { return alert.Error() == opErr.Err.Error() })
}

// hiddenAlert returns the certificate alert that ended conn, or nil. A server that refuses a certificate hangs up,
// and net/http often reports the write that then failed, rather than the alert that it read.
func hiddenAlert(conn net.Conn) error {
	secure, ok := conn.(*tls.Conn)
	if !ok || !isClosed(conn) { // reading an open one would take bytes from another request
		return nil
	}
	_, err := secure.Read(make([]byte, 1)) // crypto/tls repeats its first error
	if !isCertificateAlert(err) {
		return nil
	}
	return err
}

// isClosed clears the read deadline, which net/http never sets. Only a closed connection refuses that.
func isClosed(conn net.Conn) bool {
	return errors.Is(conn.SetReadDeadline(time.Time{}), net.ErrClosed)
}
