package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
)

func catchSignals() <-chan os.Signal {
	// Ctrl-C also ends a tee that reads the output, and the next message must not end this program with it.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return signals
}

// watchSignals turns the first two signals into a run's interrupts, until stop is called.
func watchSignals(signals <-chan os.Signal, say func(string)) (_ check.Interrupts, stop func()) {
	second, endSecond := context.WithCancel(context.Background())
	first, endFirst := context.WithCancelCause(second)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer endSecond()
		select {
		case <-signals:
			endFirst(errors.New("interrupted"))
			say("Finishing the requests under way, so that no paid answer is lost. Interrupt again to stop at once.")
		case <-second.Done():
			endFirst(nil)
		}
		select {
		case <-signals:
			signal.Reset(os.Interrupt, syscall.SIGTERM) // a third one ends even a program that hangs on a share
		case <-second.Done():
		}
	})
	return check.Interrupts{First: first, Second: second}, func() {
		endSecond()
		watcher.Wait()
	}
}
