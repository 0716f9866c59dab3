package staging

import (
	"runtime/debug"

	"github.com/draftgate/draftgate/kernels"
)

// Fit returns how many of the rounds, and at least one, can be verified
// together within a limit on their dense host rows, and the bytes of those rows.
func Fit(rounds []kernels.Round, limitBytes int) (count, hostBytes int) {
	for i := range rounds {
		r := &rounds[i]
		bytes := denseHostBytes(r.Logits) + denseHostBytes(r.Mask) + denseHostBytes(r.DraftProbs) + denseHostBytes(r.DraftLogits)
		if i > 0 && hostBytes+bytes > limitBytes {
			return i, hostBytes
		}
		hostBytes += bytes
	}
	return len(rounds), hostBytes
}

func denseHostBytes(rows []kernels.Row) (bytes int) {
	for i := range rows {
		if row := &rows[i]; row.Device() == "" && !row.IsSparse() {
			bytes += row.Len() * row.Type().Size()
		}
	}
	return bytes
}

// Guard runs work, and reports whether it ended by touching memory that is no
// longer there, as a mapped file that has shrunk is not.
func Guard(work func() error) (faulted bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, faulted = cause.(interface{ Addr() uintptr }); cause != nil && !faulted {
			panic(cause)
		}
	}()
	return false, work()
}
