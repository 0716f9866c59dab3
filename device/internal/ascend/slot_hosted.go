package ascend

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/internal/step/hosted"
	"github.com/draftgate/draftgate/kernels/rules"
)

// hostedSlots are the requests of a set of slots that the rules run, with waits.
//
// Their step fetches the call's small arrays, which is its first wait, and runs the rules on the caller's stream, with
// the rows where they lie. A chain under token or block then waits twice more: for the summaries of all its rows, and
// for its draws. The results go back without a wait.
type hostedSlots struct {
	// slots has no request for one that is resident. Count says how many have one.
	slots []hosted.Slot
	count int

	// runner is opened by the first step that needs it.
	runner runner
	rules  *rules.Verifier
	batch  hosted.Batch
	drafts hosted.DraftBatch

	// inputs is pinned memory for the call's small arrays, and outputs is where its results are made.
	inputs  []byte
	outputs []uint64
}

func (h *hostedSlots) init(device string, config step.Config) {
	h.slots = make([]hosted.Slot, config.Slots)
	h.batch = hosted.Batch{MaxDrafts: config.MaxDrafts, Device: device}
	h.drafts = hosted.DraftBatch{MaxDrafts: config.MaxDrafts, Device: device}
	h.rules = rules.NewVerifier(device, &h.runner)
	h.rules.Lookahead = config.MaxDrafts
}

func (h *hostedSlots) set(index int, slot hosted.Slot) {
	h.count += int(flag(slot.Request != nil)) - int(flag(h.slots[index].Request != nil))
	h.slots[index] = slot
}

func (h *hostedSlots) close(n *npu) error {
	return errors.Join(h.runner.close(), n.freePinned(h.inputs))
}

// verifyWithHost runs the rules before any kernel commits a round, so that a failure of theirs leaves every slot as it was.
func (s *slots) verifyWithHost(call *step.Verify, on stream) error {
	h := &s.host
	local := *call
	err := h.fetch(on, &local.Slots, &local.DraftCounts, &local.RowStarts, &local.Drafts, &local.Parents,
		&local.HasDraftRows, &local.Commit)
	if err != nil {
		return err
	}
	h.batch.Gather(&local, h.slots)
	if err := h.run(on, func() error { return h.rules.Verify(h.batch.Rounds, h.batch.Verdicts) }); err != nil {
		return err
	}
	results := resultsOfVerify(&local)
	h.makeRoomFor(results)
	h.batch.Scatter(&local)

	if s.namesResident(&local.Slots) {
		if err := s.enqueueVerify(call, on); err != nil {
			return err
		}
	}
	if err := s.deliver(&local.Slots, resultsOfVerify(call), results, on); err != nil {
		return err
	}
	h.batch.Commit(h.slots)
	return nil
}

func resultsOfVerify(call *step.Verify) []*step.Array {
	return []*step.Array{
		&call.Tokens, &call.Counts, &call.Errors, &call.Path, &call.Finish,
		&call.Logprobs, &call.Ranks, &call.TopTokens, &call.TopLogprobs, &call.ChosenLogprobs,
	}
}

func (s *slots) draftWithHost(call *step.Draft, on stream) error {
	h := &s.host
	local := *call
	if err := h.fetch(on, &local.Slots, &local.Earlier, &local.EarlierCounts, &local.Parents); err != nil {
		return err
	}
	h.drafts.Gather(&local, h.slots)
	if err := h.run(on, func() error { return h.rules.Draft(h.drafts.Inputs, h.drafts.Drafts) }); err != nil {
		return err
	}
	results := []*step.Array{&local.Tokens, &local.Errors}
	h.makeRoomFor(results)
	h.drafts.Scatter(&local)

	if s.namesResident(&local.Slots) {
		if err := s.enqueueDraft(call, on); err != nil {
			return err
		}
	}
	return s.deliver(&local.Slots, []*step.Array{&call.Tokens, &call.Errors}, results, on)
}

// fetch copies arrays to the host with one wait, and makes them views of the copies.
func (h *hostedSlots) fetch(on stream, arrays ...*step.Array) error {
	bytes := 0
	for _, a := range arrays {
		bytes += roundUp(a.Span(), 8)
	}
	if bytes > len(h.inputs) {
		grown, err := on.allocPinned(2 * bytes)
		if err != nil {
			return err
		}
		old := h.inputs
		h.inputs = grown
		if err := on.freePinned(old); err != nil {
			return err
		}
	}
	var err error
	room := h.inputs
	for _, a := range arrays {
		if err == nil && a.Span() > 0 {
			err = on.startDownload(room[:a.Span()], a.Addr)
		}
		a.Addr = uint64(hostAddr(room))
		room = room[roundUp(a.Span(), 8):]
	}
	// After a failure too, no copy may be left under way.
	return errors.Join(err, on.Wait())
}

// run lets the rules work on the caller's stream.
func (h *hostedSlots) run(on stream, work func() error) error {
	if h.runner.area == nil {
		if err := h.runner.open(on); err != nil {
			return err
		}
	}
	h.runner.stream = on
	// No row lies in host memory, so nothing can fault.
	_, err := h.runner.area.Use(work)
	return err
}

// makeRoomFor makes arrays of results views of host memory, with their rows end to end.
func (h *hostedSlots) makeRoomFor(results []*step.Array) {
	words := 0
	for _, a := range results {
		a.Stride = a.Width
		words += ceilDiv(a.Span(), 8)
	}
	h.outputs = slices.Grow(h.outputs[:0], words)[:words]
	room := h.outputs
	for _, a := range results {
		a.Addr = uint64(uintptr(unsafe.Pointer(unsafe.SliceData(room))))
		room = room[ceilDiv(a.Span(), 8):]
	}
}

// isResident looks up a round's slot in the host's copy of a call's slots, which lies at the start of its inputs.
func (s *slots) isResident(slots *step.Array, round int64) bool {
	element := unsafe.Pointer(&s.host.inputs[round*slots.Stride*int64(slots.Type.Size())])
	index := int64(*(*int32)(element))
	if slots.Type == step.Int64 {
		index = *(*int64)(element)
	}
	return index >= 0 && index < int64(len(s.states)) && s.states[index].resident
}

func (s *slots) namesResident(slots *step.Array) bool {
	for round := range slots.Rows {
		if s.isResident(slots, round) {
			return true
		}
	}
	return false
}

// deliver writes the host's results into the caller's arrays, for every round whose slot is not resident.
// The made arrays are those that makeRoomFor laid out.
func (s *slots) deliver(slots *step.Array, callers, made []*step.Array, on stream) error {
	s.uploader.begin()
	outputs := staging.Bytes(s.host.outputs)
	for i, to := range callers {
		size := int64(to.Type.Size())
		rowBytes := to.Width * size
		for row := range to.Rows {
			// Some arrays have several rows for each round.
			if !s.isResident(slots, row*slots.Rows/to.Rows) {
				s.uploader.add(to.Addr+uint64(row*to.Stride*size), outputs[row*rowBytes:][:rowBytes])
			}
		}
		outputs = outputs[roundUp(made[i].Span(), 8):]
	}
	return s.uploader.send(on)
}
