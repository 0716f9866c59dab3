package kernels

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fullRequest has every field away from its default.
func fullRequest() *Request {
	r := NewRequest(math.MaxUint64 - 1)
	r.Settings = Settings{
		Temperature: 0.7, TopK: 40, TopP: 0.9, MinP: 0.01, Rule: Token, VocabSize: 50257,
		RepetitionPenalty: 1.1, FrequencyPenalty: -0.5, PresencePenalty: 0.25,
		LogitBias: []TokenBias{{Token: 7, Bias: -1.5}}, AllowedTokens: []int32{5, 7, 300}, BadWords: [][]int32{{1, 2}, {3}},
		StopTokens: []int32{50256}, MinTokens: 2, MaxTokens: 99,
		Logprobs: 3, LogprobsMode: ProcessedLogprobs, ThresholdSingle: 0.8, ThresholdAcc: 0.6,
	}
	r.History.SetPrompt([]int32{11, 5})
	generator := Generator{Seed: r.Generator.Seed, DraftRounds: 2, PlainRounds: 1}
	r.Commit(&Verdict{Tokens: []int32{5, 300, 5}, Finish: FinishLength, Generator: generator})
	return r
}

// stateV1 is fullRequest as format version 1 saves it. Every later release must read it.
const stateV1 = "REdTVAEG/v//////////AQIB5syZs+bMmfM/zZmz5syZs/Y/+6i4vZTcnsI/mrPmzJmz5vg/gICAgICAgPC/AYCAgICAgIDoP5qz5syZs+b0P7PmzJmz5szxP1CikQYExgEGBgV0b2tlbglwcm9jZXNzZWQGbGVuZ3RoAQ6AgID+CwICAgQBBgMKDtgEAaCRBgMK2AQKAAMKBBYA2AQChWzlIQ=="

func TestStateOfVersionOneOpensWhole(t *testing.T) {
	saved, err := base64.StdEncoding.DecodeString(stateV1)
	require.NoError(t, err)
	got, next, fault := ParseState(saved)
	require.Nil(t, fault)
	assert.Equal(t, fullRequest(), got)
	assert.EqualValues(t, 3, next)
	assert.Equal(t, append([]byte("before"), saved...), got.AppendState([]byte("before"), 3))
}

// laterRequest adds what needs format version 2.
func laterRequest() *Request {
	r := fullRequest()
	r.Settings.Rule = Invariant
	r.Settings.LogprobsMode = TemperedLogprobs
	r.Settings.FilterOrder = LlamaCppOrder
	r.Settings.FilterDrafts = true
	r.Settings.LogprobTokenIDs = []int32{9, 4}
	r.Settings.DraftIDMap = []int32{0, 5, 300}
	return r
}

// stateV2 is laterRequest as format version 2 saves it. Every later release must read it.
const stateV2 = "REdTVAIG/v//////////AQIB5syZs+bMmfM/zZmz5syZs/Y/+6i4vZTcnsI/mrPmzJmz5vg/gICAgICAgPC/AYCAgICAgIDoP5qz5syZs+b0P7PmzJmz5szxP1CikQYExgEGBglpbnZhcmlhbnQIdGVtcGVyZWQGbGVuZ3RoAQ6AgID+CwICAgQBBgMKDtgEAaCRBgMK2AQKAAMKBBYA2AQCCWxsYW1hLmNwcAECEggDAArYBATHnVE="

func TestStateOfVersionTwoOpensWhole(t *testing.T) {
	assert.Equal(t, stateV2, base64.StdEncoding.EncodeToString(laterRequest().AppendState(nil, 3)))
	saved, err := base64.StdEncoding.DecodeString(stateV2)
	require.NoError(t, err)
	got, next, err := DecodeState(saved)
	require.NoError(t, err)
	assert.Equal(t, laterRequest(), got)
	assert.EqualValues(t, 3, next)
}

func TestStateStaysSmallWithoutPenalties(t *testing.T) {
	r := NewRequest(1)
	for token := range int32(20000) {
		r.Commit(&Verdict{Tokens: []int32{token}})
	}
	state := r.AppendState(nil, 20000)
	assert.Less(t, len(state), 320)
	resumed, _, fault := ParseState(state)
	require.Nil(t, fault)
	assert.Equal(t, r.History.Tail(), resumed.History.Tail())
	assert.Equal(t, 20000, resumed.History.Len())
	_, known := resumed.History.Counts()
	assert.False(t, known)
}

func TestDamagedStateIsRefused(t *testing.T) {
	state := fullRequest().AppendState(nil, 3)
	for i := range state {
		flipped := slices.Clone(state)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, state[:i]} {
			_, _, fault := ParseState(damaged)
			require.NotNil(t, fault, "byte %d", i)
			assert.Equal(t, BadValue, fault.Code)
		}
	}
	state[len(stateMagic)] = 3
	_, _, fault := ParseState(state)
	assert.Contains(t, fault.Message, "format version 3")
}

// FuzzParseState mends the checksum, so that the fuzzer reaches the fields.
func FuzzParseState(f *testing.F) {
	for _, r := range []*Request{fullRequest(), laterRequest(), NewRequest(0)} {
		state := r.AppendState(nil, 3)
		f.Add(state[:len(state)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		r, next, fault := ParseState(binary.LittleEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
		if fault != nil {
			return
		}
		saved := r.AppendState(nil, next)
		again, _, fault := ParseState(saved)
		require.Nil(t, fault)
		require.Equal(t, saved, again.AppendState(nil, next))
		r.Commit(&Verdict{Tokens: []int32{1, 2}})
	})
}
