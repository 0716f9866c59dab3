//go:build linux && !race

package ascend_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/internal/step/hosted"
	"github.com/draftgate/draftgate/kernels"
)

// The conformance suite checks what steps give. These tests check what it cannot see: launches, waits and streams.

// stepLaunches is how many launches a step of resident slots makes.
const stepLaunches = 7

// engine holds slots on a device, and a stream of its own if that is the NPU.
type engine struct {
	t      testing.TB
	device *device.Device
	slots  step.Slots
	stream step.Stream
	// memory has what lies behind each array, by its address: a *device.Buffer, or a []int32 of the host.
	memory map[uint64]any
}

func newEngine(t testing.TB, d *device.Device, config step.Config) *engine {
	e := &engine{t: t, device: d, memory: map[uint64]any{}}
	var err error
	e.slots, err = step.Open(d, config)
	require.NoError(t, err)
	if !d.IsHost() {
		e.callInContext("aclrtCreateStream", uintptr(unsafe.Pointer(&e.stream)))
		t.Cleanup(func() { e.callInContext("aclrtDestroyStream", uintptr(e.stream)) })
	}
	t.Cleanup(func() { require.NoError(t, e.slots.Close()) })
	return e
}

func cpuEngine(t *testing.T, config step.Config) *engine {
	cpu, err := device.Open("cpu", device.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cpu.Close()) })
	return newEngine(t, cpu, config)
}

//go:uintptrescapes
func (e *engine) callInContext(name string, args ...uintptr) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.Zero(e.t, callACL(e.t, "aclrtSetDevice", 0))
	require.Zero(e.t, callACL(e.t, name, args...))
	require.Zero(e.t, callACL(e.t, "aclrtResetDevice", 0))
}

// array copies elements to the engine's device.
func (e *engine) array(data []byte, elements step.Type, width int) step.Array {
	words := make([]int32, (len(data)+3)/4)
	copy(staging.Bytes(words), data)
	a := hosted.ArrayOf(words, elements, len(data)/elements.Size()/width, width)
	if e.device.IsHost() {
		e.memory[a.Addr] = words
		return a
	}
	buffer, err := e.device.Upload(staging.Bytes(words))
	require.NoError(e.t, err)
	e.t.Cleanup(func() { require.NoError(e.t, buffer.Close()) })
	a.Addr = buffer.Row(kernels.MaskWord).Addr()
	e.memory[a.Addr] = buffer
	return a
}

func (e *engine) integers(width int, values ...int32) step.Array {
	return e.array(staging.Bytes(values), step.Int32, width)
}

func (e *engine) floats(width int, values []float32) step.Array {
	return e.array(staging.Bytes(values), step.Float32, width)
}

func (e *engine) results(rows, width int) step.Array {
	return e.integers(width, make([]int32, rows*width)...)
}

// read waits for the engine's own stream, and for no other.
func (e *engine) read(a step.Array) []int32 {
	if e.device.IsHost() {
		return slices.Clone(e.memory[a.Addr].([]int32))
	}
	e.callInContext("aclrtSynchronizeStream", uintptr(e.stream))
	values := make([]int32, a.Rows*a.Width)
	require.NoError(e.t, e.memory[a.Addr].(*device.Buffer).Download(staging.Bytes(values), 0))
	return values
}

// chains returns a step in which slots 0 and up each have as many drafts.
func (e *engine) chains(rounds int, drafts []int32, logits step.Array) *step.Verify {
	slots := make([]int32, rounds)
	for i := range slots {
		slots[i] = int32(i)
	}
	each := len(drafts) / rounds
	return &step.Verify{
		Slots:       e.integers(1, slots...),
		DraftCounts: e.integers(1, slices.Repeat([]int32{int32(each)}, rounds)...),
		Drafts:      e.integers(1, drafts...),
		Logits:      logits,
		Tokens:      e.results(rounds, each+1),
		Counts:      e.results(rounds, 1),
		Errors:      e.results(rounds, 1),
	}
}

const textVocab, textDrafts = 2*8192 + 77, 3

// textSettings are those of requests that live on the device.
var textSettings = []func(s *kernels.Settings){
	func(s *kernels.Settings) {
		s.Temperature = 0
		s.FrequencyPenalty = 0.4
		s.FilterDrafts = true
	},
	func(s *kernels.Settings) {
		s.TopP = 0.9
		s.RepetitionPenalty = 1.2
		s.PresencePenalty = 0.5
		s.LogitBias = []kernels.TokenBias{{Token: 8192, Bias: 1}, {Token: 4, Bias: float32(math.Inf(-1))}}
		s.FilterDrafts = true
	},
	func(s *kernels.Settings) {
		s.TopK = 5
		s.MinP = 0.05
		s.TopP = 0.95
		s.FilterOrder = kernels.SGLangOrder
		s.StopTokens = []int32{8191}
		s.MinTokens = 9
	},
	func(s *kernels.Settings) { s.MaxTokens = 14 },
}

// favourites are the tokens that the text mostly has, so that they repeat. They lie at the ends of tiles.
var favourites = []int{0, 4, 2047, 8191, 8192, 9000, 16_384, textVocab - 1}

// textRows makes one row of logits for each round, which the drafter and all the target's positions share, and masks.
func textRows(random *rand.Rand) (draft, target []float32, mask []int32) {
	for range textSettings {
		row := make([]float32, textVocab)
		for token := range row {
			row[token] = 8*random.Float32() - 26
		}
		for _, token := range favourites {
			row[token] = 3 * random.Float32()
		}
		draft = append(draft, row...)
		target = append(target, slices.Repeat(row, textDrafts+1)...)
	}
	for range len(target) / textVocab * ((textVocab + 31) / 32) {
		mask = append(mask, int32(random.Uint32()|random.Uint32()|random.Uint32()))
	}
	return draft, target, mask
}

// textStep is the calls of one step of an engine, whose drafts never leave the device.
type textStep struct {
	drafts []step.Draft
	verify *step.Verify
}

func (e *engine) textStep(random *rand.Rand) textStep {
	rounds := len(textSettings)
	draftRows, targetRows, mask := textRows(random)
	s := textStep{verify: e.chains(rounds, make([]int32, rounds*textDrafts), e.floats(textVocab, targetRows))}
	s.verify.Mask = e.integers((textVocab+31)/32, mask...)
	logits := e.floats(textVocab, draftRows)
	for depth := range int64(textDrafts) {
		earlier := step.Array{Addr: s.verify.Drafts.Addr, Rows: int64(rounds), Width: depth, Stride: textDrafts, Type: step.Int32}
		column := step.Array{Addr: earlier.Addr + 4*uint64(depth), Rows: earlier.Rows, Width: 1, Stride: textDrafts, Type: step.Int32}
		s.drafts = append(s.drafts, step.Draft{Slots: s.verify.Slots, Logits: logits, Earlier: earlier, Tokens: column})
	}
	return s
}

// generate queues several steps, and only then reads their tokens. Around the queueing it calls measure.
func (e *engine) generate(measure func(calls uint64)) (tokens []int32) {
	random := rand.New(rand.NewPCG(5, 6))
	steps := make([]textStep, 8)
	for i := range steps {
		steps[i] = e.textStep(random)
	}
	measure(0)
	for slot, set := range textSettings {
		request := kernels.NewRequest(uint64(slot))
		request.Settings.Rule = kernels.Invariant
		set(&request.Settings)
		// The prompt takes the first tile's bucket past one batch of edits.
		prompt := []int32{-200, 9000}
		for token := range int32(1500) {
			prompt = append(prompt, 5*token+1)
		}
		request.History.SetPrompt(prompt)
		require.NoError(e.t, e.slots.Start(slot, request, nil, e.stream))
	}
	for _, s := range steps {
		for i := range s.drafts {
			require.NoError(e.t, e.slots.Draft(&s.drafts[i], e.stream))
		}
		require.NoError(e.t, e.slots.Verify(s.verify, e.stream))
	}
	measure(uint64(len(steps) * (textDrafts + 1)))
	for _, s := range steps {
		require.Equal(e.t, make([]int32, len(textSettings)), e.read(s.verify.Errors))
		tokens = slices.Concat(tokens, e.read(s.verify.Drafts), e.read(s.verify.Tokens))
	}
	return tokens
}

func TestResidentSlotsNeverWaitAndGiveTheCPUsTextAtEveryCoreCount(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		config := step.Config{Slots: len(textSettings), Vocab: textVocab, MaxDrafts: 6}
		expected := cpuEngine(t, config).generate(func(uint64) {})
		got := newEngine(t, npu, config).generate(func(calls uint64) {
			work := takeCounters(t)
			if calls > 0 {
				assert.Zero(t, work.waits)
				assert.Equal(t, uint64(config.Slots)+calls*stepLaunches, work.launches, "one for each start, and then the steps'")
			}
		})
		assert.Equal(t, expected, got)
	}, "EMULATED_CORES=1", "EMULATED_CORES=7", "EMULATED_CORES=40", "EMULATED_CORES=48",
		a950+" EMULATED_CORES=56", a950+" EMULATED_CORES=64", a950+" EMULATED_CORES=72")
}

// stopsOnly runs a step whose mask allows nothing but stop tokens, which min_tokens bans, under each order of filters.
func (e *engine) stopsOnly() []int32 {
	const rounds, vocab = 24, 8192 + 64
	stops := []int32{0, 1, 2, 3, 8192, 8193, 8194, 8195}
	mask := make([]int32, vocab/32)
	logits := slices.Repeat([]float32{9}, vocab)
	for i, token := range stops {
		mask[token/32] |= 1 << (token % 32)
		logits[token] = float32(i*3%8) / 8
	}
	for slot := range rounds {
		request := kernels.NewRequest(uint64(slot))
		request.Settings.Rule = kernels.Invariant
		request.Settings.StopTokens = stops
		request.Settings.MinTokens = 5
		request.Settings.TopK = 6
		request.Settings.TopP = 0.6
		request.Settings.FilterOrder = []kernels.FilterOrder{kernels.VLLMOrder, kernels.SGLangOrder}[slot%2]
		require.NoError(e.t, e.slots.Start(slot, request, nil, e.stream))
	}
	call := e.chains(rounds, make([]int32, rounds), e.floats(vocab, slices.Repeat(logits, 2*rounds)))
	call.Mask = e.integers(len(mask), slices.Repeat(mask, 2*rounds)...)
	require.NoError(e.t, e.slots.Verify(call, e.stream))
	require.Equal(e.t, slices.Repeat([]int32{1}, rounds), e.read(call.Counts))
	return e.read(call.Tokens)
}

// The shortlists of such a row were made without its stop tokens, so the search must go back to the row.
func TestFiltersApplyWhereTheGrammarWinsOverMinTokens(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		config := step.Config{Slots: 24, Vocab: 8192 + 64, MaxDrafts: 1}
		assert.Equal(t, cpuEngine(t, config).stopsOnly(), newEngine(t, npu, config).stopsOnly())
	})
}

// sampledChains runs one step of token and block chains with filters and penalties, beside a greedy one. Its last
// draft is no token of p or of q, which are the same, so nothing is left of p after it.
func (e *engine) sampledChains(withQ bool, measure func()) []int32 {
	const rounds, drafts, vocab = 24, 5, 300
	random := rand.New(rand.NewPCG(7, 8))
	target := make([]float32, rounds*(drafts+1)*vocab)
	q := make([]float32, len(target))
	for i := range target {
		target[i] = 2*random.Float32() - float32(i%vocab)
		q[i] = target[i] + random.Float32()
	}
	lastRound := (rounds - 1) * (drafts + 1) * vocab
	copy(q[lastRound:], target[lastRound:])
	tokens := make([]int32, rounds*drafts)
	for i := range tokens {
		tokens[i] = random.Int32N(2)
	}
	tokens[len(tokens)-drafts] = vocab - 1

	for slot := range rounds {
		request := kernels.NewRequest(uint64(slot))
		request.Settings.Rule = []kernels.Rule{kernels.Block, kernels.Token}[slot%2]
		switch {
		case slot == 0:
			request.Settings.Temperature = 0
		case slot < rounds-1:
			request.Settings.TopK = 20
			request.Settings.TopP = 0.97
			request.Settings.RepetitionPenalty = 1.1
		}
		require.NoError(e.t, e.slots.Start(slot, request, nil, e.stream))
	}
	call := e.chains(rounds, tokens, e.floats(vocab, target))
	if withQ {
		call.DraftRows = e.floats(vocab, q)
		call.DraftRowLayout = step.ByRow
	}
	draft := step.Draft{Slots: call.Slots, Logits: e.floats(vocab, q[:rounds*vocab]), Tokens: e.results(rounds, 1)}
	takeCounters(e.t)
	require.NoError(e.t, e.slots.Verify(call, e.stream))
	measure()
	require.NoError(e.t, e.slots.Draft(&draft, e.stream))
	measure()
	require.Equal(e.t, make([]int32, rounds), e.read(call.Errors))
	return append(e.read(call.Tokens), e.read(draft.Tokens)...)
}

func TestTokenAndBlockWaitAtMostThreeTimes(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		config := step.Config{Slots: 24, Vocab: 300, MaxDrafts: 5}
		for _, withQ := range []bool{false, true} {
			expected := cpuEngine(t, config).sampledChains(withQ, func() {})
			got := newEngine(t, npu, config).sampledChains(withQ, func() { assert.LessOrEqual(t, takeCounters(t).waits, uint64(3)) })
			assert.Equal(t, expected, got)
		}
	})
}

func TestStepsStopWaitingOnceNoSlotIsHosted(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		e := newEngine(t, npu, step.Config{Slots: 1, Vocab: 2, MaxDrafts: 1})
		call := e.chains(1, []int32{1}, e.floats(2, []float32{0, 90, 90, 0}))
		for _, rule := range []kernels.Rule{kernels.Invariant, kernels.Block, kernels.Invariant} {
			request := kernels.NewRequest(1)
			request.Settings.Rule = rule
			takeCounters(t)
			require.NoError(t, e.slots.Start(0, request, nil, e.stream))
			require.NoError(t, e.slots.Verify(call, e.stream))
			assert.Equal(t, rule == kernels.Block, takeCounters(t).waits > 0)
			assert.Equal(t, []int32{1, 0}, e.read(call.Tokens))
		}
	})
}

func TestTheBitmaskAloneIsOneLaunchOnTheCallersStream(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		e := newEngine(t, npu, step.Config{Slots: 1, Vocab: 1})
		call := step.Bitmask{Logits: e.floats(2, []float32{0, 0, 0, 0}), Mask: e.integers(1, 1, 2)}
		takeCounters(t)
		require.NoError(t, step.ApplyBitmask(npu, &call, e.stream))
		assert.Equal(t, counters{launches: 1}, takeCounters(t))
		const absent = -0x800000 // The bits of -∞.
		assert.Equal(t, []int32{0, absent, absent, 0}, e.read(call.Logits))
	})
}

// An engine's thread may be working with another NPU, and must find that one current afterwards.
func TestACallKeepsItsThreadsContext(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		e := newEngine(t, npu, step.Config{Slots: 1, Vocab: 1})
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		require.Zero(t, callACL(t, "aclrtSetDevice", 1))
		var before, after uintptr
		require.Zero(t, callACL(t, "aclrtGetCurrentContext", uintptr(unsafe.Pointer(&before))))
		// This failure stays with the thread, and is not the next launch's.
		require.NotZero(t, callACL(t, "aclrtSetDevice", 9))
		request := kernels.NewRequest(1)
		request.Settings.Temperature = 0
		require.NoError(t, e.slots.Start(0, request, nil, e.stream))
		require.Zero(t, callACL(t, "aclrtGetCurrentContext", uintptr(unsafe.Pointer(&after))))
		assert.Equal(t, before, after)
	})
}
