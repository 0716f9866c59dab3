package bench

import (
	"cmp"
	"errors"
	"math"
)

// cliff is an input on which samplers are known to slow down.
type cliff struct {
	name  string
	shape rowShape
	vocab int
	// mode is how the cliff is sampled, and usual the standard mode that it is compared with.
	mode, usual mode
}

var (
	flatRow   = rowShape{logit: func(rank int) float64 { return -0.05 * math.Log(float64(rank)) }, allowed: 0.5}
	tiedRow   = rowShape{logit: func(int) float64 { return 1 }, allowed: 0.5}
	narrowRow = rowShape{logit: zipfRow.logit, allowed: 0.0005}

	cliffs = []cliff{
		{name: "flat rows, top_p", shape: flatRow, mode: topPMode, usual: topPMode},
		{name: "flat rows, top_k_p", shape: flatRow, mode: topKPMode, usual: topKPMode},
		{name: "all ties, top_p", shape: tiedRow, mode: topPMode, usual: topPMode},
		{name: "all ties, top_k_p", shape: tiedRow, mode: topKPMode, usual: topKPMode},
		{name: "top_p .999", shape: zipfRow, mode: mode{temperature: 1, topP: 0.999}, usual: topPMode},
		{name: "top_k 10,000", shape: zipfRow, mode: mode{temperature: 0.8, topK: 10_000, topP: 0.95}, usual: topKPMode},
		{name: "V = 262,144, top_p", shape: zipfRow, vocab: 262_144, mode: topPMode, usual: topPMode},
		{name: "0.05% allowed, greedy", shape: narrowRow, mode: greedyMode, usual: greedyMode},
		{name: "0.05% allowed, top_p", shape: narrowRow, mode: topPMode, usual: topPMode},
	}
)

// cliffSuite times awkward inputs against the usual ones, per byte of input.
func (r *runner) cliffSuite() error {
	for _, c := range cliffs {
		if r.selects(c.name) {
			if err := r.timeCliff(c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *runner) timeCliff(c cliff) (err error) {
	w, err := newWorkload(cmp.Or(c.vocab, r.options.Vocab), min(r.options.Rounds, 128), c.shape).on(r.device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.free()) }()
	awkward, err := w.chains(r.device, c.mode)
	if err != nil {
		return err
	}
	usual, err := r.chains(c.usual)
	if err != nil {
		return err
	}
	subject := verifying(c.name, r.single, awkward, r.batch())
	timings, err := r.measure(subject, verifying("", r.single, usual, r.batch()))
	if err != nil {
		return err
	}
	result := r.result(subject, timings[0])
	result.Baseline = c.usual.name + ", per byte"
	result.Ratio = timings[0].micros / float64(w.vocab) / (timings[1].micros / float64(r.options.Vocab))
	r.report(result)
	return nil
}
