package sparse

import (
	"math"
	"math/bits"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Draw fills in the results of a draw from p. Q gives the weights of the draw's Q, and its Fixed holds only tokens to leave out.
func (k *Kernels) Draw(p *Row, q func(token int32) uint32, d *rowop.Draw) {
	weights := p.weights
	d.Total = d.P.Total
	if d.Q != nil || len(d.Fixed) > 0 {
		weights, d.Total = k.residual(p, q, d)
	}
	d.Token = -1
	if d.Total == 0 {
		return
	}
	// The keys are the ids. Those of the padding do not matter, as it has no weight.
	keys := k.resizeKeys(p)
	usedBits := int32(1)
	for i, token := range p.ids {
		keys[i] = token
		usedBits |= token
	}
	highBit := uint32(1) << (bits.Len32(uint32(usedBits)) - 1)
	d.Token = k.set.Bisect(keys, weights, rowop.DrawPoint(d.Total, d.Random)+1, 0, highBit, 1)
}

// residual returns what a draw's Fixed and Q leave of p's weights.
func (k *Kernels) residual(p *Row, q func(token int32) uint32, d *rowop.Draw) (weights []uint32, total uint64) {
	k.weights = append(k.weights[:0], p.weights...)
	total = d.P.Total
	for _, fixed := range d.Fixed {
		if i := p.position(fixed.Token); i >= 0 {
			total -= uint64(k.weights[i])
			k.weights[i] = 0
		}
	}
	if d.Q == nil {
		return k.weights, total
	}
	k.qWeights = tile.Resized(k.qWeights, len(k.weights))
	clear(k.qWeights)
	for i, token := range p.ids {
		if k.weights[i] > 0 {
			// A dense q that has changed since its summary can give any bits, which a kernel might take as negative.
			k.qWeights[i] = min(q(token), math.MaxInt32)
		}
	}
	return k.weights, k.set.Subtract(k.weights, k.qWeights, d.Beta)
}
