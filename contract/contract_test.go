package contract

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// liveTarget returns the service only when that is asked for, and only for a key that cannot be billed.
func liveTarget() (t target, live bool, err error) {
	if os.Getenv("FILEVERITY_CONTRACT_LIVE") != "1" {
		return t, false, nil
	}
	client, err := fileverity.NewClient()
	if err != nil {
		return t, false, err
	}
	if !client.TestMode() {
		return t, false, errors.New("the contract check needs a key that starts with fv_test_, so that it costs nothing")
	}
	return target{baseURL: client.BaseURL(), apiKey: strings.TrimSpace(os.Getenv("FILEVERITY_API_KEY"))}, true, nil
}

func testServer(t *testing.T) target {
	srv := fileveritytest.NewServer()
	t.Cleanup(srv.Close)
	srv.SetStatuses("queued", "completed")
	srv.InjectRandom(1, 1, fileveritytest.Slow(20*time.Millisecond).On("/text/detections")) // so that requests can overlap
	return target{baseURL: srv.URL, apiKey: fileveritytest.APIKey}
}

func TestContract(t *testing.T) {
	service, live, err := liveTarget()
	require.NoError(t, err)
	if !live {
		service = testServer(t)
	}
	t.Log("checking", service.baseURL)
	run := func(kind string, claims []claim) {
		for _, c := range claims {
			t.Run(kind+"/"+c.name, func(t *testing.T) {
				if report, err := c.verify(t.Context(), service); errors.As(err, new(unobserved)) {
					t.Skip(report)
				} else if err != nil {
					t.Error(report)
				}
			})
		}
	}
	run("documented", documented)
	run("assumed", assumed)
	for name, reason := range unobservable {
		t.Logf("not checked: %s (%s)", name, reason)
	}
}

func TestTheServiceIsCalledOnlyOnRequestAndWithATestKey(t *testing.T) {
	for _, tc := range []struct {
		asked, key    string
		live, refused bool
	}{{"", "fv_test_a", false, false}, {"0", "fv_test_a", false, false}, {"1", "fv_live_a", false, true}, {"1", "", false, true}, {"1", "fv_test_a", true, false}} {
		t.Setenv("FILEVERITY_CONTRACT_LIVE", tc.asked)
		t.Setenv("FILEVERITY_API_KEY", tc.key)
		t.Setenv("FILEVERITY_BASE_URL", "https://fileverity.invalid")
		_, live, err := liveTarget()
		assert.Equal(t, tc.live, live)
		assert.Equal(t, tc.refused, err != nil)
	}
}

// renaming puts a proxy before the test server that renames a field in every answer.
func renaming(t *testing.T, from, to string) target {
	service := testServer(t)
	upstream, err := url.Parse(service.baseURL)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		ModifyResponse: func(resp *http.Response) error {
			body, err := io.ReadAll(resp.Body)
			closeErr := resp.Body.Close()
			resp.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(from), []byte(to))))
			resp.Header.Del("Content-Length")
			resp.Header.Set("X-Echo", resp.Request.Header.Get("Authorization"))
			return cmp.Or(err, closeErr)
		},
	})
	t.Cleanup(proxy.Close)
	return target{baseURL: proxy.URL, apiKey: service.apiKey}
}

func TestTheCheckFailsWhereAServiceDiffers(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ from, to, change string }{
		{`"ai_fraction"`, `"ai_share"`, "internal/wire/detection.go ReadDetection"},
		{`"status"`, `"state"`, "analyses.go Analysis"},
		{`"completed"`, `"finished"`, "internal/wire/result.go analysisStatuses"},
		{`"message"`, `"detail"`, "internal/wire/errorbody.go ParseErrorBody"},
		{`"code"`, `"kind"`, "attempt.go provesUnbilled"},
		{`"completed"`, `"failed"`, "examples/analyse/main.go main"},
	} {
		claims := slices.Concat(documented, assumed)
		c := claims[slices.IndexFunc(claims, func(c claim) bool { return c.change == tc.change })]
		report, err := c.verify(t.Context(), renaming(t, tc.from, tc.to))
		require.Error(t, err)
		require.NotErrorAs(t, err, new(unobserved))
		for _, shown := range []string{"Change: " + tc.change, "> POST http://", tc.to} {
			assert.Contains(t, report, shown)
		}
		assert.NotContains(t, report, fileveritytest.APIKey)
	}
}

func TestEveryPlaceToChangeExists(t *testing.T) {
	t.Parallel()
	for _, c := range slices.Concat(documented, assumed) {
		file, name, _ := strings.Cut(c.change, " ")
		source, err := os.ReadFile(filepath.Join("..", file))
		require.NoError(t, err)
		assert.Regexp(t, `(?m)^(\t|const |var |type |func (\(.*?\) )?)`+name+`\b`, string(source), c.change)
	}
}
