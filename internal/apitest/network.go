package apitest

import (
	"context"
	"flag"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/fileverity/fileverity-go"
)

// Main runs a package's tests. It drops any real key, and sends whatever is not for loopback to a proxy
// that knows only the tests' own servers.
func Main(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(tunnel))
	defer proxy.Close()
	for _, name := range []string{"FILEVERITY_API_KEY", "FILEVERITY_BASE_URL", "NO_PROXY", "no_proxy"} {
		_ = os.Unsetenv(name)
	}
	_ = os.Setenv("HTTPS_PROXY", proxy.URL)
	_ = flag.Set("test.parallel", "8") // most tests wait rather than compute; -parallel still overrides this
	m.Run()
}

func tunnel(w http.ResponseWriter, r *http.Request) {
	if r.Host == "needs-login.invalid:443" {
		_ = Hijack(w, "HTTP/1.1 407 Unauthorized\r\n\r\n").Close()
		return
	}
	address, known := Tunnels.Load(r.Host)
	if !known {
		http.Error(w, "tests stay on loopback", http.StatusForbidden)
		return
	}
	upstream, err := net.Dial("tcp", address.(string))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer upstream.Close()
	conn := Hijack(w, "HTTP/1.1 200 OK\r\n\r\n")
	defer conn.Close()
	go func() { _, _ = io.Copy(upstream, conn); _ = upstream.Close() }()
	_, _ = io.Copy(conn, upstream)
}

// Hijack takes the connection and writes raw to it.
func Hijack(w http.ResponseWriter, raw string) net.Conn {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	_, _ = io.WriteString(conn, raw)
	return conn
}

type RoundTripFunc func(*http.Request) (*http.Response, error)

func (f RoundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Intercept is middleware in one function.
func Intercept(f func(http.RoundTripper, *http.Request) (*http.Response, error)) fileverity.Option {
	return fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		return RoundTripFunc(func(req *http.Request) (*http.Response, error) { return f(next, req) })
	})
}

// ReplacingAnswers is a gateway that passes requests on, and puts a page of its own in place of the first few answers.
func ReplacingAnswers(status int, page string, times int) fileverity.Option {
	return Intercept(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if times--; err != nil || times < 0 {
			return resp, err
		}
		_ = resp.Body.Close()
		return Answer(status, page, "X-Request-Id", "req_1")(req)
	})
}

// Tuned changes the client's own transport.
func Tuned(change func(*http.Transport)) fileverity.Option {
	return fileverity.WithMiddleware(func(rt http.RoundTripper) http.RoundTripper {
		change(rt.(*http.Transport))
		return rt
	})
}

func Trusting(srv *httptest.Server) fileverity.Option {
	config := srv.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = "127.0.0.1"
	return fileverity.WithTLSConfig(config)
}

func OnHTTP2() fileverity.Option {
	return Tuned(func(t *http.Transport) { t.ForceAttemptHTTP2 = true })
}

func CountingDials(dials *atomic.Int32, wrap func(net.Conn) net.Conn) fileverity.Option {
	return Tuned(func(t *http.Transport) {
		dial := t.DialContext
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if dials.Add(1); err == nil && wrap != nil {
				conn = wrap(conn)
			}
			return conn, err
		}
	})
}
