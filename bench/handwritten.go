//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime/multipart"
	"net/http"

	"github.com/google/uuid"
	"github.com/hashicorp/go-retryablehttp"
)

// handwritten is a client of a few lines: a key, a request, a status check and a decode.
type handwritten struct {
	url  string
	send func(*http.Request) (*http.Response, error)
}

// newBare is the floor: no retries, no timeout, a streamed upload, and a pool large enough never to redial.
func newBare(url string) library {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 256, 256
	return handwritten{url, (&http.Client{Transport: transport}).Do}
}

// newRetryable keeps the library's defaults, but for its log of every request.
func newRetryable(url string) library {
	client := retryablehttp.NewClient()
	client.Logger = nil
	return handwritten{url, func(req *http.Request) (*http.Response, error) {
		retryable, err := retryablehttp.FromRequest(req)
		if err != nil {
			return nil, err
		}
		return client.Do(retryable)
	}}
}

func (h handwritten) call(ctx context.Context, method, path string, in *request) (*answer, error) {
	if in == nil {
		return h.exchange(ctx, method, path, "", nil, 0)
	}
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	return h.exchange(ctx, method, path, "application/json", bytes.NewReader(body), int64(len(body)))
}

func (h handwritten) upload(ctx context.Context, content io.Reader, size int64) error {
	var framing bytes.Buffer
	form := multipart.NewWriter(&framing)
	_, err := form.CreateFormFile("file", "upload")
	head := framing.Len()
	if err := errors.Join(err, form.Close()); err != nil {
		return err
	}
	if size >= 0 {
		size += int64(framing.Len())
	}
	body := io.MultiReader(bytes.NewReader(framing.Bytes()[:head]), content, bytes.NewReader(framing.Bytes()[head:]))
	return decoded(h.exchange(ctx, "POST", "files", form.FormDataContentType(), body, size))
}

func (h handwritten) exchange(ctx context.Context, method, path, contentType string, body io.Reader, size int64) (*answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, h.url+"/v1/"+path, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = size
	req.Header.Set("Authorization", "Bearer "+apiKey)
	if method == http.MethodPost {
		req.Header.Set("Idempotency-Key", uuid.NewString())
	}
	if body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := h.send(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return nil, errors.Join(err, errors.New(resp.Status))
	}
	var a answer
	return &a, json.Unmarshal(data, &a)
}
