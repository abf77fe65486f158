package contract

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/fileverity/fileverity-go"
)

func textParams(language int) fileverity.DetectTextParams {
	return fileverity.DetectTextParams{Text: strings.Repeat(texts[language], 20)}
}

// uploadParams makes a square picture of noise, which does not compress.
func uploadParams(seed byte, side int) fileverity.UploadFileParams {
	picture := image.NewGray(image.Rect(0, 0, side, side))
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(picture.Pix)
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, picture)
	return fileverity.UploadFileParams{Source: fileverity.FromBytes("contract.png", encoded.Bytes())}
}

func (p *probe) detect(language int, opts ...fileverity.CallOption) (*fileverity.TextDetection, error) {
	return p.client.DetectText(p.ctx, textParams(language), opts...)
}

func (p *probe) upload(seed byte, opts ...fileverity.CallOption) (*fileverity.File, error) {
	return p.client.UploadFile(p.ctx, uploadParams(seed, 64), opts...)
}

func (p *probe) submit() (*fileverity.Analysis, error) {
	return p.client.SubmitFile(p.ctx, fileverity.SubmitFileParams{Upload: uploadParams(1, 64), Model: model})
}

func withAnalysis(check func(p *probe, id string) error) func(*probe) error {
	return func(p *probe) error {
		analysis, err := p.submit()
		if err != nil {
			return unobserved("no analysis could be created: " + err.Error())
		}
		return check(p, analysis.ID)
	}
}

func replayCheck(holds func(first, second fileverity.Response) bool) func(*probe) error {
	return func(p *probe) error {
		key := newKey()
		first, second, err := twice(func() (*fileverity.TextDetection, error) { return p.detect(0, key) })
		if err != nil {
			return unobserved("no text could be checked: " + err.Error())
		}
		return expect(holds(first.Response, second.Response), "the replay's headers are otherwise")
	}
}

func expectMismatch(err error) error {
	return expect(errors.Is(err, fileverity.ErrIdempotencyMismatch) && rejectedWith(err, 409), "it ended with %v", err)
}

// accepted leaves the answer's shape to another claim.
func accepted(err error) error {
	if errors.Is(err, fileverity.ErrUnexpectedResponse) {
		return nil
	}
	return err
}

func rejectedWith(err error, status int) bool {
	var failure *fileverity.Error
	return errors.As(err, &failure) && failure.StatusCode == status
}

func newKey() fileverity.CallOption {
	return fileverity.WithIdempotencyKey(fileverity.NewIdempotencyKey())
}

func twice[T any](call func() (T, error)) (first, second T, err error) {
	if first, err = call(); err == nil {
		second, err = call()
	}
	return first, second, err
}

func after(err error, check func() error) error {
	if err != nil {
		return err
	}
	return check()
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func errorOf[T any](_ T, err error) error { return err }

type rewriter struct {
	next   http.RoundTripper
	change func(*http.Request)
}

func (r rewriter) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	r.change(req)
	return r.next.RoundTrip(req)
}

func rewriting(change func(*http.Request)) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper { return rewriter{next, change} }
}

// changeBoundary sends the same form in other bytes.
func changeBoundary(req *http.Request) {
	mediaType, boundary, _ := strings.Cut(req.Header.Get("Content-Type"), "boundary=")
	other := strings.Repeat("z", len(boundary))
	body, _ := io.ReadAll(req.Body)
	req.Header.Set("Content-Type", mediaType+"boundary="+other)
	req.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(boundary), []byte(other))))
}
