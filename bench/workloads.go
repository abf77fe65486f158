//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

type workload struct {
	name     string
	calls    int // in each round
	together int // calls in each burst; 0 means one after another
	segments int
	warmHeap bool  // the client has just done the same work, and still holds the pages
	sends    int64 // at least this many bytes in each call
	prepare  func(dir string) error
	call     func(context.Context, client) error
}

func workloads() []workload {
	method := func(name string, f func(client, context.Context) error) workload {
		return workload{name: name, calls: 5000, call: func(ctx context.Context, c client) error { return f(c, ctx) }}
	}
	burst := method("CreateAnalysis, bursts of 64", client.createAnalysis)
	burst.calls, burst.together = 6400, 64
	repeated := file{size: 256 << 20}.workload("UploadFile, 256 MiB, warm heap", 2, client.upload)
	repeated.warmHeap = true
	return []workload{
		method("CreateAnalysis", client.createAnalysis),
		burst,
		method("GetAnalysis", client.getAnalysis),
		method("CancelAnalysis", client.cancelAnalysis),
		method("WaitForAnalysis, finished", client.waitForAnalysis),
		method("Do", client.do),
		text("DetectText, 1 KiB, 10 segments", 1<<10, 10, 3000),
		text("DetectText, 1 MiB, 10 segments", 1<<20, 10, 50),
		text("DetectText, 1 KiB, 10,000 segments", 1<<10, 10_000, 30),
		file{size: 20 << 10}.workload("SubmitFile, 20 KiB", 1500, client.submitFile),
		file{size: 20 << 10}.workload("UploadFile, 20 KiB", 2000, client.upload),
		file{size: 3 << 20, fresh: true}.workload("UploadFile, 3 MiB, just written", 60, client.upload),
		file{size: 256 << 20}.workload("UploadFile, 256 MiB", 2, client.upload),
		repeated,
		file{size: 1 << 30}.workload("UploadFile, 1 GiB", 1, client.upload),
		file{size: 20 << 10, stream: true}.workload("UploadFile, 20 KiB stream", 2000, client.upload),
		file{size: 256 << 20, stream: true}.workload("UploadFile, 256 MiB stream", 1, client.upload),
	}
}

func text(name string, size int, segments int, calls int) workload {
	const sample = "The adjuster wrote \"no damage\" on page 3.\nLe colis est arrivé écrasé. 包裹于周二送达。 وصل الطرد يوم الثلاثاء. "
	content := strings.ToValidUTF8(strings.Repeat(sample, size/len(sample)+1)[:size], "")
	return workload{name: name, calls: calls, segments: segments, sends: int64(len(content)),
		call: func(ctx context.Context, c client) error { return c.detectText(ctx, content) }}
}

type file struct {
	size   int64
	fresh  bool // its modification time cannot yet vouch for it
	stream bool // it can be read only once
}

func (f file) workload(name string, calls int, send func(client, context.Context, io.Reader, int64) error) workload {
	var path string
	prepare := func(dir string) error {
		path = filepath.Join(dir, "upload")
		out, err := os.Create(path)
		if err != nil {
			return err
		}
		_, err = io.CopyN(out, rand.NewChaCha8([32]byte{}), f.size)
		modified := time.Now().Add(-time.Hour)
		if f.fresh {
			modified = time.Now().Add(time.Hour) // so that it stays fresh through the run
		}
		return errors.Join(err, out.Sync(), out.Close(), os.Chtimes(path, modified, modified))
	}
	return workload{name: name, calls: calls, sends: f.size, prepare: prepare, call: func(ctx context.Context, c client) error {
		in, err := os.Open(path)
		if err != nil {
			return err
		}
		defer in.Close()
		if f.stream {
			return send(c, ctx, struct{ io.Reader }{in}, -1)
		}
		return send(c, ctx, in, f.size)
	}}
}

func (w workload) run(ctx context.Context, c client, calls int) error {
	if w.together == 0 {
		for range calls {
			if err := w.call(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}
	errs := make([]error, w.together)
	for ; calls > 0 && errors.Join(errs...) == nil; calls -= w.together {
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { errs[i] = w.call(ctx, c) })
		}
		wg.Wait()
	}
	return errors.Join(errs...)
}
