package plan

import (
	"github.com/draftgate/draftgate/kernels"
)

// Method is the procedure that decides a round. It follows from the rule, the temperature and the round's shape.
type Method uint8

// The methods. docs/rules.md defines each.
const (
	// Nothing is for a round that emits no token: it has no logits, or the output has ended.
	Nothing Method = iota
	// Greedy follows the drafts that equal the best token.
	Greedy
	// Race follows the drafts that equal the winner of the invariant race.
	Race
	// TargetOnly is for drafts without a q, and for sampled rounds without drafts.
	TargetOnly
	// Rejection is the token rule, on a chain or a tree.
	Rejection
	// Block is the block rule on a chain, and Traversal the same on a tree.
	Block
	Traversal
	// MagicMTP is the lossy rule of that name.
	MagicMTP
)

// Round is a round whose settings, shapes and ids have been checked, so that no kernel can be sent
// out of bounds. Only the ids of sparse rows are left to check. Used again, it allocates nothing.
type Round struct {
	Settings
	// Input is the caller's round.
	Input  *kernels.Round
	Method Method
	// Vocab is the number of tokens. Columns from here on are padding.
	Vocab int
	// Nodes has an entry for each row up to the last that can be reached.
	Nodes []Node
	// IsChain is set if each of those nodes follows the one before.
	IsChain bool

	// DraftRows are the rows of q, or empty if the method reads none. Each node that has a child has one.
	DraftRows []kernels.Row
	// DraftsAreProbs says whether the input's draft rows are probabilities or logits.
	DraftsAreProbs bool
	// PaddingRows lists the input's draft rows that stand beside a draft of -1. Each must give no token
	// at all, or be all zero: else a sampled draft was hidden, which would bend the law.
	PaddingRows []int32
}

// Open checks a round and overwrites r with its plan. The device is the one that will read the rows.
func (r *Round) Open(input *kernels.Round, device string) *kernels.Error {
	if err := r.Begin(input, nil); err != nil {
		return err
	}
	return r.Complete(device)
}

// Begin is the first half of [Round.Open]. It gives r its Input, Settings and Vocab.
//
// Earlier may be nil, or another round of the same call that has begun and is not closed.
// The rounds of a call often have the same settings, which are then compiled only once.
func (r *Round) Begin(input *kernels.Round, earlier *Round) *kernels.Error {
	r.Input = input
	r.Method = Nothing
	r.DraftRows = nil
	r.DraftsAreProbs = len(input.DraftProbs) > 0
	r.PaddingRows = r.PaddingRows[:0]
	if input.Request == nil {
		return kernels.Errorf(kernels.BadValue, "the round has no request")
	}
	if earlier != nil && compileAlike(input, earlier.Input) {
		r.Settings = earlier.Settings
		r.Needs &^= shapeFeatures
	} else if err := r.Compile(input.Request, input.DraftTemperature); err != nil {
		return err
	}
	return r.findVocab()
}

// Complete is the second half of [Round.Open], for a round that has begun.
func (r *Round) Complete(device string) *kernels.Error {
	if err := r.growTree(); err != nil {
		return err
	}
	if err := r.checkTargetRows(device); err != nil {
		return err
	}
	if err := r.CheckTokens(r.Input.Request, r.Vocab); err != nil {
		return err
	}
	if err := r.checkDraftRows(device); err != nil {
		return err
	}
	if err := r.checkLossy(); err != nil {
		return err
	}
	r.cutAtFinish()
	r.Needs |= when(!r.IsChain, Trees) | when(len(r.PaddingRows) > 0, PaddingRows)
	r.chooseMethod()
	return nil
}

// Close drops the references to the caller's memory.
func (r *Round) Close() {
	r.Input = nil
	r.Lists = nil
	r.DraftRows = nil
}

// HasDrafts reports whether any draft can be verified. A round whose drafts are all padding has none.
func (r *Round) HasDrafts() bool { return len(r.Nodes) > 1 }

// checkLossy refuses a lossy option that the round would have to ignore.
func (r *Round) checkLossy() *kernels.Error {
	if r.Rule == kernels.MagicMTP && !r.IsChain {
		return kernels.Errorf(kernels.BadValue,
			"rule is magicmtp and draft_parents makes a tree, expected a chain, or another rule")
	}
	targetOnly := len(r.DraftRows) == 0 && r.Rule != kernels.MagicMTP && r.Rule != kernels.Invariant
	if r.HasDrafts() && r.Relaxed() && !targetOnly {
		return kernels.Errorf(kernels.BadValue,
			"threshold_single is %v and threshold_acc is %v, expected 1: "+
				"they apply only to drafts without a draft law, and not under magicmtp or invariant",
			r.ThresholdSingle, r.ThresholdAcc)
	}
	return nil
}

func (r *Round) chooseMethod() {
	switch {
	case r.Nodes[0].Finish != "" || len(r.Input.Logits) == 0:
		r.Method = Nothing
	case r.Target.Greedy:
		r.Method = Greedy
		r.DraftRows = nil
	case r.Rule == kernels.Invariant:
		r.Method = Race
	case r.Rule == kernels.MagicMTP:
		r.Method = MagicMTP
	case len(r.DraftRows) == 0:
		r.Method = TargetOnly
	case r.Rule == kernels.Token:
		r.Method = Rejection
	case r.IsChain:
		r.Method = Block
	default:
		r.Method = Traversal
	}
}
