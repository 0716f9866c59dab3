package rules

import (
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Inspector shows the laws that the rules would see in a round whose rows are
// in host memory. It serves one goroutine. Row 0 is the root, and row i+1 follows draft i.
type Inspector struct {
	launcher launcher
	round    verification
	verdict  kernels.Verdict
	bits     givenBits
}

// givenBits are dice that the caller loads.
type givenBits struct {
	dice
	random uint64
}

func (g *givenBits) bits(int32) uint64 { return g.random }

// NewInspector returns an inspector that has the device to itself.
func NewInspector(device rowop.Device) *Inspector {
	in := new(Inspector)
	in.launcher.init("", device)
	in.round.launcher = &in.launcher
	return in
}

// Open checks a round as verifying it would, and makes it the current one.
// For its result, and those of Load and Draw, see [kernels.Error.AsError].
func (in *Inspector) Open(round *kernels.Round) *kernels.Error {
	in.launcher.reset()
	in.round.start(round, &in.verdict, &in.bits)
	if in.round.Method == plan.Nothing {
		return in.round.err
	}
	return in.until(func() bool { return in.round.err == nil && in.round.paddingWasNotSampled() })
}

// Finish says whether the output has ended before a row, which then must not be loaded.
func (in *Inspector) Finish(row int) kernels.Finish { return in.round.Nodes[row].Finish }

// IsChain reports whether each draft follows the one before.
func (in *Inspector) IsChain() bool { return in.round.IsChain }

// FirstChild returns the row after the first draft that follows a row, or 0 if there is none.
func (in *Inspector) FirstChild(row int) int { return int(in.round.Nodes[row].FirstChild) }

// Child returns the row after the draft of this token that follows a row, or 0 if there is none.
func (in *Inspector) Child(row int, token int32) int { return int(in.round.Child(int32(row), token)) }

// Load summarises a row for [Inspector.Look] and [Inspector.Draw]. After an error the round must be opened again.
func (in *Inspector) Load(row int) *kernels.Error {
	return in.until(func() bool {
		work, ready := in.round.load(int32(row))
		if ready {
			// An inspection may look up every token of a sparse row.
			work.p.index()
		}
		if ready && work.hasQ {
			work.q.index()
		}
		return ready
	})
}

func (l *law) index() {
	if l.sparse {
		l.list.Index()
	}
}

func (in *Inspector) until(step func() bool) *kernels.Error {
	for !step() && in.round.err == nil {
		if err := in.launcher.launch(); err != nil {
			return kernels.Errorf(kernels.DeviceFailed, "%v", err)
		}
	}
	return in.round.err
}

// Standing is what a row makes of one token.
type Standing struct {
	// Logit has had the mask, bans, bias and penalties, and is -∞ for a token that they forbid.
	// Best is the row's largest, and a sampled row's filters keep those from Cutoff up.
	Logit, Best, Cutoff float32
	// P is the target's probability. Q is the drafter's, if HasQ. A greedy row has neither.
	P, Q float64
	HasQ bool
}

// Look returns the standing of any token id in a loaded row.
func (in *Inspector) Look(row int, token int32) Standing {
	work := in.round.states[row].work
	s := Standing{Logit: rowop.Absent, Best: work.p.Max, Cutoff: work.p.Cutoff, HasQ: work.hasQ}
	if token < 0 || int(token) >= in.round.Vocab {
		return s
	}
	s.Logit = work.p.value(token)
	if work.p.Kind != rowop.Greedy {
		s.P = float64(work.p.Weight(s.Logit)) / float64(work.p.Total)
	}
	if s.HasQ {
		s.Q = float64(work.q.weight(token)) / float64(work.q.Total)
	}
	return s
}

// AppendAbove appends the tokens of a loaded row whose [Standing.Logit] is above a floor, in no particular order.
func (in *Inspector) AppendAbove(dst []rowop.TokenValue, row int, floor float32) []rowop.TokenValue {
	p := &in.round.states[row].work.p
	add := func(token int32) {
		if value := p.value(token); value > floor {
			dst = append(dst, rowop.TokenValue{Token: token, Value: value})
		}
	}
	if p.Values.IsSparse() {
		for _, token := range p.Values.IDs() {
			add(token)
		}
		return dst
	}
	p.restoreEdits()
	// Only an edit can raise a logit, so without any, most tokens need no closer look.
	isEdited := !p.Edits.None()
	dtype := p.Values.Type()
	for token := range p.Values.Len() {
		if isEdited || rowop.Flush(rowop.Decode(dtype, rowop.Element(p.Values, token))) > floor {
			add(int32(token))
		}
	}
	return dst
}

// Raw returns a token's logit as it arrived, or -∞ if the row has none.
func (in *Inspector) Raw(row int, token int32) float32 {
	values := in.round.Input.Logits[row]
	index := int(token)
	if values.IsSparse() {
		index = slices.Index(values.IDs(), token)
	}
	if index < 0 || index >= values.Len() {
		return rowop.Absent
	}
	return rowop.Decode(values.Type(), rowop.Element(values, index))
}

// Draw returns the token that random bits pick from the p of a loaded row that is not greedy.
func (in *Inspector) Draw(row int, random uint64) (int32, *kernels.Error) {
	work := in.round.states[row].work
	work.ticket = 0
	in.bits.random = random
	err := in.until(func() bool { return in.round.sample(int32(row), residual{}) })
	return work.draw.Token, err
}
