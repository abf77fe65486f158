//go:build unix

package integration

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	"github.com/fileverity/fileverity-go/integration/link"
	"github.com/fileverity/fileverity-go/internal/rig"
)

func addressOf(srv *fvt.Server) string {
	return strings.TrimSuffix(strings.TrimPrefix(srv.URL, "http://"), "/v1")
}

const loopback = "127.0.0.1"

// A proxyKind starts a proxy on host, in front of upstream.
type proxyKind func(host, upstream string) (*rig.Proxy, error)

func nginx(directives string) proxyKind {
	return func(host, upstream string) (*rig.Proxy, error) { return rig.StartNginx(host, upstream, directives) }
}

func onBothProxies(t *testing.T, test func(*testing.T, proxyKind)) {
	t.Run("nginx", func(t *testing.T) { test(t, nginx("")) })
	t.Run("HAProxy", func(t *testing.T) { test(t, rig.StartHAProxy) })
}

// behindProxy starts a server and a proxy on host, and returns the options that lead a client to them.
func behindProxy(t *testing.T, start proxyKind, host string) (*fvt.Server, []fileverity.Option) {
	srv := newServer(t)
	proxy := rig.Started(t, func() (*rig.Proxy, error) { return start(host, addressOf(srv)) })
	return srv, []fileverity.Option{fileverity.WithBaseURL("https://" + proxy.Address + "/v1"), fileverity.WithTLSConfig(proxy.Trust)}
}

// acrossLink is behindProxy at the far end of a link.
func acrossLink(t *testing.T, start proxyKind, shape link.Shape) (srv *fvt.Server, route []fileverity.Option) {
	if !link.Available() {
		t.Skip("network namespaces need root, on Linux")
	}
	line := rig.Started(t, func() (*link.Link, error) { return link.Start(shape, 1) })
	require.NoError(t, line.Server.Do(func() error {
		srv, route = behindProxy(t, start, link.ServerHost)
		return nil
	}))
	return srv, append(route, fileverity.WithMiddleware(func(next http.RoundTripper) http.RoundTripper {
		pool := next.(*http.Transport)
		dial := pool.DialContext
		pool.Proxy = nil
		pool.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = line.Client.Do(func() error {
				conn, err = dial(ctx, network, address)
				return err
			})
			return conn, err
		}
		return pool
	}))
}

// countingRetries returns a client that has default settings but for opts, and a count of its retries.
func countingRetries(t *testing.T, opts ...fileverity.Option) (*fileverity.Client, *atomic.Int32) {
	var retries atomic.Int32
	client, err := fileverity.NewClient(append(opts,
		fileverity.WithAPIKey(fvt.APIKey),
		fileverity.WithAttemptHook(func(_ context.Context, a fileverity.Attempt) {
			if a.WillRetry {
				retries.Add(1)
			}
		}))...)
	require.NoError(t, err)
	t.Cleanup(client.CloseIdleConnections)
	return client, &retries
}

func together(n int, work func() error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = work() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func uploader(t *testing.T, client *fileverity.Client, size int) func() error {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return func() error {
		return errorOf(client.UploadFile(t.Context(), fileverity.UploadFileParams{Source: fileverity.FromBytes("a.jpg", content)}))
	}
}

func TestDistantUploadsNeedNoRetry(t *testing.T) {
	onBothProxies(t, func(t *testing.T, proxy proxyKind) {
		srv, route := acrossLink(t, proxy, link.Broadband)
		client, retries := countingRetries(t, route...)
		require.NoError(t, uploader(t, client, 5<<20)())
		require.NoError(t, together(32, uploader(t, client, 1<<20)))
		assert.Len(t, srv.Runs(), 33)
		assert.Zero(t, retries.Load())
	})
}

func TestUploadsThatShareASlowLinkAllArrive(t *testing.T) {
	t.Parallel() // it mostly waits: 4.7 MiB take 80 s
	srv, route := acrossLink(t, nginx(""), link.Narrow)
	client, retries := countingRetries(t, route...)
	require.NoError(t, together(16, uploader(t, client, 300<<10)))
	assert.Len(t, srv.Runs(), 16)
	assert.Zero(t, retries.Load())
}

func TestAProxyThatRetiresConnectionsCostsNoRetry(t *testing.T) {
	srv, route := behindProxy(t, nginx("keepalive_requests 20;"), loopback)
	client, retries := countingRetries(t, route...)
	require.NoError(t, together(50, func() (err error) {
		for range 20 {
			err = cmp.Or(err, errorOf(client.CreateAnalysis(t.Context(), photo)))
		}
		return err
	}))
	assert.Len(t, srv.Charges(), 1000)
	assert.Zero(t, retries.Load())
}

func TestFaultsBehindAProxyAreBilledOnce(t *testing.T) {
	onBothProxies(t, func(t *testing.T, proxy proxyKind) {
		srv, route := behindProxy(t, proxy, loopback)
		srv.InjectRandom(1, 0.25)
		client, retries := countingRetries(t, append(route, fileverity.WithRetrySchedule(make([]time.Duration, 20)...))...)
		require.NoError(t, together(200, func() error { return errorOf(client.CreateAnalysis(t.Context(), photo)) }))
		assert.Len(t, srv.Charges(), 200)
		assert.Positive(t, retries.Load())
	})
}

func TestNginxsOwnPages(t *testing.T) {
	srv, route := behindProxy(t, nginx("client_max_body_size 1m; error_page 502 /missing.html; } location = /missing.html { root /nowhere;"), loopback)
	client, _ := countingRetries(t, route...)
	var failure *fileverity.Error
	require.ErrorAs(t, uploader(t, client, 64<<20)(), &failure)
	assert.Equal(t, http.StatusRequestEntityTooLarge, failure.StatusCode)

	srv.Inject(fvt.DropAfter())
	require.ErrorAs(t, errorOf(client.CreateAnalysis(t.Context(), photo)), &failure)
	assert.Equal(t, http.StatusNotFound, failure.StatusCode, "a 502 whose page is missing")
	assert.Equal(t, fileverity.OutcomeUnknown, failure.Outcome)
	assert.Len(t, srv.Charges(), 1)
}

// nodeParser answers each request with what Node's formData() reads in it.
type nodeParser struct{}

func (nodeParser) RoundTrip(req *http.Request) (*http.Response, error) {
	cmd := exec.CommandContext(req.Context(), "node", "-e", `
		new Response(require("fs").readFileSync(0), {headers: {"content-type": process.argv[1]}}).formData().then(async form =>
			console.log(JSON.stringify({id: form.get("file").name, content: await form.get("file").text(), field: form.get('a"b')})))`,
		req.Header.Get("Content-Type"))
	cmd.Stdin = req.Body
	out, err := cmd.Output()
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(out)))}, err
}

func TestNodeReadsEveryFileName(t *testing.T) {
	client, _ := countingRetries(t, fileverity.WithBaseURL("https://fileverity.invalid"), fileverity.WithRetrySchedule(),
		fileverity.WithMiddleware(func(http.RoundTripper) http.RoundTripper { return nodeParser{} }))
	for _, name := range []string{`27" monitor.pdf`, `ảnh 照片; v2.jpg`, `back\slash.jpg`, `ends in \`, `a\"b`} {
		file, err := client.UploadFile(t.Context(), fileverity.UploadFileParams{Source: fileverity.FromBytes(name, []byte("hello")), Fields: map[string]string{`a"b`: "1"}})
		require.NoError(t, err, name)
		var read struct{ Content, Field string }
		require.NoError(t, json.Unmarshal(file.Response.Body, &read))
		assert.Equal(t, strings.ReplaceAll(name, `\`, `\\`), file.ID, "Node leaves a backslash doubled")
		assert.Equal(t, "hello 1", read.Content+" "+read.Field)
	}
}
