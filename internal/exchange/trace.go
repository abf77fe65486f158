package exchange

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
)

// trace is what net/http told of a request's way out. A transport of another kind tells nothing.
type trace struct {
	hooks             httptrace.ClientTrace
	sought, connected atomic.Bool
	sends             atomic.Int32
}

func (t *trace) attach(ctx context.Context) context.Context {
	t.hooks = httptrace.ClientTrace{
		GetConn:      func(string) { t.sought.Store(true) },
		GotConn:      func(httptrace.GotConnInfo) { t.connected.Store(true) },
		WroteHeaders: func() { t.sends.Add(1) },
	}
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

func (t *trace) sent() bool { return t.sends.Load() > 0 }

func (t *trace) resends() int { return max(int(t.sends.Load())-1, 0) }

func (t *trace) neverConnected(err error) bool {
	return !t.connected.Load() && (t.sought.Load() || IsCertificateError(err) || isDialError(err))
}

func isDialError(err error) bool {
	var opErr *net.OpError
	return errors.As(err, &opErr) && opErr.Op == "dial" || errors.As(err, new(*net.DNSError)) || errors.Is(err, syscall.ECONNREFUSED)
}

// IsCertificateError reports whether err is the refusal of a server's certificate.
func IsCertificateError(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.HostnameError)) || errors.As(err, new(x509.CertificateInvalidError))
}
