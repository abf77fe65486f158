package upload_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

func TestMain(m *testing.M) { Main(m) }

func formFile(t *testing.T, data []byte, maxMemory int64) multipart.File {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	part, err := w.CreateFormFile("photo", "a.jpg")
	require.NoError(t, err)
	_, _ = part.Write(data)
	require.NoError(t, w.Close())
	form, err := multipart.NewReader(&body, w.Boundary()).ReadForm(maxMemory)
	require.NoError(t, err)
	file, err := form.File["photo"][0].Open()
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, file.Close())
		assert.NoError(t, form.RemoveAll())
	})
	return file
}

func readers(t *testing.T, data []byte) map[string]io.Reader {
	prefixed := append([]byte("skip"), data...)
	file, err := os.Open(WriteFile(t, "a", prefixed))
	require.NoError(t, err)
	seeker := struct{ io.ReadSeeker }{bytes.NewReader(prefixed)}
	for _, s := range []io.Seeker{file, seeker} {
		require.NoError(t, ErrorOf(s.Seek(4, io.SeekStart)))
	}
	pipe, w, err := os.Pipe()
	require.NoError(t, err)
	go func() { _, _ = w.Write(data); _ = w.Close() }()
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(file.Close(), pipe.Close()), "the caller's reader is still open")
	})

	return map[string]io.Reader{
		"file at an offset": file, "seeker at an offset": seeker, "pipe": pipe,
		"form file in memory": formFile(t, data, 1<<30), "form file on disk": formFile(t, data, 0),
		"stream": iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(data))), "buffer": bytes.NewBuffer(data),
	}
}

func TestEverySourceSendsTheSameBytesInEveryAttempt(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		client := srv.Client()
		for _, size := range []int{1, 64 << 10, 256 << 10, 700_001} {
			data := RandomBytes(size)
			sources := map[string]fileverity.Source{"bytes": fileverity.FromBytes("a", data), "path": fileverity.FromPath(WriteFile(t, "a", data))}
			for name, r := range readers(t, data) {
				sources[name] = fileverity.FromReader("a", r)
			}
			for name, source := range sources {
				requests, runs := len(srv.Requests()), len(srv.Runs())
				srv.Inject(fvt.DropBefore(), fvt.CutBody())
				require.NoError(t, ErrorOf(client.UploadFile(t.Context(), From(source))), name)
				assert.Len(t, srv.Runs(), runs+1)
				require.Len(t, srv.Requests(), requests+3)
				for _, r := range srv.Requests()[requests:] {
					assert.Equal(t, HashOf(data), r.Upload.SHA256, "%s of %d bytes", name, size)
					length, _ := strconv.Atoi(r.Header.Get("Content-Length"))
					assert.Greater(t, length, size)
				}
			}
		}
	})
}

func TestASourceUsedAgainSendsTheSameBytesOrFails(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	client := srv.Client()
	for _, size := range []int{1000, 300_000} {
		for name, r := range readers(t, RandomBytes(size)) {
			params := From(fileverity.FromReader("a", r))
			first, err := client.UploadFile(t.Context(), params)
			require.NoError(t, err)
			again, err := client.UploadFile(t.Context(), params, fileverity.WithIdempotencyKey(first.Response.IdempotencyKey))
			if _, seeks := r.(io.Seeker); size >= 256<<10 && (!seeks || name == "pipe") {
				RequireRefused(t, err, "used up this stream")
				continue
			}
			require.NoError(t, err, name)
			assert.True(t, again.Response.Replayed)
			if _, seeks := r.(io.Seeker); seeks && name != "pipe" {
				rest, _ := io.ReadAll(r)
				assert.Len(t, rest, size, "%s stands where it stood", name)
			}
		}
	}

	path := WriteFile(t, "a", []byte("first"))
	params := From(fileverity.FromPath(path))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { assert.NoError(t, ErrorOf(client.UploadFile(t.Context(), params))) })
	}
	wg.Wait()
	require.NoError(t, os.WriteFile(path, []byte("second"), 0o600))
	RequireRefused(t, ErrorOf(client.UploadFile(t.Context(), params)), "it changed")
}

func TestAFileThatChangesIsNeverStored(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	overwrite := func(f *os.File) error { return ErrorOf(f.WriteAt([]byte("torn"), size-10)) }
	for name, tc := range map[string]struct {
		age    time.Duration
		change func(*os.File) error
	}{
		"truncated":   {time.Hour, func(f *os.File) error { return f.Truncate(size / 2) }},
		"appended to": {time.Hour, func(f *os.File) error { return ErrorOf(f.WriteAt([]byte("more"), size)) }},
		"overwritten": {time.Hour, overwrite},
		"overwritten within one tick of its clock": {-time.Minute, func(f *os.File) error {
			info, err := f.Stat()
			return errors.Join(err, overwrite(f), os.Chtimes(f.Name(), time.Time{}, info.ModTime()))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
				path := WriteFile(t, "a", RandomBytes(size))
				require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-tc.age)))
				writer, err := os.OpenFile(path, os.O_RDWR, 0)
				require.NoError(t, err)
				defer writer.Close()

				change := sync.OnceFunc(func() { assert.NoError(t, tc.change(writer)) })
				_, err = srv.Client().UploadFile(t.Context(), fileverity.UploadFileParams{Source: fileverity.FromPath(path), Progress: func(_, _ int64) { change() }})
				require.ErrorIs(t, err, fileverity.ErrInvalidArgument)
				require.ErrorContains(t, err, "it changed")
				failure := FailureOf(t, err)
				assert.Equal(t, []any{1, fileverity.OutcomeNotRun, false}, []any{failure.Attempts, failure.Outcome, failure.Retryable()})
				srv.Close() // waits for its handlers
				assert.Empty(t, srv.Runs())
			})
		})
	}
}

func TestBytesThatChangeBetweenAttemptsAreNotSent(t *testing.T) {
	t.Parallel()
	srv, data := NewServer(t), RandomBytes(1000)
	srv.Inject(fvt.DropAfter())
	client := srv.Client(fileverity.WithAttemptHook(func(context.Context, fileverity.Attempt) { data[999]++ }))
	_, err := client.UploadFile(t.Context(), From(fileverity.FromBytes("a", data)))
	require.ErrorContains(t, err, "it changed")
	assert.Equal(t, fileverity.OutcomeUnknown, FailureOf(t, err).Outcome, "the first attempt may have run")
	assert.Len(t, srv.Runs(), 1)
}

// faultyReaderAt calls fault in place of every read once it is armed.
type faultyReaderAt struct {
	*bytes.Reader
	armed bool
	fault func() error
}

func (r *faultyReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	if r.armed {
		return 0, r.fault()
	}
	return r.Reader.ReadAt(p, offset)
}

func failingMidUpload(fault func() error) fileverity.UploadFileParams {
	r := &faultyReaderAt{Reader: bytes.NewReader(RandomBytes(1 << 20)), fault: fault}
	return fileverity.UploadFileParams{Source: fileverity.FromReader("a", r), Progress: func(sent, _ int64) { r.armed = sent > 100_000 }}
}

func TestASourceThatFailsIsNotRetried(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		errDisk := errors.New("bad sector")
		_, err := srv.Client().UploadFile(t.Context(), failingMidUpload(func() error { return errDisk }))
		require.ErrorIs(t, err, errDisk)
		assert.Equal(t, 1, FailureOf(t, err).Attempts)
		assert.False(t, FailureOf(t, err).Retryable())

		download := From(fileverity.FromReader("a", io.MultiReader(bytes.NewReader(RandomBytes(1000)), iotest.ErrReader(io.ErrUnexpectedEOF))))
		RequireRefused(t, ErrorOf(srv.Client().UploadFile(t.Context(), download)), "unexpected EOF")
		RequireRefused(t, ErrorOf(srv.Client().UploadFile(t.Context(), download)), "used up")
		srv.Close()
		assert.Empty(t, srv.Runs())
	})
}

func TestASourceThatFailsForNowIsRetryable(t *testing.T) {
	t.Parallel()
	srv := NewServer(t)
	for _, cause := range []error{
		&os.PathError{Op: "open", Err: syscall.EMFILE}, &os.PathError{Op: "write", Err: syscall.ENOSPC}, &net.OpError{Op: "read", Err: syscall.ECONNRESET},
	} {
		for _, params := range []fileverity.UploadFileParams{From(fileverity.FromReader("a", iotest.ErrReader(cause))), failingMidUpload(func() error { return cause })} {
			_, err := srv.Client().UploadFile(t.Context(), params)
			require.ErrorIs(t, err, cause)
			assert.NotErrorIs(t, err, fileverity.ErrInvalidArgument)
			assert.True(t, FailureOf(t, err).Retryable())
			assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)
		}
	}
	srv.Close()
	assert.Empty(t, srv.Runs())
}

type panicking struct{}

func (panicking) Read([]byte) (int, error) { panic("mine") }

func TestAPanicInTheCallersCodeReachesTheCaller(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		good := fileverity.FromBytes("a", RandomBytes(300_000))
		for _, params := range []fileverity.UploadFileParams{
			{Source: good, Progress: func(_, _ int64) { panic("mine") }},
			From(fileverity.FromReader("a", io.MultiReader(bytes.NewReader(RandomBytes(300_000)), panicking{}))),
			failingMidUpload(func() error { panic("mine") }),
		} {
			assert.PanicsWithValue(t, "mine", func() { _, _ = srv.Client().UploadFile(t.Context(), params) })
		}
		client := srv.Client(Intercept(func(http.RoundTripper, *http.Request) (*http.Response, error) { panic("mine") }))
		assert.PanicsWithValue(t, "mine", func() { _, _ = client.UploadFile(t.Context(), From(good)) })

		require.NoError(t, ErrorOf(srv.Client().UploadFile(t.Context(), From(good))))
		assert.Len(t, srv.Runs(), 1)
	})
}

func TestABlockedSourceDoesNotHoldTheCall(t *testing.T) {
	t.Parallel()
	OnBothProtocols(t, func(t *testing.T, srv *fvt.Server) {
		silent, w := io.Pipe()
		defer w.Close()
		_, err := srv.Client().UploadFile(Timeout(t, 20*time.Millisecond), From(fileverity.FromReader("a", silent)))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, fileverity.OutcomeNotRun, FailureOf(t, err).Outcome)

		ctx, cancel := context.WithCancel(t.Context())
		_, err = srv.Client().UploadFile(ctx, failingMidUpload(func() error { cancel(); return ErrorOf(silent.Read(make([]byte, 1))) }))
		require.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, srv.Runs())
	})
}

func TestTheSpoolIsBoundedAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	srv := NewServer(t)
	const limit = 1 << 20
	upload := func(r io.Reader) error {
		return ErrorOf(srv.Client().UploadFile(t.Context(), From(fileverity.FromReader("a", r)), fileverity.WithMaxSpoolBytes(limit)))
	}
	RequireRefused(t, upload(Endless{}), "WithMaxSpoolBytes")
	RequireRefused(t, upload(io.LimitReader(Endless{}, limit+1)), "the limit is 1048576 bytes")
	sized := bytes.NewBuffer(make([]byte, limit+1))
	RequireRefused(t, upload(sized), "WithMaxSpoolBytes")
	assert.Equal(t, limit+1, sized.Len(), "a known length is refused unread")

	require.NoError(t, upload(io.LimitReader(Endless{}, limit)))
	require.NoError(t, upload(bytes.NewReader(make([]byte, 2*limit))), "what can be read twice has no limit")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
