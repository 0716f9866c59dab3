package conformance

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// draftCorpus asks for the last draft of each of the engine corpora's rounds again, with what the plain operations give.
var draftCorpus = sync.OnceValues(func() (inputs []kernels.DraftInput, want []kernels.Draft) {
	for _, round := range slices.Concat(engineCorpus().rounds, wideEngineCorpus().rounds) {
		if len(round.Drafts) > 0 {
			inputs = append(inputs, lastDraftOf(&round))
		}
	}
	want = make([]kernels.Draft, len(inputs))
	// The plain device fails only when it is asked to read device memory.
	_ = rules.NewVerifier("", new(rowop.Plain)).Draft(inputs, want)
	return inputs, want
})

func lastDraftOf(round *kernels.Round) kernels.DraftInput {
	last := len(round.Drafts) - 1
	row := last
	if round.Parents != nil {
		row = int(round.Parents[last]) + 1
	}
	// The target's row makes as good a drafter's as any, where the round has none.
	logits := round.Logits[row]
	if rows := slices.Concat(round.DraftLogits, round.DraftProbs); row < len(rows) {
		logits = rows[row]
	}
	return kernels.DraftInput{
		Request:     round.Request,
		Logits:      logits,
		Earlier:     round.Drafts[:last],
		Parents:     round.Parents,
		Temperature: round.DraftTemperature,
	}
}

func drafting(b bench) error {
	const callSize = 50
	inputs, want := draftCorpus()
	for start := 0; start < len(inputs); start += callSize {
		drafts, err := b.draft(inputs[start:min(start+callSize, len(inputs))])
		if err != nil {
			return fmt.Errorf("drafts from %d: %w", start, err)
		}
		for i, got := range drafts {
			in := &inputs[start+i]
			if fmt.Sprint(got) != fmt.Sprint(want[start+i]) {
				return fmt.Errorf("draft %d (%s, earlier %v, parents %v, %s) is %v, expected %v", start+i,
					outlineRow(in.Logits), in.Earlier, in.Parents, outlineSettings(&in.Request.Settings), got, want[start+i])
			}
		}
	}
	return nil
}

// draft samples drafts in one call.
func (b bench) draft(inputs []kernels.DraftInput) (drafts []kernels.Draft, err error) {
	drafts = make([]kernels.Draft, len(inputs))
	if b.resident {
		carrier := []kernels.Round{{}}
		for _, input := range inputs {
			carrier[0].Logits = append(carrier[0].Logits, input.Logits)
		}
		var buffer *device.Buffer
		carrier, buffer, err = b.upload(carrier)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, buffer.Close()) }()
		inputs = slices.Clone(inputs)
		for i := range inputs {
			inputs[i].Logits = carrier[0].Logits[i]
		}
	}
	return drafts, b.device.Draft(inputs, drafts)
}
