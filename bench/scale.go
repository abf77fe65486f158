//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

// measureAtScale times what no peer has. Each row runs once.
func measureAtScale(srv *server, dir string, only *regexp.Regexp) error {
	fmt.Println()
	for _, row := range []struct {
		name    string
		measure func() (string, error)
	}{
		{"batch, 100 files", func() (string, error) { return measureBatch(dir, 100) }},
		{"batch, 1,000 files", func() (string, error) { return measureBatch(dir, 1000) }},
		{"batch, 10,000 files", func() (string, error) { return measureBatch(dir, 10_000) }},
		{"batch, 100,000 files", func() (string, error) { return measureBatch(dir, 100_000) }},
		{"test server, 10,000 calls, 64 at once", func() (string, error) { return measureCrowd(10_000, 64, 0) }},
		{"test server, 100,000 calls, 640 at once", func() (string, error) { return measureCrowd(100_000, 640, 0) }},
		{"limit of 50/s, 500 calls, 250 at once", func() (string, error) { return measureCrowd(500, 250, 50) }},
		{"upload of 2.5 GiB", func() (string, error) { return measureHuge(srv, srv.TLS, dir) }},
	} {
		if only.MatchString(row.name) {
			result, err := row.measure()
			if err != nil {
				return fmt.Errorf("%s: %w", row.name, err)
			}
			fmt.Printf("%-40s %s\n", row.name, result)
		}
	}
	return nil
}

func measureHuge(srv *server, url, dir string) (string, error) {
	w := file{size: 2560 << 20}.workload("", 1, client.upload)
	if err := w.prepare(dir); err != nil {
		return "", err
	}
	floor, floorErr := measure(w, peer{newBare(url)}, srv)
	s, err := measure(w, newSDK(url), srv)
	return fmt.Sprintf("%s, %s allocated; net/http: %s, %s", duration(s.wall), size(s.bytes), duration(floor.wall), size(floor.bytes)),
		errors.Join(floorErr, err)
}

func measureCrowd(calls, goroutines, perSecond int) (string, error) {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetRateLimit(perSecond)
	c, err := fileverity.NewClient(fileverity.WithAPIKey(apiKey), fileverity.WithBaseURL(srv.URL))
	if err != nil {
		return "", err
	}
	var failed atomic.Int64
	took := fromGoroutines(goroutines, calls, func(int) {
		if (sdk{c}).createAnalysis(context.Background()) != nil {
			failed.Add(1)
		}
	})
	rejected := slices.DeleteFunc(srv.Requests(), func(r fileveritytest.Request) bool { return r.StatusCode != 429 })
	return fmt.Sprintf("%.2f s, %d failed, %d charges, %d rejections", took.Seconds(), failed.Load(), len(srv.Charges()), len(rejected)), nil
}

// measureBatch runs the real program over files of 2 KiB, half of them text, and then again with nothing left to do.
func measureBatch(dir string, files int) (string, error) {
	program, folder := filepath.Join(dir, "batch"), filepath.Join(dir, fmt.Sprint(files))
	if out, err := exec.Command("go", "build", "-o", program, "github.com/fileverity/fileverity-go/examples/batch").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	for i := range files {
		path := filepath.Join(folder, fmt.Sprint(i/1000), fmt.Sprint(i, []string{".jpg", ".txt"}[i%2]))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, fmt.Appendf(nil, "%2048d", i), 0o600)); err != nil {
			return "", err
		}
	}
	srv := fileveritytest.NewServer()
	defer srv.Close()
	srv.SetStatuses("queued", "completed")

	var passes []string
	for range 2 {
		cmd := exec.Command(program, "-run", "bench", "-out", folder+".jsonl", folder)
		cmd.Env = append(os.Environ(), "FILEVERITY_API_KEY="+apiKey, "FILEVERITY_BASE_URL="+srv.URL)
		pass, err := watch(cmd)
		if err != nil {
			return "", err
		}
		passes = append(passes, pass)
	}
	return fmt.Sprintf("%s, %d charges; run again: %s", passes[0], len(srv.Charges()), passes[1]), nil
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// watch runs cmd and samples what it holds, where /proc tells.
func watch(cmd *exec.Cmd) (string, error) {
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	var descriptors, kibibytes int
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			return fmt.Sprintf("%.2f s, %d MiB, %d descriptors", time.Since(start).Seconds(), kibibytes>>10, descriptors), err
		case <-tick:
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", cmd.Process.Pid))
			descriptors = max(descriptors, len(open))
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if match := peakMemory.FindSubmatch(status); match != nil {
				_, _ = fmt.Sscan(string(match[1]), &kibibytes)
			}
		}
	}
}
