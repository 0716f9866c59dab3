package bench

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

const (
	standardVocab  = 151_936
	draftsPerRound = 4
	rowsPerRound   = draftsPerRound + 1
	// patterns is how many rows are drawn at random. All others are rotations of these, which is quicker.
	patterns = 64
	// sparseEntries is the length of a sparse row.
	sparseEntries = 64
)

// rowShape gives the target logit of a rank (from 1), and the chance that the mask allows a token.
type rowShape struct {
	logit   func(rank int) float64
	allowed float64
}

var zipfRow = rowShape{logit: func(rank int) float64 { return -1.5 * math.Log(float64(rank)) }, allowed: 0.5}

// pattern is one position of a decode.
type pattern struct {
	target, draft []uint16
	mask          []int32
	// bestTarget and bestDraft are the leading tokens of each row, best first.
	bestTarget, bestDraft []int32
}

// workload holds the rows of many rounds, in bfloat16. Row i of each matrix belongs to position i.
type workload struct {
	vocab, rounds       int
	target, draft, mask kernels.Matrix
	patterns            []*pattern
	// shifts holds, for each position, how far its pattern is rotated.
	shifts  []int
	buffers []*device.Buffer
}

// bfloat16 rounds to the nearest, and a tie to the even one.
func bfloat16(x float64) uint16 {
	bits := math.Float32bits(float32(x))
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func newPattern(random *rand.Rand, logits []float64, allowed float64) *pattern {
	vocab := len(logits)
	p := &pattern{target: make([]uint16, vocab), draft: make([]uint16, vocab), mask: make([]int32, vocab/32)}
	noisy := make([]float64, vocab)
	for rank, token := range random.Perm(vocab) {
		noisy[token] = logits[rank] + 0.7*random.NormFloat64()
		p.target[token] = bfloat16(logits[rank])
		p.draft[token] = bfloat16(noisy[token])
		if rank < 4 || random.Float64() < allowed {
			p.mask[token/32] |= 1 << (token % 32)
		}
		// Noise lifts no token from further down than this into the lead.
		if rank < 32*sparseEntries {
			p.bestDraft = append(p.bestDraft, int32(token))
		}
	}
	p.bestTarget = slices.Clone(p.bestDraft[:sparseEntries])
	slices.SortFunc(p.bestDraft, func(a, b int32) int { return cmp.Compare(noisy[b], noisy[a]) })
	p.bestDraft = p.bestDraft[:sparseEntries]
	return p
}

func newWorkload(vocab, rounds int, shape rowShape) *workload {
	random := rand.New(rand.NewPCG(uint64(vocab), 1))
	logits := make([]float64, vocab)
	for i := range logits {
		logits[i] = shape.logit(i + 1)
	}
	positions := rounds * rowsPerRound
	w := &workload{vocab: vocab, rounds: rounds}
	for range min(patterns, positions) {
		w.patterns = append(w.patterns, newPattern(random, logits, shape.allowed))
	}
	target := make([]uint16, 0, positions*vocab)
	draft := make([]uint16, 0, positions*vocab)
	mask := make([]int32, 0, positions*vocab/32)
	for i := range positions {
		p := w.pattern(i)
		words := random.IntN(vocab / 32)
		target = appendRotated(target, p.target, 32*words)
		draft = appendRotated(draft, p.draft, 32*words)
		mask = appendRotated(mask, p.mask, words)
		w.shifts = append(w.shifts, 32*words)
	}
	w.target = kernels.Matrix{Data: kernels.BFloat16Row(target), Rows: positions, Width: vocab}
	w.draft = kernels.Matrix{Data: kernels.BFloat16Row(draft), Rows: positions, Width: vocab}
	w.mask = kernels.Matrix{Data: kernels.MaskRow(mask), Rows: positions, Width: vocab / 32}
	return w
}

func appendRotated[T any](dst, row []T, shift int) []T {
	return append(append(dst, row[len(row)-shift:]...), row[:len(row)-shift]...)
}

func (w *workload) pattern(position int) *pattern { return w.patterns[position%len(w.patterns)] }

// token returns the id that a token of a position's pattern has at that position.
func (w *workload) token(position int, inPattern int32) int32 {
	return (inPattern + int32(w.shifts[position])) % int32(w.vocab)
}

// on returns the workload in a device's own memory, if it has any.
func (w *workload) on(d *device.Device) (*workload, error) {
	placed := *w
	for _, m := range []*kernels.Matrix{&placed.target, &placed.draft, &placed.mask} {
		if err := placed.upload(d, m); err != nil {
			return nil, errors.Join(err, placed.free())
		}
	}
	return &placed, nil
}

// upload moves a matrix into a device's own memory, if it has any, until free.
func (w *workload) upload(d *device.Device, m *kernels.Matrix) error {
	if !d.HasMemory() {
		return nil
	}
	buffer, err := d.Upload(m.Data.Bytes())
	if err == nil {
		w.buffers = append(w.buffers, buffer)
		m.Data = buffer.Row(m.Data.Type())
	}
	return err
}

func (w *workload) free() (err error) {
	if w != nil {
		for _, b := range w.buffers {
			err = errors.Join(err, b.Close())
		}
	}
	return err
}

// rows returns the standard workload where the device reads it fastest.
func (r *runner) rows() (w *workload, err error) {
	if r.placed == nil {
		r.placed, err = r.standard.on(r.device)
	}
	return r.placed, err
}
