package fileverity

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fileverity/fileverity-go/internal/upload"
)

const userAgent = "fileverity-go"

var errNilContext = errors.New("ctx is nil: pass a context")

// request is what a method wants sent. Its body is JSON, a file, or nothing.
type request struct {
	target
	json []byte
	file *filePart
	// fileID is that of the upload which this request follows.
	fileID string
	// isPoll marks a request of WaitForAnalysis, whose work is paid for and whose caller expects to wait.
	isPoll bool
	// problem is what is wrong with the method's arguments. It travels here so that it is reported like any failure.
	problem error
}

// call is a request and all that is fixed before its first attempt. No step changes one: each returns a copy.
type call struct {
	request
	callSettings
	key idempotencyKey
	// ownKey is the key of WithIdempotencyKey under an intent, where the journal decides which key is sent.
	ownKey idempotencyKey
	// submission is set on the create of SubmitFile under an intent.
	submission *submission
}

// newCall applies the options and fixes the key.
func (c *Client) newCall(ctx context.Context, req request, opts []CallOption) (call, error) {
	s, err := c.settings.with(opts)
	made := call{request: req, callSettings: s}
	switch {
	case ctx == nil:
		err = errNilContext
	case err != nil:
	case req.method != http.MethodPost:
		made.intent = nil // so that one list of options can serve a create and the wait for it
	case s.intent != nil:
		made.ownKey, err = s.chosenKey(c.apiKey)
		made.key.value = cmp.Or(made.ownKey.value, DeriveIdempotencyKey(s.intent...))
		err = cmp.Or(c.checkJournal(ctx), checkName(s.intent, c.apiKey), err)
	case s.givenKey != nil || s.keyFirstUsed != nil:
		made.key, err = s.chosenKey(c.apiKey)
	default:
		made.key = newTimedKey(time.Now())
	}
	return made, cmp.Or(err, req.problem)
}

// httpRequest is the request of every attempt.
func (c *Client) httpRequest(ctx context.Context, call call) *retryablehttp.Request {
	url := call.below(c.baseURL)
	req := &retryablehttp.Request{Request: (&http.Request{
		Method: call.method, URL: &url, Host: url.Host, Header: make(http.Header), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}).WithContext(ctx)}
	values := make([]string, 0, 6) // one allocation for all of them
	set := func(name, value string) {
		values = append(values, value)
		req.Header[name] = values[len(values)-1:]
	}
	set("Authorization", c.apiKey())
	set("User-Agent", userAgent)
	set("Accept", "application/json")
	if call.key.value != "" {
		set(idempotencyKeyHeader, call.key.value)
	}

	maps.Copy(req.Header, call.header) // each attempt sends a clone

	// Given anything but a ReaderFunc, go-retryablehttp would buffer the body or rewind it.
	setBody := func(contentType string, size int64, open retryablehttp.ReaderFunc) {
		set("Content-Type", contentType)
		_ = req.SetBody(open) // it fails only if open does
		req.ContentLength = size
	}
	switch file, json := call.file, call.json; {
	case file != nil:
		// The same intent gets the same boundary in every process, and whoever wrote the file cannot guess it.
		sum := sha256.Sum256([]byte(c.apiKey.secret() + " " + call.key.value))
		boundary := hex.EncodeToString(sum[:16])
		form := upload.NewForm(file.layout, boundary, file.content)
		setBody("multipart/form-data; boundary="+boundary, form.Size(), func() (io.Reader, error) { return form.NewReader(file.progress), nil })
	case json != nil:
		setBody("application/json", int64(len(json)), func() (io.Reader, error) { return bytes.NewReader(json), nil })
	}
	return req
}
