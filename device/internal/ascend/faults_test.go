//go:build linux && !race

package ascend_test

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// verifyRow runs one round without drafts.
func verifyRow(npu *device.Device, temperature float64, logits, mask kernels.Row) (kernels.Verdict, error) {
	request := kernels.NewRequest(1)
	request.Settings.Temperature = temperature
	verdicts := make([]kernels.Verdict, 1)
	err := npu.Verify([]kernels.Round{{Request: request, Logits: []kernels.Row{logits}, Mask: []kernels.Row{mask}}}, verdicts)
	return verdicts[0], err
}

// The 950's ReduceMax gives the lowest finite number where the 910B's gives -∞.
func TestAMaskedRowIsToldFromTheLowestFiniteLogit(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		logits := kernels.Float32Row(slices.Repeat([]float32{-math.MaxFloat32}, 96))
		for _, temperature := range []float64{0, 1} {
			verdict, err := verifyRow(npu, temperature, logits, kernels.MaskRow([]int32{0, 0, 0}))
			require.NoError(t, err)
			require.NotNil(t, verdict.Err, "it gave %v", verdict.Tokens)
			assert.Equal(t, kernels.NoTokenAllowed, verdict.Err.Code)

			verdict, err = verifyRow(npu, temperature, logits, kernels.MaskRow([]int32{0, 4, 0}))
			require.NoError(t, err)
			assert.Equal(t, []int32{34}, verdict.Tokens)
		}
	}, "", a950)
}

// CANN takes over the signals as it is loaded, unless it is told not to.
func TestAMappedFileThatShrinksFailsOnlyItsRound(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		const bytes = 1 << 16
		file, err := os.Create(filepath.Join(t.TempDir(), "logits"))
		require.NoError(t, err)
		defer file.Close()
		require.NoError(t, file.Truncate(bytes))
		mapped, err := syscall.Mmap(int(file.Fd()), 0, bytes, syscall.PROT_READ, syscall.MAP_SHARED)
		require.NoError(t, err)
		require.NoError(t, file.Truncate(0))

		verdict, err := verifyRow(npu, 0, kernels.BytesRow(kernels.Float32, mapped), kernels.Row{})
		require.NoError(t, err)
		require.NotNil(t, verdict.Err)
		assert.Equal(t, kernels.Incomplete, verdict.Err.Code)
	}, "", "ASCEND_COREDUMP_SIGNAL=all")
}

// A launch returns no status. One that is refused leaves the memory as it was, and the stream reports nothing.
func TestARefusedLaunchIsAnError(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		// The fault begins once this much has been sent.
		logits := upload(t, npu, kernels.Float32Row(make([]float32, 1<<20))).Slice(0, 32)
		mask := kernels.MaskRow([]int32{2})

		_, err := verifyRow(npu, 0, logits, mask)
		assert.ErrorContains(t, err, "ACL error 507027")
		err = npu.ApplyBitmask(kernels.Matrix{Data: logits, Rows: 1, Width: 32}, kernels.Matrix{Data: mask, Rows: 1, Width: 1})
		assert.ErrorContains(t, err, "ACL error 507027")
	}, "EMULATED_FAULT=507027")
}

// Every pass reads the row again, and here most find it changed. The emulator would end the process at a NaN in a
// conversion or a reduction, or at an index out of bounds.
func TestARowThatIsRewrittenNeverGivesAnIDOutsideTheVocabulary(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		const rounds, vocab = 6, 8192 + 700
		e := newEngine(t, npu, step.Config{Slots: rounds, Vocab: vocab, MaxDrafts: 1})
		call := e.chains(rounds, make([]int32, rounds), e.floats(vocab, make([]float32, vocab)))
		// One row serves every position of every round, and is their q too.
		call.Logits.Rows = 2 * rounds
		call.Logits.Stride = 0
		call.DraftRows = call.Logits
		call.DraftRowLayout = step.ByRow
		call.Logprobs = e.floats(2, make([]float32, 2*rounds))
		call.Ranks = e.results(rounds, 2)
		call.TopTokens = e.results(2*rounds, 2)
		call.TopLogprobs = e.floats(2, make([]float32, 4*rounds))
		callACL(t, "emulatorScribble", uintptr(call.Logits.Addr), vocab)
		defer callACL(t, "emulatorScribble", 0, 0)

		random := rand.New(rand.NewPCG(3, 4))
		codes := map[step.Code]int{}
		for range 60 {
			for slot := range rounds {
				require.NoError(t, e.slots.Start(slot, requestOfAnyKind(random), nil, e.stream))
			}
			call.DraftRowsAreProbs = random.IntN(2) == 0
			require.NoError(t, e.slots.Verify(call, e.stream))
			tokens := e.read(call.Tokens)
			failures := e.read(call.Errors)
			for round, count := range e.read(call.Counts) {
				codes[step.Code(failures[round])]++
				require.Equal(t, failures[round] == 0, count > 0)
				for _, token := range tokens[2*round:][:count] {
					require.True(t, token >= 0 && token < vocab, "token %d", token)
				}
			}
			require.Less(t, slices.Max(e.read(call.TopTokens)), int32(vocab))
		}
		assert.NotZero(t, codes[step.OK])
		assert.NotZero(t, codes[step.BadValue])
	}, "", a950)
}

func requestOfAnyKind(random *rand.Rand) *kernels.Request {
	request := kernels.NewRequest(random.Uint64())
	s := &request.Settings
	s.Rule = pick(random, kernels.Invariant, kernels.Invariant, kernels.Block, kernels.Token)
	s.Temperature = pick(random, 0, 0.1, 1, 1)
	s.TopK = pick(random, 0, 20, 3000)
	s.TopP = pick(random, 1, 0.9)
	s.MinP = pick(random, 0, 0.1)
	s.FrequencyPenalty = pick(random, 0, 1.0)
	s.Logprobs = pick(random, kernels.Off, kernels.Off, 2)
	s.LogprobsMode = pick(random, kernels.RawLogprobs, kernels.ProcessedLogprobs)
	return request
}
