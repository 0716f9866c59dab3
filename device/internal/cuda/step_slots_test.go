package cuda

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// slotsRig is two slots, a stream, and one round without drafts for the first slot. Its logits are 0, 1, 2 and 3.
type slotsRig struct {
	*slots
	t      *testing.T
	stream step.Stream
	call   step.Verify
}

func newSlotsRig(t *testing.T) *slotsRig {
	g := openGPU(t)
	opened, err := g.NewSlots(step.Config{Slots: 2, Vocab: 4, MaxDrafts: 1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	array := func(elements step.Type, data []byte) step.Array {
		addr, err := g.Alloc(len(data))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, g.Free(addr)) })
		require.NoError(t, g.Write(addr, data))
		return step.Array{Addr: addr, Rows: 1, Width: int64(len(data) / 4), Type: elements}
	}
	zero := func() step.Array { return array(step.Int32, make([]byte, 4)) }
	return &slotsRig{slots: opened.(*slots), t: t, stream: step.Stream(g.transfers), call: step.Verify{
		Slots: zero(), DraftCounts: zero(), Drafts: zero(), Tokens: zero(), Counts: zero(), Errors: zero(),
		Logits: array(step.Float32, staging.Bytes([]float32{0, 1, 2, 3})),
	}}
}

// driverCall makes a call that the slots have no use for.
func (r *slotsRig) driverCall(name string, args ...uintptr) {
	require.NoError(r.t, r.gpu.context.run(func() error { return r.gpu.call(entryPoint(r.t, name), args...) }))
}

func (r *slotsRig) token() int32 {
	var token [1]int32
	require.NoError(r.t, r.gpu.Read(staging.Bytes(token[:]), r.call.Tokens.Addr))
	return token[0]
}

func greedyRequest(change func(s *kernels.Settings)) *kernels.Request {
	request := kernels.NewRequest(1)
	request.Settings.Temperature = 0
	request.Settings.VocabSize = 4
	change(&request.Settings)
	return request
}

func TestAStepIsOneLaunchAndNothingElse(t *testing.T) {
	cudatest.UseEmulator(t)
	r := newSlotsRig(t)
	before := cudatest.Counts()
	require.NoError(t, r.Start(0, greedyRequest(func(s *kernels.Settings) { s.PresencePenalty = 2 }), nil, r.stream))
	assert.Equal(t, before.Waits, cudatest.Counts().Waits, "starting a slot waited")

	expected := cudatest.Counts()
	expected.Launches += 2
	require.NoError(t, r.Draft(&step.Draft{Slots: r.call.Slots, Logits: r.call.Logits, Tokens: r.call.Drafts}, r.stream))
	require.NoError(t, r.Verify(&r.call, r.stream))
	assert.Equal(t, expected, cudatest.Counts())
}

func TestAGraphOfAStepServesOtherRequests(t *testing.T) {
	r := newSlotsRig(t)
	stream := uintptr(r.stream)
	// These lie on the heap, since their addresses pass through a slice of integers.
	handles := new([2]uintptr)
	t.Cleanup(func() {
		r.driverCall("cuGraphExecDestroy", handles[1])
		r.driverCall("cuGraphDestroy", handles[0])
	})
	const relaxedCapture = 2
	r.driverCall("cuStreamBeginCapture_v2", stream, relaxedCapture)
	assert.ErrorContains(t, r.Start(0, greedyRequest(func(*kernels.Settings) {}), nil, r.stream), "captured")
	require.NoError(t, r.Verify(&r.call, r.stream))
	r.driverCall("cuStreamEndCapture", stream, uintptr(unsafe.Pointer(&handles[0])))
	r.driverCall("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&handles[1])), handles[0], 0)

	replay := func(change func(s *kernels.Settings)) (tokens []int32) {
		require.NoError(t, r.Start(0, greedyRequest(change), nil, r.stream))
		for range 3 {
			r.driverCall("cuGraphLaunch", handles[1], stream)
			tokens = append(tokens, r.token())
		}
		return tokens
	}
	assert.Equal(t, []int32{3, 3, 3}, replay(func(*kernels.Settings) {}))
	assert.Equal(t, []int32{3, 2, 3}, replay(func(s *kernels.Settings) { s.PresencePenalty = 1.5 }))
	assert.Equal(t, []int32{3, 2, 3}, replay(func(s *kernels.Settings) { s.BadWords = [][]int32{{3, 3}} }))
	assert.Equal(t, []int32{1, 1, -1}, replay(func(s *kernels.Settings) {
		s.AllowedTokens = []int32{0, 1}
		s.MaxTokens = 2
	}))
}

func TestSlotsShareADraftIDMap(t *testing.T) {
	r := newSlotsRig(t)
	start := func(slot int, ids ...int32) {
		require.NoError(t, r.Start(slot, greedyRequest(func(s *kernels.Settings) { s.DraftIDMap = ids }), nil, r.stream))
	}
	start(0, 3, 2, 1, 0)
	start(1, 3, 2, 1, 0)
	assert.Len(t, r.idMaps, 1)
	for last := range int32(3) {
		start(1, 3, last)
	}
	assert.Len(t, r.idMaps, 3, "a map that no slot uses gives its memory to the next")

	require.NoError(t, r.Draft(&step.Draft{Slots: r.call.Slots, Logits: r.call.Logits, Tokens: r.call.Tokens}, r.stream))
	assert.EqualValues(t, 0, r.token(), "the first slot's map stands")
}

func TestUploadsKeepTheirBytesUntilTheyAreCopied(t *testing.T) {
	g := openGPU(t)
	const bytes = uploadPageBytes * 3 / 2
	addr, err := g.Alloc(2 * bytes)
	require.NoError(t, err)
	defer func() { assert.NoError(t, g.Free(addr)) }()
	u := uploader{gpu: g}
	defer func() { assert.NoError(t, g.context.run(u.close)) }()

	got := make([]byte, 2*bytes)
	for round := range byte(4) {
		expected := slices.Concat(slices.Repeat([]byte{round}, bytes), slices.Repeat([]byte{^round}, bytes))
		for _, at := range []int{0, bytes} {
			require.NoError(t, g.context.run(func() error { return u.upload(addr+uint64(at), expected[at:][:bytes], g.transfers) }))
		}
		require.NoError(t, g.Read(got, addr))
		require.True(t, slices.Equal(expected, got), "round %d", round)
	}
	assert.LessOrEqual(t, len(u.pages), 3, "pages are used again")
}
