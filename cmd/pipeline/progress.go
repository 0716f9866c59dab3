package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

const (
	// A job that ends within progressDelay shows nothing.
	progressDelay    = 500 * time.Millisecond
	progressInterval = 200 * time.Millisecond
	clearLine        = "\r\x1b[K"
)

// showProgress keeps a line on a terminal up to date until end is called. On anything else it writes nothing.
func showProgress(w io.Writer, progress func() (done, total int64)) (end func()) {
	file, isFile := w.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return func() {}
	}
	return drawProgress(w, progress)
}

func drawProgress(w io.Writer, progress func() (done, total int64)) (end func()) {
	stop := make(chan struct{})
	stopped := make(chan struct{})
	start := time.Now()
	go func() {
		defer close(stopped)
		for wait := progressDelay; ; wait = progressInterval {
			select {
			case <-time.After(wait):
				done, total := progress()
				fmt.Fprint(w, clearLine+progressLine(done, total, time.Since(start))+"\r")
			case <-stop:
				if wait != progressDelay {
					fmt.Fprint(w, clearLine)
				}
				return
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}

func progressLine(done, total int64, elapsed time.Duration) string {
	if total == 0 || done == 0 {
		return fmt.Sprintf("%d MB read", done/1e6)
	}
	left := time.Duration(float64(elapsed) * float64(total-done) / float64(done))
	return fmt.Sprintf("%d%%, %d of %d MB, %v left", 100*done/total, done/1e6, total/1e6, left.Round(time.Second))
}
