package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels/internal/philox"
)

// dice are the random numbers of one round. Asking twice gives the same answer,
// so a rule that had to wait for the device can repeat its last step.
type dice interface {
	// uniform is the acceptance draw, in [0, 1), that goes with a row.
	uniform(row int32) float64
	// below reports whether that draw is less than the threshold.
	below(row int32, threshold float64) bool
	// bits picks the token that is drawn from a row.
	bits(row int32) uint64
}

// generator addresses each draw by (round counter, row, purpose).
type generator struct {
	seed, counter uint64
	tokenPurpose  uint32
}

func (g *generator) draw(row int32, purpose uint32) uint64 {
	counter := [4]uint32{uint32(g.counter), uint32(g.counter >> 32), uint32(row), purpose}
	words := philox.Block(g.seed^plan.PhiloxSalt, counter)
	return uint64(words[1])<<32 | uint64(words[0])
}

func (g *generator) uniform(row int32) float64 {
	return float64(g.draw(row, plan.ForAcceptance)>>11) * 0x1p-53
}

func (g *generator) below(row int32, threshold float64) bool { return g.uniform(row) < threshold }

func (g *generator) bits(row int32) uint64 { return g.draw(row, g.tokenPurpose) }
