//go:build unix

package main

import (
	"context"
	"errors"
	"io"

	"github.com/fileverity/fileverity-go"
)

const (
	apiKey = "fv_test_bench"
	model  = "fvimg-2"
	fileID = "file_8Hk2pQ4vN9sL1xR7cW3mY6zB"
)

// A client does each kind of work as a user of that library would, and decodes the answer.
type client interface {
	createAnalysis(ctx context.Context) error
	getAnalysis(ctx context.Context) error
	cancelAnalysis(ctx context.Context) error
	detectText(ctx context.Context, text string) error
	// upload is given a file, or a stream with a size of -1.
	upload(ctx context.Context, content io.Reader, size int64) error
	submitFile(ctx context.Context, content io.Reader, size int64) error
	waitForAnalysis(ctx context.Context) error
	do(ctx context.Context) error
}

// contenders starts with the floor. Each is given the URL that comes before "/v1".
var contenders = []struct {
	name string
	new  func(url string) client
}{
	{"net/http", func(url string) client { return peer{newBare(url)} }},
	{"fileverity", newSDK},
	{"retryablehttp", func(url string) client { return peer{newRetryable(url)} }},
	{"openai-go", func(url string) client { return peer{newOpenAI(url)} }},
	{"stripe-go", func(url string) client { return peer{newStripe(url)} }},
}

type sdk struct{ *fileverity.Client }

func newSDK(url string) client {
	c, err := fileverity.NewClient(fileverity.WithAPIKey(apiKey), fileverity.WithBaseURL(url+"/v1"))
	if err != nil {
		panic(err)
	}
	return sdk{c}
}

func errorOf[T any](_ T, err error) error { return err }

func (c sdk) createAnalysis(ctx context.Context) error {
	return errorOf(c.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: model, File: fileID}))
}
func (c sdk) getAnalysis(ctx context.Context) error     { return errorOf(c.GetAnalysis(ctx, "a")) }
func (c sdk) cancelAnalysis(ctx context.Context) error  { return errorOf(c.CancelAnalysis(ctx, "a")) }
func (c sdk) waitForAnalysis(ctx context.Context) error { return errorOf(c.WaitForAnalysis(ctx, "a")) }

func (c sdk) detectText(ctx context.Context, text string) error {
	return errorOf(c.DetectText(ctx, fileverity.DetectTextParams{Text: text}))
}

func (c sdk) upload(ctx context.Context, content io.Reader, _ int64) error {
	return errorOf(c.UploadFile(ctx, fileverity.UploadFileParams{Source: fileverity.FromReader("upload", content)}))
}

func (c sdk) submitFile(ctx context.Context, content io.Reader, _ int64) error {
	upload := fileverity.UploadFileParams{Source: fileverity.FromReader("upload", content)}
	return errorOf(c.SubmitFile(ctx, fileverity.SubmitFileParams{Upload: upload, Model: model}))
}

func (c sdk) do(ctx context.Context) error {
	return errorOf(c.Do(ctx, "POST", "/analyses", &request{Model: model, File: fileID}, &answer{}))
}

type request struct {
	Model string `json:"model,omitempty"`
	File  string `json:"file,omitempty"`
	Text  string `json:"text,omitempty"`
}

type answer struct {
	ID         string  `json:"id"`
	Status     string  `json:"status"`
	Model      string  `json:"model"`
	File       string  `json:"file"`
	Verdict    string  `json:"verdict"`
	AIFraction float64 `json:"ai_fraction"`
	Segments   []struct {
		Start int     `json:"start"`
		End   int     `json:"end"`
		Score float64 `json:"score"`
	} `json:"segments"`
}

// A library is what the floor or a peer offers: a JSON call and an upload.
type library interface {
	call(ctx context.Context, method, path string, in *request) (*answer, error)
	upload(ctx context.Context, content io.Reader, size int64) error
}

type peer struct{ library }

func decoded(a *answer, err error) error {
	if err == nil && a.ID == "" && len(a.Segments) == 0 {
		return errors.New("the answer was not decoded")
	}
	return err
}

func (p peer) createAnalysis(ctx context.Context) error {
	return decoded(p.call(ctx, "POST", "analyses", &request{Model: model, File: fileID}))
}

func (p peer) getAnalysis(ctx context.Context) error {
	return decoded(p.call(ctx, "GET", "analyses/a", nil))
}

func (p peer) cancelAnalysis(ctx context.Context) error {
	return decoded(p.call(ctx, "POST", "analyses/a/cancel", nil))
}

func (p peer) detectText(ctx context.Context, text string) error {
	return decoded(p.call(ctx, "POST", "text/detections", &request{Text: text}))
}

func (p peer) submitFile(ctx context.Context, content io.Reader, size int64) error {
	return errors.Join(p.upload(ctx, content, size), p.createAnalysis(ctx))
}

func (p peer) waitForAnalysis(ctx context.Context) error { return p.getAnalysis(ctx) }
func (p peer) do(ctx context.Context) error              { return p.createAnalysis(ctx) }
