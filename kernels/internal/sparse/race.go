package sparse

import "github.com/draftgate/draftgate/kernels/rowop"

// Race fills in the result of a race over a row's law.
func (k *Kernels) Race(p *Row, job *rowop.Race) {
	weights := p.Weights()
	if len(job.Without) > 0 {
		weights = k.weightsWithout(p, job.Without)
	}
	k.groups = k.groups[:0]
	for i, token := range p.ids {
		group := groupOf(token)
		for len(k.groups) <= group {
			k.groups = append(k.groups, 0)
		}
		k.groups[group] += uint64(weights[i])
	}
	winner := k.field.WinningGroup(k.set, job, k.groups)

	k.field.Reset()
	for i, token := range p.ids {
		if groupOf(token) == winner {
			k.field.Add(token, weights[i])
		}
	}
	job.Token = k.field.WinningToken(k.set, job)
}

func groupOf(token int32) int { return int(uint32(token) / rowop.RaceGroupTokens) }

// weightsWithout returns a row's weights, with 0 for some tokens.
func (k *Kernels) weightsWithout(p *Row, tokens []int32) []uint32 {
	// Beyond a few tokens, an index costs less than a scan for each.
	if len(tokens) > 8 {
		p.Index()
	}
	k.weights = append(k.weights[:0], p.weights...)
	for _, token := range tokens {
		if i := p.position(token); i >= 0 {
			k.weights[i] = 0
		}
	}
	return k.weights
}
