package ascend

import (
	"errors"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// slots implements [step.Slots].
//
// Each request has one home, from its start on. One that is greedy or invariant, with settings that the kernels know,
// is resident: it lives on the device, and its steps only enqueue. Any other is hosted: it lives on the host, where the
// rules decide its rounds. The host does not see which slots a call names, so while any slot is hosted, every call waits.
type slots struct {
	npu    *npu
	config step.Config
	// space has the addresses of the slots and of a call's room, which are all in memory.
	space  workspaceRecord
	memory arena

	states   []slotState
	host     hostedSlots
	uploader uploader
	words    bucketWords
}

// slotState is what the host knows of a slot, besides a request that it hosts.
type slotState struct {
	resident bool
	// generator is a resident request's. Neither greedy decoding nor the race ever moves it.
	generator kernels.Generator
	// masks and edits are device memory, which is allocated for the first request that needs it and then kept.
	masks, edits uint64
}

// NewSlots implements [backend.Stepper].
func (n *npu) NewSlots(config step.Config) (step.Slots, error) {
	s := &slots{npu: n, config: config, states: make([]slotState, config.Slots)}
	s.host.init(n.name, config)
	if err := s.allocate(); err != nil {
		return nil, errors.Join(err, n.Free(s.memory.addr))
	}
	return s, nil
}

func (s *slots) allocate() error {
	rows := s.config.Slots * (s.config.MaxDrafts + 1)
	tiles := tilesOf(s.config.Vocab)
	s.space = workspaceRecord{slotCount: uint32(s.config.Slots), maxDrafts: uint32(s.config.MaxDrafts), tiles: uint32(tiles)}
	slotBytes := s.config.Slots * sizeOf[slotRecord]()
	parts := [...]struct {
		addr  *uint64
		bytes int
	}{
		{&s.space.slots, slotBytes},
		{&s.space.rounds, s.config.Slots * roundBytes},
		{&s.space.nodes, rows * nodeBytes},
		{&s.space.siblings, rows * sizeOf[patchRecord]()},
		{&s.space.laws, rows * sizeOf[lawRecord]()},
		{&s.space.jobs, rows * sizeOf[jobRecord]()},
		{&s.space.blocks, rows * blockBytes(tiles)},
	}
	for _, part := range parts {
		s.memory.bytes += part.bytes
	}
	var err error
	s.memory.addr, err = s.npu.Alloc(s.memory.bytes)
	if err != nil {
		return err
	}
	for _, part := range parts {
		*part.addr = s.memory.take(part.bytes)
	}
	// A record of zeros is a slot that was never started.
	return s.npu.Write(s.space.slots, make([]byte, slotBytes))
}

// Verify implements [step.Slots].
func (s *slots) Verify(call *step.Verify, on step.Stream) error {
	stream := s.npu.streamOf(on)
	return s.npu.inContext(func() error {
		if s.host.count == 0 {
			return s.enqueueVerify(call, stream)
		}
		return s.verifyWithHost(call, stream)
	})
}

// Draft implements [step.Slots].
func (s *slots) Draft(call *step.Draft, on step.Stream) error {
	stream := s.npu.streamOf(on)
	return s.npu.inContext(func() error {
		if s.host.count == 0 {
			return s.enqueueDraft(call, stream)
		}
		return s.draftWithHost(call, stream)
	})
}

// enqueueVerify fails the rounds of hosted slots as unknown. Only its last launch changes a slot or a result.
func (s *slots) enqueueVerify(call *step.Verify, on stream) error {
	// The kernels go over all the rows that a round may have, so the closer this bound, the fewer they skip.
	rowsPerRound := min(int64(s.config.MaxDrafts)+1, call.Logits.Rows)
	if !call.Parents.Present() {
		rowsPerRound = min(rowsPerRound, call.Tokens.Width)
	}
	argument := verifyArgumentOf(s.space, call)
	argument.space.rowsPerRound = uint32(rowsPerRound)
	rounds := int(call.Slots.Rows)
	if err := launchOn(on, on.kernels.planRounds, rounds, &argument); err != nil {
		return err
	}
	if err := s.findWinners(rounds*int(rowsPerRound), on); err != nil {
		return err
	}
	return launchOn(on, on.kernels.concludeRounds, rounds, &argument)
}

func (s *slots) enqueueDraft(call *step.Draft, on stream) error {
	argument := draftArgumentOf(s.space, call)
	rounds := int(call.Slots.Rows)
	if err := launchOn(on, on.kernels.planDrafts, rounds, &argument); err != nil {
		return err
	}
	if err := s.findWinners(rounds, on); err != nil {
		return err
	}
	return launchOn(on, on.kernels.concludeDrafts, rounds, &argument)
}

// findWinners queues every pass, whatever the slots now hold, so that a captured graph serves later requests too.
func (s *slots) findWinners(rows int, on stream) error {
	laws := batchArgument{records: s.space.laws, count: uint32(rows), tiles: s.space.tiles}
	if err := on.summarise(laws, true); err != nil {
		return err
	}
	jobs := batchArgument{records: s.space.jobs, count: uint32(rows), tiles: s.space.tiles}
	return on.pick(jobs, true)
}

// Generator implements [step.Slots].
func (s *slots) Generator(slot int, on step.Stream) (kernels.Generator, error) {
	if err := s.npu.inContext(s.npu.streamOf(on).Wait); err != nil {
		return kernels.Generator{}, err
	}
	if s.states[slot].resident {
		return s.states[slot].generator, nil
	}
	if request := s.host.slots[slot].Request; request != nil {
		return request.Generator, nil
	}
	return kernels.Generator{}, kernels.Errorf(kernels.UnknownRequest, "slot %d was never started", slot)
}

// Close implements [step.Slots]. It waits for the whole device, since the caller may have destroyed its streams.
func (s *slots) Close() error {
	n := s.npu
	return n.inContext(func() error {
		errs := []error{n.call(n.waitDevice), s.host.close(n), s.uploader.close(n), s.memory.free(n)}
		for _, state := range s.states {
			errs = append(errs, n.Free(state.masks), n.Free(state.edits))
		}
		return errors.Join(errs...)
	})
}
