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
//
// Middleware can fire the same hooks with round trips of its own, as httputil.DumpRequestOut does.
// Those get an answer, so only a send that got none counts as lost.
type trace struct {
	hooks                       httptrace.ClientTrace
	connecting, reused          atomic.Bool
	connections, sends, answers atomic.Int32
}

// maxSends bounds net/http's own resends of a request with no body. On HTTP/2 it has no limit and no wait.
const maxSends = 3

func (t *trace) attach(ctx context.Context, dog *watchdog) context.Context {
	t.hooks = httptrace.ClientTrace{
		GetConn: func(string) {
			if t.connecting.Store(true); t.connections.Load()-t.answers.Load() >= maxSends {
				dog.cancel(ErrConnectionLost)
			}
		},
		GotConn: func(info httptrace.GotConnInfo) {
			t.connections.Add(1)
			t.connecting.Store(false)
			if info.Reused {
				t.reused.Store(true)
			}
			dog.progress()
		},
		WroteHeaders:         func() { t.sends.Add(1) },
		GotFirstResponseByte: func() { t.answers.Add(1) },
	}
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

func (t *trace) unanswered() int { return int(t.sends.Load() - t.answers.Load()) }

// resends leaves out the last send, which is the attempt itself.
func (t *trace) resends(answered bool) int {
	if answered {
		return max(t.unanswered(), 0)
	}
	return max(t.unanswered()-1, 0)
}

func (t *trace) neverConnected(err error) bool {
	return t.connections.Load() <= t.answers.Load() && (t.connecting.Load() || IsCertificateError(err) || isDialError(err))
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
