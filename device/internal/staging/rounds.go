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
		count, bytes := fit(rounds, RoundBytes)
		if err := v.verify(rounds[:count], verdicts[:count], chooseLookahead(count, bytes)); err != nil {
			return err
		}
		rounds = rounds[count:]
		verdicts = verdicts[count:]
	}
	return nil
}

// chooseLookahead weighs the wait for one more launch against rows read in vain.
func chooseLookahead(rounds, stagedBytes int) int {
	if stagedBytes > 1<<20 {
		return 0
	}
	return max(1, min(128/rounds, 32))
}

// verify fails only the rounds whose host memory has gone, which it finds by running each alone.
func (v *Verifier) verify(rounds []kernels.Round, verdicts []kernels.Verdict, lookahead int) error {
	v.rules.Lookahead = lookahead
	faulted, err := v.use(func() error { return v.rules.Verify(rounds, verdicts) })
	if err != nil || !faulted {
		return err
	}
	if len(rounds) == 1 && lookahead == 0 {
		verdicts[0].Reset()
		verdicts[0].Generator = rounds[0].Request.Generator
		verdicts[0].Err = memoryGone()
		return nil
	}
	for i := range rounds {
		if err := v.verify(rounds[i:i+1], verdicts[i:i+1], 0); err != nil {
			return err
		}
	}
	return nil
}

// Draft overwrites drafts[i] with the next draft for inputs[i].
func (v *Verifier) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	for len(inputs) > 0 {
		count, _ := fit(inputs, func(input *kernels.DraftInput) int { return hostBytes(&input.Logits) })
		if err := v.draft(inputs[:count], drafts[:count]); err != nil {
			return err
		}
		inputs = inputs[count:]
		drafts = drafts[count:]
	}
	return nil
}

// draft fails only the inputs whose host memory has gone, as verify does.
func (v *Verifier) draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	faulted, err := v.use(func() error { return v.rules.Draft(inputs, drafts) })
	if err != nil || !faulted {
		return err
	}
	if len(inputs) == 1 {
		drafts[0] = kernels.Draft{Token: kernels.Padding, Err: memoryGone()}
		return nil
	}
	for i := range inputs {
		if err := v.draft(inputs[i:i+1], drafts[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// use is [Area.Use]. A fault leaves the rules in the middle of their work, so they are then replaced.
func (v *Verifier) use(work func() error) (faulted bool, err error) {
	faulted, err = v.area.Use(work)
	if faulted {
		v.rules = rules.NewVerifier(v.name, v.device)
	}
	return faulted, err
}

func memoryGone() *kernels.Error {
	return kernels.Errorf(kernels.Incomplete,
		"a row lies in host memory that is no longer there, expected a mapped file to keep its size")
}

// Use runs work that places host data on the device, and forgets that data afterwards.
func (a *Area) Use(work func() error) (faulted bool, err error) {
	faulted, err = Guard(work)
	if faulted || err != nil {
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
		faulted, err := a.Use(func() error { return mask(first, min(step, count-first)) })
		if err != nil {
			return err
		}
		if faulted {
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

// fit returns how many of the items, and at least one, can be on the device together, and the bytes that they need there.
func fit[T any](items []T, bytesOf func(*T) int) (count, total int) {
	for i := range items {
		bytes := bytesOf(&items[i])
		if i > 0 && total+bytes > LimitBytes {
			return i, total
		}
		total += bytes
	}
	return len(items), total
}

// RoundBytes returns the size of a round's dense host rows.
func RoundBytes(round *kernels.Round) (bytes int) {
	for _, rows := range [...][]kernels.Row{round.Logits, round.Mask, round.DraftProbs, round.DraftLogits} {
		for i := range rows {
			bytes += hostBytes(&rows[i])
		}
	}
	return bytes
}

// hostBytes is 0 for a row that is never copied: one on the device, or a sparse one.
func hostBytes(row *kernels.Row) int {
	if row.Device() != "" || row.IsSparse() {
		return 0
	}
	return row.Len() * row.Type().Size()
}

// Guard runs work, and reports whether it ended by touching memory that is no
// longer there, as a mapped file that has shrunk is not.
func Guard(work func() error) (faulted bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		_, faulted = cause.(interface{ Addr() uintptr })
		if cause != nil && !faulted {
			panic(cause)
		}
	}()
	return false, work()
}
