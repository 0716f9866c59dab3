package conformance

import (
	"errors"
	"fmt"
	"sync"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// The step call is checked with scripts. A script is a random engine's calls, written out beforehand with the
// results that the rules give on the plain row operations. Every device plays the same scripts.

// stepChecks returns the part of the suite that is about the step call.
func stepChecks() []Check {
	return []Check{
		{"random steps on slots", playing(smallEngines...)},
		{"bad rounds in steps", playing(faultyEngines...)},
		{"wide steps on slots", playing(wideEngines...)},
		{"bitmask on a stream", streamBitmasks},
	}
}

// The vocabularies lie beside the sizes of mask words, tiles and the race's groups.
var (
	smallEngines = []engineKind{
		{seed: 1, config: step.Config{Slots: 7, Vocab: 33, MaxDrafts: 4}, steps: 40},
		{seed: 2, config: step.Config{Slots: 7, Vocab: 300, MaxDrafts: 7}, steps: 30},
		{seed: 3, config: step.Config{Slots: 5, Vocab: 4100, MaxDrafts: 3}, steps: 12},
		{seed: 4, config: step.Config{Slots: 4, Vocab: 70, MaxDrafts: step.MaxTreeDrafts}, steps: 16},
		{seed: 5, config: step.Config{Slots: 300, Vocab: 40, MaxDrafts: 1}, steps: 2},
		{seed: 6, config: step.Config{Slots: 2, Vocab: 64, MaxDrafts: 0}, steps: 4},
		{seed: 7, config: step.Config{Slots: 5, Vocab: 100, MaxDrafts: 4}, steps: 8, lossy: true},
	}
	faultyEngines = []engineKind{
		{seed: 8, config: step.Config{Slots: 7, Vocab: 90, MaxDrafts: 4}, steps: 100, faulty: true},
		{seed: 9, config: step.Config{Slots: 3, Vocab: 40, MaxDrafts: 70}, steps: 8, faulty: true},
	}
	wideEngines = []engineKind{
		{seed: 10, config: step.Config{Slots: 7, Vocab: 50_257, MaxDrafts: 4}, steps: 6},
		{seed: 11, config: step.Config{Slots: 5, Vocab: 151_936, MaxDrafts: 3}, steps: 4},
	}
)

// script is the calls of one engine.
type script struct {
	kind   engineKind
	bursts []burst
	// outcomes counts what became of the rounds, so that a test can see that the scripts reach every end.
	outcomes map[string]int
}

// burst is calls that are enqueued one after another, with no wait between them.
type burst struct {
	calls []call
	// generators says where the draws of each started slot stand afterwards.
	generators []kernels.Generator
}

// call is one call on the slots. Exactly one of start, verify and draft is set.
type call struct {
	title string
	start *startCall
	// The addresses in these are offsets in memory.
	verify *step.Verify
	draft  *step.Draft
	memory *callMemory
}

type startCall struct {
	slot             int
	request          *kernels.Request
	draftTemperature *float64
}

// playing returns a check that plays a script of each kind. The scripts are written when they are first needed.
func playing(kinds ...engineKind) func(*device.Device) error {
	return func(d *device.Device) error {
		for _, kind := range kinds {
			if err := scriptOf(kind).play(d); err != nil {
				return err
			}
		}
		return nil
	}
}

// writtenScripts holds a func() *script for each engineKind.
var writtenScripts sync.Map

func scriptOf(kind engineKind) *script {
	once, _ := writtenScripts.LoadOrStore(kind, sync.OnceValue(kind.write))
	return once.(func() *script)()
}

func (s *script) play(d *device.Device) error {
	slots, err := step.Open(d, s.kind.config)
	if err != nil {
		return err
	}
	err = s.playOn(d, slots)
	return errors.Join(err, slots.Close())
}

func (s *script) playOn(d *device.Device, slots step.Slots) error {
	for i := range s.bursts {
		err := s.bursts[i].play(d, slots)
		// An accelerator may keep the lossy rules out of its steps, if it says so when a request starts.
		if errors.Is(err, errStartRefused) && s.kind.lossy && !d.IsHost() {
			return nil
		}
		if err != nil {
			return fmt.Errorf("engine %d %+v: %w", s.kind.seed, s.kind.config, err)
		}
	}
	return nil
}

var errStartRefused = errors.New("the request was refused")

func (b *burst) play(d *device.Device, slots step.Slots) (err error) {
	placed := make([]*placedMemory, len(b.calls))
	for i, c := range b.calls {
		if c.memory == nil {
			continue
		}
		placed[i], err = c.memory.place(d)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, placed[i].close()) }()
	}
	for i, c := range b.calls {
		if err := c.enqueue(slots, placed[i]); err != nil {
			// The calls before it must end before their memory is freed.
			_, _ = slots.Generator(0, 0)
			return fmt.Errorf("%s: %w", c.title, err)
		}
	}
	// Asking for a generator waits for the stream.
	generatorErr := b.compareGenerators(slots)
	for i, c := range b.calls {
		if c.memory == nil {
			continue
		}
		if err := placed[i].compare(); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", c.title, err), generatorErr)
		}
	}
	return generatorErr
}

func (c *call) enqueue(slots step.Slots, memory *placedMemory) error {
	switch {
	case c.verify != nil:
		verify := *c.verify
		memory.relocate(verifyArrays(&verify))
		return slots.Verify(&verify, 0)
	case c.draft != nil:
		draft := *c.draft
		memory.relocate(draftArrays(&draft))
		return slots.Draft(&draft, 0)
	}
	err := slots.Start(c.start.slot, c.start.request, c.start.draftTemperature, 0)
	if _, refused := errors.AsType[*kernels.Error](err); refused {
		return fmt.Errorf("%w: %w", errStartRefused, err)
	}
	return err
}

func (b *burst) compareGenerators(slots step.Slots) error {
	for slot := range b.generators {
		got, err := slots.Generator(slot, 0)
		if err != nil {
			return err
		}
		if got != b.generators[slot] {
			return fmt.Errorf("after %s, slot %d has the generator %+v, expected %+v",
				b.calls[len(b.calls)-1].title, slot, got, b.generators[slot])
		}
	}
	return nil
}
