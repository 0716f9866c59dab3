package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// drafting is one draft on its way: a summary of q, and then a draw or a race.
type drafting struct {
	plan.Draft
	launcher *launcher
	out      *kernels.Draft

	// nodes is the path to the new draft as a chain, which is how the editor reads it.
	nodes     []plan.Node
	editor    editor
	q         law
	generator generator

	// ticket is that of the draw or the race.
	ticket ticket
	draw   rowop.Draw
	race   rowop.Race
}

// start checks the input, and starts on q. The dice are nil, except in tests.
func (d *drafting) start(input *kernels.DraftInput, out *kernels.Draft, given dice) {
	d.out = out
	d.ticket = 0
	batch, err := d.check(input)
	*out = kernels.Draft{Token: kernels.Padding, Err: err}
	if err != nil || d.Method == plan.Nothing {
		return
	}
	logits := d.q.unmapped(&d.Settings, input.Logits, false)
	d.q.open(d.launcher, batch, &d.Settings.Draft, &logits, d.Vocab)
	d.editDraft()
	d.q.summarize()

	state := input.Request.Generator
	if given == nil {
		d.generator = generator{seed: state.Seed, counter: state.DraftRounds, tokenPurpose: plan.ForDraft}
		given = &d.generator
	}
	d.draw = rowop.Draw{Fixed: d.draw.Fixed[:0], Random: given.bits(int32(len(input.Earlier)) + 1)}
}

func (d *drafting) check(input *kernels.DraftInput) (*rowop.Batch, *kernels.Error) {
	if err := d.Open(input, d.launcher.name); err != nil {
		return nil, err
	}
	if err := d.launcher.checkIDs("draft_ids", 0, &input.Logits, d.Vocab); err != nil {
		return nil, err
	}
	return d.launcher.batchFor(d.Needs, d.Method, []kernels.Row{input.Logits})
}

func (d *drafting) editDraft() {
	d.nodes = append(d.nodes[:0], plan.Node{})
	for i, token := range d.Path {
		d.nodes = append(d.nodes, plan.Node{Token: token, Parent: int32(i), Depth: int32(i + 1)})
	}
	settings := &unedited
	if d.FilterDrafts {
		settings = &d.Settings
	}
	d.editor.start(settings, &d.Input.Request.History, d.nodes)
	// A sampled draft leaves its siblings out of the draw, and not out of the row: that would move the filters' cut-off.
	if d.Method == plan.Greedy {
		d.editor.banned = d.Siblings
	}
	row := int32(len(d.Path))
	d.q.edit(&d.editor, row, d.editor.isEarly(row))
}

// unedited stands in for the settings where they do not apply to drafts.
var unedited = plan.Settings{Lists: new(plan.Lists)}

func (d *drafting) advance() bool {
	if d.out.Err != nil || d.Method == plan.Nothing {
		return true
	}
	q := &d.q
	switch {
	case !q.summarized():
		return false
	case q.Invalid >= 0:
		d.out.Err = q.invalidError("draft_logits", 0)
		return d.out.Err != nil
	case q.Empty():
		return true
	case d.Method == plan.Greedy:
		d.out.Token = q.Argmax
	case d.Method == plan.Race:
		if !d.runRace() {
			return false
		}
		d.out.Token = d.race.Token
	default:
		if !d.runDraw() {
			return false
		}
		d.out.Token = d.draw.Token
	}
	lostToken := d.out.Token == kernels.Padding && (len(d.Siblings) == 0 || d.draw.Total > 0)
	if lostToken || int(d.out.Token) >= d.Vocab {
		*d.out = kernels.Draft{Token: kernels.Padding, Err: plan.RowChanged(0)}
	}
	return true
}

func (d *drafting) runRace() bool {
	if d.ticket == 0 {
		request := d.Input.Request
		d.race = rowop.Race{
			Without:  d.Siblings,
			Key:      request.Generator.Seed ^ plan.RaceSalt,
			Position: uint32(request.History.Len() + len(d.Path)),
		}
		d.ticket = d.q.race(&d.race)
	}
	return d.launcher.done(d.ticket)
}

func (d *drafting) runDraw() bool {
	if d.ticket == 0 {
		for _, token := range d.Siblings {
			d.draw.Fixed = append(d.draw.Fixed, rowop.TokenWeight{Token: token})
		}
		d.ticket = d.q.draw(&d.draw, nil)
	}
	return d.launcher.done(d.ticket)
}

func (d *drafting) release() {
	d.q.release()
	d.editor.release()
	d.Close()
	d.out = nil
}
