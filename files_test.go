package fileverity_test

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestFileNamesArriveIntact(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client()
	for name, want := range map[string]string{
		`my "best" photo; v2.jpg`: `my "best" photo; v2.jpg`,
		"ảnh 照片 صورة 😀.jpg":       "ảnh 照片 صورة 😀.jpg",
		`back\slash 100%.jpg`:     `back\slash 100%.jpg`,
		"/home/someone/a.jpg":     "a.jpg",
		`C:\fakepath\a.jpg`:       "a.jpg",
		"a\r\nContent-Type: evil": "a%0D%0AContent-Type: evil",
		"caf\xe9.jpg":             "caf%E9.jpg",
	} {
		require.NoError(t, ErrorOf(client.UploadFile(t.Context(), From(fileverity.FromBytes(name, []byte("\xff\xd8\xff"))))))
		assert.Equal(t, want, LastRequest(srv).Upload.FileName)
		assert.Equal(t, "image/jpeg", LastRequest(srv).Upload.ContentType)
	}
}

func TestContentTypes(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client()
	for _, tc := range []struct{ name, content, override, want string }{
		{"scan", "%PDF-1.7", "", "application/pdf"},
		{"IMG.HEIC", "\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic", "", "image/heic"},
		{"IMG", "\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic", "", "image/heic"},
		{"IMG.jpg", "\x00\x00\x00\x18ftypmif1\x00\x00\x00\x00mif1heix", "", "image/heic"},
		{"photo.mp4", "\x00\x00\x00\x1cftypavif\x00\x00\x00\x00avifmif1miaf", "", "image/avif"},
		{"a.heif", "\x00\x00\x00\x14ftypmif1\x00\x00\x00\x00mif1heic", "", "image/heif"},
		{"clip", "\x00\x00\x00\x14ftypmp42\x00\x00\x00\x00isomavif", "", "video/mp4"},
		{"converted.heic", "\xff\xd8\xff\xe0", "", "image/jpeg"},
		{"a.docx", "PK\x03\x04", "", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"},
		{"memo.m4a", "\x00\x00\x00\x18ftypM4A \x00\x00\x00\x00mp42isom", "", "audio/mp4"},
		{"a.unknown", "\x00\x01", "", "application/octet-stream"},
		{"a.jpg", "\xff\xd8\xff", "image/x-own", "image/x-own"},
	} {
		params := fileverity.UploadFileParams{Source: fileverity.FromBytes(tc.name, []byte(tc.content)), ContentType: tc.override}
		require.NoError(t, ErrorOf(client.UploadFile(t.Context(), params)))
		assert.Equal(t, tc.want, LastRequest(srv).Upload.ContentType, tc.name)
	}
}

func TestPartNameAndFields(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	fields := map[string]string{"purpose": "kiểm tra\r\n--x", "long": strings.Repeat("x", 200_000)}
	params := fileverity.UploadFileParams{Source: fileverity.FromBytes("a", []byte("a")), PartName: "document", Fields: fields}
	require.NoError(t, ErrorOf(srv.Client().UploadFile(t.Context(), params)))
	assert.Equal(t, "document", LastRequest(srv).Upload.PartName)
	assert.Equal(t, fields, LastRequest(srv).Upload.Fields)
}

func TestBadUploadsSendNothing(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	good := fileverity.FromBytes("a", []byte("a"))
	for hint, all := range map[string][]fileverity.UploadFileParams{
		"is missing": {{}, From(fileverity.FromReader("a", nil)), From(fileverity.FromReader("a", (*os.File)(nil)))},
		"no name":    {From(fileverity.FromBytes("", []byte("a"))), From(fileverity.FromBytes("dir/", []byte("a")))},
		"it is empty": {
			From(fileverity.FromBytes("a", nil)), From(fileverity.FromPath(WriteFile(t, "a", nil))),
			From(fileverity.FromReader("a", Stream(strings.NewReader("")))),
		},
		"directory":   {From(fileverity.FromPath(t.TempDir()))},
		"ContentType": {{Source: good, ContentType: "jpeg"}, {Source: good, ContentType: "a/b\r\nX: y"}},
		"in Fields":   {{Source: good, Fields: map[string]string{"file": ""}}, {Source: good, Fields: map[string]string{"a": "\xff"}}},
	} {
		for _, params := range all {
			RequireRefused(t, ErrorOf(srv.Client().UploadFile(t.Context(), params)), hint)
		}
	}
	_, err := srv.Client().UploadFile(t.Context(), From(fileverity.FromPath("no such photo.jpg")))
	RequireRefused(t, err, "no such photo.jpg")
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.Empty(t, srv.Requests())
}

func TestProgressRestartsWithEachAttempt(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		const size = 300_000
		srv.Inject(fvt.DropAfter())
		var attempts [][]int64
		_, err := srv.Client().UploadFile(t.Context(), fileverity.UploadFileParams{
			Source: fileverity.FromBytes("a", RandomBytes(size)),
			Progress: func(sent, total int64) {
				assert.EqualValues(t, size, total)
				if sent == 0 {
					attempts = append(attempts, nil)
				}
				attempts[len(attempts)-1] = append(attempts[len(attempts)-1], sent)
			},
		})
		require.NoError(t, err)
		require.Len(t, attempts, 2)
		for _, sent := range attempts {
			assert.IsIncreasing(t, sent)
			assert.EqualValues(t, size, slices.Max(sent))
		}
	})
}

func TestASlowRequestThatMovesNeverTimesOut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := NewMock(t, Answers(func(req *http.Request) (*http.Response, error) {
			for err := error(nil); err == nil && req.Context().Err() == nil; time.Sleep(time.Minute) {
				_, err = req.Body.Read(make([]byte, 32<<10))
			}
			time.Sleep(5 * time.Minute) // what was buffered on the way drains
			if err := req.Context().Err(); err != nil {
				return nil, err
			}
			return Answer(200, `{"id":"a","verdict":"v","ai_fraction":0}`)(req)
		}))
		require.NoError(t, ErrorOf(m.UploadFile(t.Context(), From(fileverity.FromBytes("a", RandomBytes(1<<20))))))
		require.NoError(t, ErrorOf(m.DetectText(t.Context(), fileverity.DetectTextParams{Text: strings.Repeat("a", 1<<20)})))
		assert.Len(t, m.Sent, 2)
		assert.Greater(t, m.Sent[1], 30*time.Minute)
	})
}

func TestAStalledUploadIsRetried(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		srv.Inject(fvt.Stall())
		data := RandomBytes(8 << 20)
		client := srv.Client()
		file, err := client.UploadFile(t.Context(), From(fileverity.FromBytes("a", data)), fileverity.WithAttemptTimeout(time.Second))
		require.NoError(t, err)
		assert.GreaterOrEqual(t, file.Response.Attempts, 2)
		assert.Equal(t, HashOf(data), LastRequest(srv).Upload.SHA256)
		assert.Len(t, srv.Runs(), 1)
	})
}

func TestAnEarlyRefusalComesBackAsItsStatus(t *testing.T) {
	t.Parallel()
	source := fileverity.FromBytes("a", RandomBytes(16<<20))
	for _, status := range []int{401, 413, 429} {
		hangingUpAfter := func(read int64) *fileverity.Client {
			return HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.CopyN(io.Discard, r.Body, read)
				_ = Hijack(w, fmt.Sprintf("HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}", status)).Close()
			})
		}
		h2 := NewServer(t, fvt.WithHTTP2())
		h2.InjectRandom(1, 1, fvt.Status(status))
		for _, client := range []*fileverity.Client{hangingUpAfter(0), hangingUpAfter(50_000), h2.Client()} {
			failure := FailureOf(t, ErrorOf(client.UploadFile(t.Context(), From(source))))
			assert.Equal(t, status, failure.StatusCode)
			assert.Equal(t, fileverity.OutcomeNotRun, failure.Outcome)
		}
	}
}

func TestARefusalOutlivesAResetOverTLS(t *testing.T) {
	t.Parallel()
	srv := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = Hijack(w, "HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}").Close()
	}))
	defer srv.Close()
	client, source := NewClient(t, srv.URL, Trusting(srv), QuickRetries()), fileverity.FromBytes("a", RandomBytes(16<<20))
	lost := 0
	for range 100 {
		failure := FailureOf(t, ErrorOf(client.UploadFile(t.Context(), From(source))))
		require.Equal(t, 401, failure.StatusCode)
		lost += failure.Attempts - 1
	}
	assert.LessOrEqual(t, lost, 2, "a write's error must not beat the answer that is waiting")
}

func TestAnUploadAsksForNoRoundTripOfItsOwn(t *testing.T) {
	t.Parallel()
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Expect") != "" {
			w.WriteHeader(http.StatusExpectationFailed)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		WriteAnalysis(w, r)
	})
	file, err := client.UploadFile(t.Context(), From(fileverity.FromBytes("a", RandomBytes(5<<20))))
	require.NoError(t, err)
	assert.Equal(t, 1, file.Response.Attempts)
}

// Not parallel, since it counts the allocations of the whole process.
func TestUploadMemoryIsFlat(t *testing.T) {
	const size = 256 << 20
	path := WriteFile(t, "video", nil)
	require.NoError(t, os.Truncate(path, size))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var received atomic.Int64
	client := HandlerClient(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received.Store(n)
		_, _ = io.WriteString(w, AnalysisJSON)
	})

	for _, source := range []fileverity.Source{fileverity.FromPath(path), fileverity.FromReader("video", Stream(file))} {
		assert.Less(t, AllocatedBy(func() { require.NoError(t, ErrorOf(client.UploadFile(t.Context(), From(source)))) }), uint64(1<<20))
		assert.Greater(t, received.Swap(0), int64(size))
	}
}

func FuzzMultipartNames(f *testing.F) {
	for _, seed := range []string{"a.jpg", `"; name="x`, "a\r\n\r\nb", `a\`, `\"`, "照片", "\xff\x00", "a/b"} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, fileName, partName string) {
		var body []byte
		var header http.Header
		m := NewMock(t, Answers(func(req *http.Request) (*http.Response, error) {
			body, _ = io.ReadAll(req.Body)
			header = req.Header
			assert.Len(t, body, int(req.ContentLength))
			return Created()(req)
		}))
		fileName, partName = "x"+fileName+"x", "x"+partName
		require.NoError(t, ErrorOf(m.UploadFile(t.Context(), fileverity.UploadFileParams{Source: fileverity.FromBytes(fileName, []byte("content")), PartName: partName})))

		_, params, err := mime.ParseMediaType(header.Get("Content-Type"))
		require.NoError(t, err)
		form := multipart.NewReader(bytes.NewReader(body), params["boundary"])
		part, err := form.NextPart()
		require.NoError(t, err)
		require.Len(t, part.Header, 2)
		content, err := io.ReadAll(part)
		require.NoError(t, err)
		require.Equal(t, "content", string(content))
		require.Equal(t, io.EOF, ErrorOf(form.NextPart()))
		require.NotEmpty(t, part.FileName())

		if both := fileName + partName; utf8.ValidString(both) && !strings.ContainsFunc(both, unicode.IsControl) && !strings.ContainsAny(fileName, "/:") && !strings.Contains(both, `"`) {
			require.Equal(t, []string{fileName, partName}, []string{part.FileName(), part.FormName()})
		}
	})
}
