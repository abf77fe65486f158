package wire

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A route is a path's template. It holds no id, so it can label a metric.
const (
	TextRoute     = "/text/detections"
	FilesRoute    = "/files"
	AnalysesRoute = "/analyses"
	CancelRoute   = "/analyses/{id}/cancel"
	analysisRoute = "/analyses/{id}" // assumed
	otherRoute    = "other"

	idPlaceholder = "{id}"
)

// Endpoint is a method on a route.
type Endpoint struct {
	Method, Route string
	// Name tells endpoints apart even where Route is "other".
	Name string
}

var (
	detectTextEndpoint     = newEndpoint(http.MethodPost, TextRoute)
	uploadFileEndpoint     = newEndpoint(http.MethodPost, FilesRoute)
	createAnalysisEndpoint = newEndpoint(http.MethodPost, AnalysesRoute)
	cancelAnalysisEndpoint = newEndpoint(http.MethodPost, CancelRoute)
	getAnalysisEndpoint    = newEndpoint(http.MethodGet, analysisRoute)

	endpoints = []Endpoint{
		detectTextEndpoint, uploadFileEndpoint, createAnalysisEndpoint, cancelAnalysisEndpoint, getAnalysisEndpoint,
	}
)

func newEndpoint(method, route string) Endpoint {
	return Endpoint{Method: method, Route: route, Name: method + " " + route}
}

// Target is where one request goes, below the base URL.
type Target struct {
	Endpoint
	EscapedPath string
	path, query string
}

func (e Endpoint) target() Target {
	return Target{Endpoint: e, path: e.Route, EscapedPath: e.Route}
}

func (e Endpoint) targetFor(id string) (Target, error) {
	t := e.target()
	switch {
	case id == "":
		return t, errors.New("id is empty: pass the ID of an analysis")
	case id == "." || id == ".." || strings.ContainsAny(id, `/\?#`):
		return t, fmt.Errorf("id %q would change the request's path: pass the ID alone", id)
	case !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) || id != strings.TrimSpace(id):
		return t, fmt.Errorf("id %q has outer space, a line end or bytes that are not text: pass the ID alone", id)
	}
	t.path = strings.Replace(e.Route, idPlaceholder, id, 1)
	t.EscapedPath = t.path
	if escaped := url.PathEscape(id); escaped != id {
		t.EscapedPath = strings.Replace(e.Route, idPlaceholder, escaped, 1)
	}
	return t, nil
}

// parseTarget reads a method and a path that the user gave.
func parseTarget(method, path string) (Target, error) {
	isNoLetter := func(r rune) bool { return r < 'A' || r > 'Z' }
	if method == "" || method == http.MethodConnect || strings.ContainsFunc(method, isNoLetter) {
		return Target{}, fmt.Errorf("method %q cannot be used: pass one such as GET or POST", method)
	}
	u, err := url.Parse(path)
	if err != nil || !staysBelowBase(path, u) {
		return Target{}, errors.New(`path must stay below the base URL: pass an escaped path such as "/analyses", with no host, ".." or "#"`)
	}
	if !printableASCII(u.RawQuery) || strings.Contains(u.RawQuery, " ") {
		return Target{}, errors.New("path has a query that is not escaped: build it with url.Values")
	}
	t := Target{
		path:        "/" + strings.TrimPrefix(u.Path, "/"),
		EscapedPath: "/" + strings.TrimPrefix(u.EscapedPath(), "/"),
		query:       u.RawQuery,
	}
	t.Endpoint = endpointOf(method, t.EscapedPath)
	return t, nil
}

func staysBelowBase(raw string, u *url.URL) bool {
	namesHost := u.Scheme != "" || strings.HasPrefix(raw, "//")
	climbs := strings.Contains(u.Path, `\`) || slices.ContainsFunc(strings.Split(u.Path, "/"), isDotSegment)
	return u.Path != "" && !namesHost && !climbs && !strings.Contains(raw, "#")
}

// isDotSegment allows for servers that drop a segment's ";parameters" before they resolve it.
func isDotSegment(segment string) bool {
	segment, _, _ = strings.Cut(segment, ";")
	return segment == "." || segment == ".."
}

func endpointOf(method, path string) Endpoint {
	for _, e := range endpoints {
		if e.Method == method && e.matches(path) {
			return e
		}
	}
	// Any later segment of an unknown path may be an id, so the name takes only the first.
	first, _, _ := strings.Cut(path[1:], "/")
	return Endpoint{Method: method, Route: otherRoute, Name: method + " " + first}
}

func (e Endpoint) matches(path string) bool {
	before, after, hasID := strings.Cut(e.Route, idPlaceholder)
	if !hasID {
		return path == e.Route
	}
	rest, starts := strings.CutPrefix(path, before)
	id, ends := strings.CutSuffix(rest, after)
	return starts && ends && id != "" && !strings.Contains(id, "/")
}

func (t *Target) below(base *url.URL) url.URL {
	u := url.URL{Scheme: base.Scheme, Host: base.Host, Path: base.Path + t.path, RawQuery: t.query}
	if base.RawPath != "" || t.EscapedPath != t.path {
		u.RawPath = base.EscapedPath() + t.EscapedPath
	}
	return u
}
