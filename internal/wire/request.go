// Package wire knows what the Fileverity API looks like on the network: its endpoints, the bytes of each request,
// its headers and API key, and how to read its results and errors. It sends nothing, and decides nothing.
//
// A stored idempotency key works only with the bytes that it was first sent with, and journals store the hashes
// of requests. So both are fixed for good.
package wire

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

const textField = "text" // assumed

// Request is what a method wants sent. Its body is JSON, a file, or nothing.
type Request struct {
	Target
	// Model is the model that the request names, if it names one.
	Model string
	// File is nil unless the request is an upload.
	File *File
	// Err is what is wrong with the arguments that the request was made of. Such a request must not be sent.
	Err error

	json []byte
}

// DetectText is the request that checks a text.
func DetectText(text string, extra map[string]any) Request {
	body, err := encodeObject(extra, field{"Text", textField, text})
	return Request{Target: detectTextEndpoint.target(), json: body, Err: err}
}

// CreateAnalysis is the request that starts an analysis of an uploaded file.
func CreateAnalysis(model, fileID string, extra map[string]any) Request {
	body, err := encodeObject(extra, modelField(model), fileField(fileID))
	return Request{Target: createAnalysisEndpoint.target(), Model: model, json: body, Err: err}
}

func modelField(model string) field { return field{"Model", "model", model} }
func fileField(id string) field     { return field{"File", "file", id} }

// PendingCreate is the request of CreateAnalysis for a file that has no id yet.
type PendingCreate struct {
	Target
	model           string
	opening, ending string // the JSON before and after the file's field
}

// NewPendingCreate checks and encodes all but the file's id.
func NewPendingCreate(model string, extra map[string]any) (PendingCreate, error) {
	opening := bytes.NewBufferString("{")
	modelErr := modelField(model).writeTo(opening)
	ending, extraErr := encodeEnding(extra, modelField(model), fileField(""))
	return PendingCreate{createAnalysisEndpoint.target(), model, opening.String() + ",", ending}, cmp.Or(modelErr, extraErr)
}

// For completes the request.
func (p PendingCreate) For(fileID string) Request {
	body := bytes.NewBufferString(p.opening)
	err := fileField(fileID).writeTo(body)
	body.WriteString(p.ending)
	return Request{Target: p.Target, Model: p.model, json: body.Bytes(), Err: err}
}

// HashFor is the hash of the completed request.
func (p PendingCreate) HashFor(fileID string) string {
	req := p.For(fileID)
	return req.Hash()
}

// GetAnalysis is the request that reads an analysis.
func GetAnalysis(id string) Request {
	target, err := getAnalysisEndpoint.targetFor(id)
	return Request{Target: target, Err: err}
}

// CancelAnalysis is the request that stops an analysis. It has no body.
func CancelAnalysis(id string) Request {
	target, err := cancelAnalysisEndpoint.targetFor(id)
	return Request{Target: target, Err: err}
}

// Custom is a request to any path below the base URL, with in as its JSON body unless that is nil.
func Custom(method, path string, in any) Request {
	var req Request
	req.Target, req.Err = parseTarget(strings.ToUpper(method), path)
	if req.Err == nil && in != nil {
		req.json, req.Err = encodeValue("in", in)
	}
	return req
}

// Hash stands for the request in a journal. An upload's file must have been opened with its hash.
func (r *Request) Hash() string {
	if r.File != nil {
		return r.File.hash()
	}
	body := sha256.Sum256(r.json)
	return idemkey.Hash(r.EscapedPath, r.query, hex.EncodeToString(body[:]))
}
