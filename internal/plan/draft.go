package plan

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// Draft is a checked request for one draft. Only the ids of a sparse row are left to check.
// Used again, it allocates nothing.
type Draft struct {
	Settings
	// Input is the caller's.
	Input *kernels.DraftInput
	// Method is Greedy, Race, TargetOnly for a plain draw from q, or Nothing if a draft on the path was not made.
	Method Method
	// Vocab bounds the new draft.
	Vocab int
	// Path holds the earlier drafts that the new one follows, from the root down.
	Path []int32
	// Siblings holds the earlier drafts that have the same parent, in rising order. The new one is none of them.
	Siblings []int32
}

// Open checks a draft's input and overwrites d with its plan. The device is the one that will read the row.
func (d *Draft) Open(input *kernels.DraftInput, device string) *kernels.Error {
	d.Input = input
	d.Method = Nothing
	if input.Request == nil {
		return kernels.Errorf(kernels.BadValue, "the draft has no request")
	}
	if err := d.Compile(input.Request, input.Temperature); err != nil {
		return err
	}
	// The drafter may be narrower than the target, so only vocab_size bounds the ids of the settings.
	bound := kernels.MaxVocab
	if d.VocabSize != kernels.Off {
		bound = d.VocabSize
	}
	if err := d.CheckTokens(input.Request, bound); err != nil {
		return err
	}
	if err := d.checkDraftRow("draft_logits", 0, &input.Logits, bound, device); err != nil {
		return err
	}
	switch {
	case input.Logits.IsSparse():
		d.Vocab = bound
	case len(d.DraftIDMap) > 0:
		d.Vocab = int(d.MostID()) + 1
	default:
		d.Vocab = min(input.Logits.Len(), bound)
	}
	if err := d.findRelatives(); err != nil {
		return err
	}
	d.chooseMethod()
	return nil
}

// Close drops the references to the caller's memory.
func (d *Draft) Close() {
	d.Input = nil
	d.Lists = nil
}

func (d *Draft) findRelatives() *kernels.Error {
	earlier := d.Input.Earlier
	parents := d.Input.Parents
	if len(earlier) >= kernels.MaxDrafts {
		return kernels.Errorf(kernels.TooLarge, "the round has %d drafts already, and the limit is %d", len(earlier), kernels.MaxDrafts)
	}
	if len(parents) != 0 && len(parents) != len(earlier)+1 {
		return kernels.Errorf(kernels.BadShape,
			"draft_parents has %d entries, expected one for each of the %d earlier drafts, and one for the new draft",
			len(parents), len(earlier))
	}
	d.Path = d.Path[:0]
	for draft := len(earlier); ; {
		row, err := parentRowOf(parents, draft)
		if err != nil {
			return err
		}
		if row == 0 {
			break
		}
		draft = int(row) - 1
		if earlier[draft] < kernels.Padding {
			return kernels.CheckTokens("draft_tokens", d.Vocab, earlier[draft])
		}
		d.Path = append(d.Path, earlier[draft])
	}
	slices.Reverse(d.Path)

	d.Siblings = d.Siblings[:0]
	for i, token := range earlier[:min(len(earlier), len(parents))] {
		if parents[i] == parents[len(earlier)] && token >= 0 && int(token) < d.Vocab {
			d.Siblings = append(d.Siblings, token)
		}
	}
	slices.Sort(d.Siblings)
	d.Siblings = slices.Compact(d.Siblings)
	d.Needs |= when(len(d.Path) != len(earlier), Trees)
	return nil
}

func (d *Draft) chooseMethod() {
	switch {
	case slices.Contains(d.Path, kernels.Padding):
		d.Method = Nothing
	case d.Target.Greedy || d.Draft.Greedy:
		d.Method = Greedy
		d.Draft = greedy
	case d.Rule == kernels.Invariant:
		d.Method = Race
	default:
		d.Method = TargetOnly
	}
}
