//go:build !race

package cuda_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// stepper is slots on a device, and the arrays that a test has put in its memory.
type stepper struct {
	step.Slots
	t      *testing.T
	device *device.Device
	read   map[uint64]func() []byte
}

func newStepper(t *testing.T, name string, config step.Config) *stepper {
	d, err := device.Open(name, device.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	slots, err := step.Open(d, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, slots.Close()) })
	return &stepper{Slots: slots, t: t, device: d, read: map[uint64]func() []byte{}}
}

// newSteppers opens one slot on each of the two devices that a test compares.
func newSteppers(t *testing.T, vocab, maxDrafts int) (cpu, gpu *stepper) {
	config := step.Config{Slots: 1, Vocab: vocab, MaxDrafts: maxDrafts}
	return newStepper(t, "cpu", config), newStepper(t, "cuda:0", config)
}

func (s *stepper) array(elements step.Type, width int, data []byte) step.Array {
	a := step.Array{Rows: int64(len(data) / elements.Size() / width), Width: int64(width), Stride: int64(width), Type: elements}
	data = slices.Clone(data)
	if !s.device.HasMemory() {
		a.Addr = uint64(uintptr(unsafe.Pointer(&data[0])))
		s.read[a.Addr] = func() []byte { return data }
		return a
	}
	buffer, err := s.device.Upload(data)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, buffer.Close()) })
	a.Addr = buffer.Row(kernels.MaskWord).Addr()
	s.read[a.Addr] = func() []byte {
		require.NoError(s.t, buffer.Download(data, 0))
		return data
	}
	return a
}

func (s *stepper) integers(width int, values ...int32) step.Array {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return s.array(step.Int32, width, data)
}

func (s *stepper) result(elements step.Type, rows, width int) step.Array {
	return s.array(elements, width, make([]byte, 4*rows*width))
}

// words waits for the stream, and returns the bits of some results.
func (s *stepper) words(arrays ...step.Array) (words [][]int32) {
	_, err := s.Generator(0, 0)
	require.NoError(s.t, err)
	for _, a := range arrays {
		words = append(words, make([]int32, a.Rows*a.Width))
		_, err := binary.Decode(s.read[a.Addr](), binary.LittleEndian, words[len(words)-1])
		require.NoError(s.t, err)
	}
	return words
}

// hardRound is a request's round on hard rows. Its drafts are made by the device under test.
type hardRound struct {
	request           *kernels.Request
	elements          step.Type
	vocab             int
	parents           []int32
	logits, draftRows []byte
	mask              []int32
	hasQ              bool
}

func newHardRound(random *rand.Rand, logit logitOfRank, vocab int, elements step.Type) *hardRound {
	r := &hardRound{request: hardRequest(random, vocab), elements: elements, vocab: vocab, hasQ: random.IntN(3) > 0}
	// The long chain makes the block rule come back to rows whose scratch has been used again.
	r.parents = pick(random, []int32{-1, 0}, []int32{-1, -1, 0, 0, 1}, []int32{-1, 0, 1, 2, 3, 4})
	noise := pick(random, 0, 0.3)
	for range len(r.parents) + 1 {
		for _, rank := range random.Perm(vocab) {
			value := logit(rank+1, random)
			r.logits = appendFloat(r.logits, r.elements, value)
			r.draftRows = appendFloat(r.draftRows, r.elements, value+noise*random.NormFloat64())
		}
	}
	if random.IntN(3) == 0 {
		for range (len(r.parents) + 1) * ((vocab + 31) / 32) {
			r.mask = append(r.mask, int32(random.Uint32()|random.Uint32()))
		}
	}
	return r
}

// play drafts the round and verifies it twice, the second time after the first was committed. It returns every result.
func (r *hardRound) play(s *stepper) (results [][]int32) {
	require.NoError(s.t, s.Start(0, r.request, nil, 0))
	drafts := len(r.parents)
	call := step.Verify{
		Slots:       s.integers(1, 0),
		DraftCounts: s.integers(1, int32(drafts)),
		Drafts:      s.result(step.Int32, drafts, 1),
		Parents:     s.integers(1, r.parents...),
		Logits:      s.array(r.elements, r.vocab, r.logits),
		Tokens:      s.result(step.Int32, 1, drafts+1),
		Counts:      s.result(step.Int32, 1, 1),
		Errors:      s.result(step.Int32, 1, 1),
		Logprobs:    s.result(step.Float32, 1, drafts+1),
		Ranks:       s.result(step.Int32, 1, drafts+1),
		TopTokens:   s.result(step.Int32, drafts+1, kernels.MaxLogprobs),
		TopLogprobs: s.result(step.Float32, drafts+1, kernels.MaxLogprobs),
	}
	draftRows := s.array(r.elements, r.vocab, r.draftRows)
	if r.hasQ {
		call.DraftRows = draftRows
	}
	if r.mask != nil {
		call.Mask = s.integers((r.vocab+31)/32, r.mask...)
	}
	for i, parent := range r.parents {
		require.NoError(s.t, s.Draft(&step.Draft{
			Slots:   call.Slots,
			Logits:  part(draftRows, int(parent+1)*r.vocab, r.vocab),
			Earlier: part(call.Drafts, 0, i),
			Parents: part(call.Parents, 0, i+1),
			Tokens:  part(call.Drafts, i, 1),
		}, 0))
	}
	for range 2 {
		require.NoError(s.t, s.Verify(&call, 0))
		results = append(results, s.words(call.Drafts, call.Errors, call.Tokens, call.Logprobs, call.Ranks)...)
		results = append(results, s.words(call.TopTokens, call.TopLogprobs)...)
	}
	return results
}

// part views some adjacent elements of an array as one row.
func part(a step.Array, first, count int) step.Array {
	return step.Array{Addr: a.Addr + uint64(first*a.Type.Size()), Rows: 1, Width: int64(count), Type: a.Type}
}

// shape is a team, and the vocabulary that a test gives it.
type shape struct {
	teams cuda.Teams
	vocab int
}

// The conformance suite has the breadth. This has the rows, and the shapes of teams, that choose among the kernels' paths.
func TestHardRowsGiveTheCPUsResultsInEveryTeaming(t *testing.T) {
	shapes := []shape{
		{cuda.Teams{Blocks: 1, WindowJobs: 1, CountingBlocks: 4}, 4608},
		{cuda.Teams{Blocks: 3, WindowJobs: 2, CountingBlocks: 4}, 4608},
		{cuda.Teams{Blocks: 4, WindowJobs: 2}, 6500},
		{cuda.Teams{Blocks: 5, WindowJobs: 4, CountingBlocks: 4, ShortTiles: 3}, 4608},
		{cuda.Teams{Blocks: 7, WindowJobs: 7, CountingBlocks: 4}, 4097},
		{cuda.Teams{Blocks: 1, WindowJobs: 1, Staged: true}, 6500},
		{cuda.Teams{Blocks: 7, WindowJobs: 3, Staged: true}, 4608},
	}
	repeats := 1
	if !cudatest.Use(t) {
		shapes = append(shapes,
			shape{cuda.Teams{Blocks: 1, WindowJobs: 1, CountingBlocks: 4}, 151_936},
			shape{cuda.Teams{Blocks: 4, WindowJobs: 4}, 151_936},
			shape{cuda.Teams{Blocks: 16, WindowJobs: 4, CountingBlocks: 4, ShortTiles: 26}, 151_936},
			shape{cuda.Teams{Blocks: 2, WindowJobs: 2, CountingBlocks: 4}, 300_001},
			shape{cuda.Teams{Blocks: 50, WindowJobs: 3, CountingBlocks: 4}, 50_257},
			shape{cuda.Teams{Blocks: 40, WindowJobs: 5, Staged: true}, 50_257},
			shape{cuda.Teams{Blocks: 58, WindowJobs: 3, Staged: true}, 151_936},
			shape{cuda.Teams{Blocks: 32, WindowJobs: 1, Staged: true}, 262_144},
		)
		repeats = 2
	}
	t.Setenv("EMULATED_PROCESSORS", "4")
	for i, shape := range shapes {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			cuda.UseTeams(t, shape.teams)
			random := rand.New(rand.NewPCG(uint64(i), 1))
			cpu, gpu := newSteppers(t, shape.vocab, 6)
			for _, rows := range slices.Repeat(hardRows, repeats) {
				elements := pick(random, step.BFloat16, step.BFloat16, step.Float16, step.Float32)
				round := newHardRound(random, rows.logit, shape.vocab, elements)
				assert.Equal(t, round.play(cpu), round.play(gpu), "%s, %v, parents %v, q %v, mask %v, %+v",
					rows.name, round.elements, round.parents, round.hasQ, round.mask != nil, round.request.Settings)
			}
		})
	}
}

// Only the three best tokens have weight, and the earlier siblings take two of them.
func TestADraftAvoidsItsSiblingsAmongRepeatsAndPadding(t *testing.T) {
	cudatest.Use(t)
	const vocab = 40
	earlier := []int32{kernels.Padding, 7, 1 << 30, 7, kernels.Padding, 30, 7}
	var logits []byte
	for token := range vocab {
		logits = appendFloat(logits, step.Float32, map[int]float64{7: 100, 30: 99, 12: 98}[token])
	}
	gpu := newStepper(t, "cuda:0", step.Config{Slots: 1, Vocab: vocab, MaxDrafts: len(earlier) + 1})
	for _, temperature := range []float64{0, 1} {
		request := kernels.NewRequest(1)
		request.Settings.Temperature = temperature
		require.NoError(t, gpu.Start(0, request, nil, 0))
		call := step.Draft{
			Slots:   gpu.integers(1, 0),
			Logits:  gpu.array(step.Float32, vocab, logits),
			Earlier: gpu.integers(len(earlier), earlier...),
			Parents: gpu.integers(len(earlier)+1, slices.Repeat([]int32{-1}, len(earlier)+1)...),
			Tokens:  gpu.result(step.Int32, 1, 1),
		}
		require.NoError(t, gpu.Draft(&call, 0))
		assert.Equal(t, [][]int32{{12}}, gpu.words(call.Tokens), "temperature %v", temperature)
	}
}
