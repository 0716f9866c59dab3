package cuda

import (
	"github.com/draftgate/draftgate/kernels"
)

// Verify runs each round whole, in the step kernels, if they have all that its plan needs.
// The rules take the others, and those that failed, since only they can say what is wrong in words.
func (g *gpu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return g.inContext(func() error {
		left, err := g.whole.verify(rounds, verdicts)
		if err != nil {
			return err
		}
		return g.leftRounds.run(left, rounds, verdicts, g.runner.verifier.Verify)
	})
}

// Draft implements [backend.Drafter]. It divides its work as Verify does.
func (g *gpu) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	return g.inContext(func() error {
		left, err := g.whole.draft(inputs, drafts)
		if err != nil {
			return err
		}
		return g.leftDrafts.run(left, inputs, drafts, g.runner.verifier.Draft)
	})
}

// subset is scratch for a call on some of a caller's inputs.
type subset[Input, Output any] struct {
	inputs  []Input
	outputs []Output
}

// run makes the call on the inputs and outputs that have these indices.
func (s *subset[Input, Output]) run(indices []int, inputs []Input, outputs []Output, call func([]Input, []Output) error) error {
	s.inputs = s.inputs[:0]
	s.outputs = s.outputs[:0]
	for _, i := range indices {
		s.inputs = append(s.inputs, inputs[i])
		s.outputs = append(s.outputs, outputs[i])
	}
	err := call(s.inputs, s.outputs)
	for k, i := range indices {
		outputs[i] = s.outputs[k]
	}
	// The copies point into the caller's memory.
	clear(s.inputs)
	clear(s.outputs)
	return err
}
