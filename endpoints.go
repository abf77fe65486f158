package fileverity

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	defaultBaseURL = "https://api.fileverity.com/v1"
	otherRoute     = "other"
	idPlaceholder  = "{id}"
)

type endpoint struct {
	method string
	route  string // a path with no id in it
	gate   string // what shares a throttle
}

var (
	detectTextEndpoint     = newEndpoint(http.MethodPost, "/text/detections")
	uploadFileEndpoint     = newEndpoint(http.MethodPost, "/files")
	createAnalysisEndpoint = newEndpoint(http.MethodPost, "/analyses")
	cancelAnalysisEndpoint = newEndpoint(http.MethodPost, "/analyses/{id}/cancel")
	getAnalysisEndpoint    = newEndpoint(http.MethodGet, "/analyses/{id}") // assumed

	endpoints = []endpoint{
		detectTextEndpoint, uploadFileEndpoint, createAnalysisEndpoint, cancelAnalysisEndpoint, getAnalysisEndpoint,
	}
)

func newEndpoint(method, route string) endpoint {
	return endpoint{method: method, route: route, gate: method + " " + route}
}

// target is where one call goes, below the base URL.
type target struct {
	endpoint
	path, escapedPath, query string
}

func (e endpoint) target() target {
	return target{endpoint: e, path: e.route, escapedPath: e.route}
}

func (e endpoint) withJSON(extra map[string]any, fields ...field) request {
	json, err := encodeObject(extra, fields...)
	return request{target: e.target(), json: json, problem: err}
}

func (e endpoint) withID(id string) request {
	t, err := e.targetFor(id)
	return request{target: t, problem: err}
}

func (e endpoint) targetFor(id string) (target, error) {
	t := e.target()
	switch {
	case id == "":
		return t, errors.New("id is empty: pass the ID of an analysis")
	case id == "." || id == ".." || strings.ContainsAny(id, `/\?#`):
		return t, fmt.Errorf("id %q would change the request's path: pass the ID alone", id)
	case !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) || id != strings.TrimSpace(id):
		return t, fmt.Errorf("id %q has outer space, a line end or bytes that are not text: pass the ID alone", id)
	}
	t.path = strings.Replace(e.route, idPlaceholder, id, 1)
	t.escapedPath = t.path
	if escaped := url.PathEscape(id); escaped != id {
		t.escapedPath = strings.Replace(e.route, idPlaceholder, escaped, 1)
	}
	return t, nil
}

// parseTarget reads the method and path given to Do.
func parseTarget(method, path string) (target, error) {
	if method == "" || method == http.MethodConnect || strings.ContainsFunc(method, func(r rune) bool { return r < 'A' || r > 'Z' }) {
		return target{}, fmt.Errorf("method %q cannot be used: pass one such as GET or POST", method)
	}
	u, err := url.Parse(path)
	if err != nil || u.Path == "" || u.Scheme != "" || strings.HasPrefix(path, "//") || strings.Contains(path, "#") ||
		strings.Contains(u.Path, `\`) || slices.ContainsFunc(strings.Split(u.Path, "/"), isDotSegment) {
		return target{}, errors.New(`path must stay below the base URL: pass an escaped path such as "/analyses", with no host, ".." or "#"`)
	}
	if !printableASCII(u.RawQuery) || strings.Contains(u.RawQuery, " ") {
		return target{}, errors.New("path has a query that is not escaped: build it with url.Values")
	}
	t := target{
		path:        "/" + strings.TrimPrefix(u.Path, "/"),
		escapedPath: "/" + strings.TrimPrefix(u.EscapedPath(), "/"),
		query:       u.RawQuery,
	}
	t.endpoint = endpointOf(method, t.escapedPath)
	return t, nil
}

// isDotSegment allows for servers that drop a segment's ";parameters" before they resolve it.
func isDotSegment(segment string) bool {
	segment, _, _ = strings.Cut(segment, ";")
	return segment == "." || segment == ".."
}

func endpointOf(method, path string) endpoint {
	for _, e := range endpoints {
		if e.method == method && e.matches(path) {
			return e
		}
	}
	// Nothing tells which segments of an unknown path are ids, so only its first names the gate.
	first, _, _ := strings.Cut(path[1:], "/")
	return endpoint{method: method, route: otherRoute, gate: method + " " + first}
}

func (e endpoint) matches(path string) bool {
	before, after, hasID := strings.Cut(e.route, idPlaceholder)
	rest, starts := strings.CutPrefix(path, before)
	id, ends := strings.CutSuffix(rest, after)
	return starts && ends && hasID == (id != "") && !strings.Contains(id, "/")
}

func (t target) below(base *url.URL) url.URL {
	u := url.URL{Scheme: base.Scheme, Host: base.Host, Path: base.Path + t.path, RawQuery: t.query}
	if base.RawPath != "" || t.escapedPath != t.path {
		u.RawPath = base.EscapedPath() + t.escapedPath
	}
	return u
}

// parseBaseURL never quotes raw in an error: it may hold a password, or be the API key in the wrong place.
func parseBaseURL(raw string, key apiKey) (*url.URL, error) {
	const subject = "the base URL (WithBaseURL or FILEVERITY_BASE_URL) "
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New(subject + "is not an absolute URL: give one like " + defaultBaseURL)
	case u.User != nil || strings.ContainsAny(raw, "?#"):
		return nil, errors.New(subject + "has a user, a query or a fragment: remove it")
	}
	u.Host = strings.ToLower(u.Host)
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && u.Hostname() != "localhost" && !address.IsLoopback() && key.secret() != testServerKey {
		return nil, errors.New(subject + "would send the API key unencrypted: use https (http is for loopback, or for the key of fileveritytest)")
	}
	return u, nil
}
