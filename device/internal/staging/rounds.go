package staging

import (
	"cmp"
	"runtime/debug"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// LimitBytes bounds the host rows that are on the device at one time. A call with more runs in parts.
const LimitBytes = 256 << 20

// Verifier runs the rules on an accelerator whose row operations place host rows in an area.
type Verifier struct {
	name   string
	device rowop.Device
	area   *Area
	rules  *rules.Verifier
}

// NewVerifier returns the verifier of the device that has this name.
func NewVerifier(name string, device rowop.Device, area *Area) *Verifier {
	return &Verifier{name: name, device: device, area: area, rules: rules.NewVerifier(name, device)}
}

// Verify overwrites verdicts[i] with the outcome of rounds[i].
func (v *Verifier) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	for len(rounds) > 0 {
		count, hostBytes := fit(rounds)
		if err := v.verify(rounds[:count], verdicts[:count], chooseLookahead(count, hostBytes)); err != nil {
			return err
		}
		rounds, verdicts = rounds[count:], verdicts[count:]
	}
	return nil
}

// chooseLookahead weighs the wait for one more launch against rows read in vain.
func chooseLookahead(rounds, hostBytes int) int {
	if hostBytes > 1<<20 {
		return 0
	}
	return max(1, min(128/rounds, 32))
}

// verify fails only the rounds whose host memory has gone, which it finds by running each alone.
func (v *Verifier) verify(rounds []kernels.Round, verdicts []kernels.Verdict, lookahead int) error {
	v.rules.Lookahead = lookahead
	faulted, err := v.area.Use(func() error { return v.rules.Verify(rounds, verdicts) })
	if err != nil || !faulted {
		return err
	}
	v.rules = rules.NewVerifier(v.name, v.device)
	if len(rounds) == 1 && lookahead == 0 {
		verdicts[0].Reset()
		verdicts[0].Generator, verdicts[0].Err = rounds[0].Request.Generator, memoryGone()
		return nil
	}
	for i := range rounds {
		if err := v.verify(rounds[i:i+1], verdicts[i:i+1], 0); err != nil {
			return err
		}
	}
	return nil
}

func memoryGone() *kernels.Error {
	return kernels.Errorf(kernels.Incomplete, "a row lies in host memory that is no longer there, expected a mapped file to keep its size")
}

// Use runs work that places host data on the device, and forgets that data afterwards.
func (a *Area) Use(work func() error) (faulted bool, err error) {
	if faulted, err = Guard(work); faulted || err != nil {
		err = cmp.Or(err, a.link.Wait())
	}
	// Blocks are seldom full, so rows within the bound may take up to twice as much.
	return faulted, cmp.Or(err, a.Reset(2*LimitBytes))
}

// MaskInParts calls mask for runs of the job's rows, each of which fits in the area.
func (a *Area) MaskInParts(job *rowop.Bitmask, mask func(first, count int) error) error {
	count := job.Logits.Rows
	if job.Rows != nil {
		count = len(job.Rows)
	}
	step := count
	if job.Logits.Data.Device() == "" || job.Mask.Data.Device() == "" {
		step = max(1, LimitBytes/(4*(job.Logits.Width+job.Mask.Width)))
	}
	for first := 0; first < count; first += step {
		if faulted, err := a.Use(func() error { return mask(first, min(step, count-first)) }); err != nil {
			return err
		} else if faulted {
			return memoryGone()
		}
	}
	return nil
}

// RowIndex returns the i-th row that a job masks.
func RowIndex(job *rowop.Bitmask, i int) int {
	if job.Rows == nil {
		return i
	}
	return int(job.Rows[i])
}

// Locate returns a row's address on the device, where a host row is put the first time it is asked for.
func (a *Area) Locate(row *kernels.Row) uint64 {
	if row.Device() != "" {
		return row.Addr()
	}
	return a.Share(row.Bytes(), row.Type().Size())
}

// fit returns how many of the rounds, and at least one, can be verified together, and the bytes of their dense host rows.
func fit(rounds []kernels.Round) (count, hostBytes int) {
	for i := range rounds {
		r := &rounds[i]
		bytes := denseHostBytes(r.Logits) + denseHostBytes(r.Mask) + denseHostBytes(r.DraftProbs) + denseHostBytes(r.DraftLogits)
		if i > 0 && hostBytes+bytes > LimitBytes {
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
