//go:build unix

package main

import (
	"context"
	"io"
	"net/http"

	"github.com/google/uuid"
	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/stripe/stripe-go/v85"
)

type openAI struct{ client openai.Client }

func newOpenAI(url string) library {
	// It refuses plain HTTP on loopback unless told. Over TLS, this option changes nothing.
	return &openAI{openai.NewClient(option.WithBaseURL(url+"/v1/"), option.WithAPIKey(apiKey), option.WithUnsafeAllowHTTP())}
}

// withKey adds the idempotency key that openai-go does not make by itself.
func withKey() option.RequestOption { return option.WithHeader("Idempotency-Key", uuid.NewString()) }

func (o *openAI) call(ctx context.Context, method, path string, in *request) (*answer, error) {
	var a answer
	switch {
	case method == http.MethodGet:
		return &a, o.client.Get(ctx, path, nil, &a)
	case in == nil:
		return &a, o.client.Post(ctx, path, nil, &a, withKey())
	}
	return &a, o.client.Post(ctx, path, in, &a, withKey())
}

func (o *openAI) upload(ctx context.Context, content io.Reader, _ int64) error {
	params := openai.FileNewParams{File: openai.File(content, "upload", "application/octet-stream"), Purpose: "vision"}
	return errorOf(o.client.Files.New(ctx, params, withKey()))
}

type stripeGo struct {
	client  *stripe.Client
	backend stripe.Backend
}

func newStripe(url string) library {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{URL: stripe.String(url), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull}})
	return stripeGo{stripe.NewClient(apiKey, stripe.WithBackends(backends)), backends.API}
}

// call uses /v2, where stripe-go sends JSON.
func (s stripeGo) call(ctx context.Context, method, path string, in *request) (*answer, error) {
	params := struct {
		stripe.Params `form:"*" json:"-"`
		*request      `form:"-"`
	}{stripe.Params{Context: ctx}, in}
	var out struct {
		stripe.APIResource
		answer
	}
	return &out.answer, s.backend.Call(method, "/v2/"+path, apiKey, &params, &out)
}

func (s stripeGo) upload(ctx context.Context, content io.Reader, _ int64) error {
	params := &stripe.FileCreateParams{FileReader: content, Filename: stripe.String("upload"), Purpose: stripe.String("identity_document")}
	return errorOf(s.client.V1Files.Create(ctx, params))
}
