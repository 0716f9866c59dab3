package cpu

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// summarize reads a row once for the maxima of its blocks. All that follows touches only the blocks that can matter.
func (k *Kernels) summarize(r *row) {
	law := r.law
	law.Summary = rowop.Summary{Invalid: -1, Max: rowop.Absent, Cutoff: rowop.Absent}
	k.findMaxima(r)
	top, valid := k.peak(r, law.Kind)
	if !valid {
		if law.Invalid = k.repair(r); law.Invalid >= 0 {
			return
		}
	}
	if !valid || !law.Edits.None() {
		top = k.editedPeak(r)
	}
	switch law.Max = top; {
	case law.Empty():
	case law.Kind == rowop.Greedy:
		law.Argmax = k.argmax(r)
	case law.Kind == rowop.Probs:
		law.Total = k.tallyOf(r).total
	default:
		k.filter(r)
	}
}

func (k *Kernels) findMaxima(r *row) {
	blocks := k.firstBlocks(r.whole)
	if r.seemsSparse() {
		blocks = tile.Resized(k.listed, r.whole)
		n := 0
		for block := range r.whole {
			r.maxima[block], blocks[n] = rowop.Absent, int32(block)
			n += tile.One(r.allowsAny(block))
		}
		blocks = blocks[:n]
		k.listed = blocks
	}
	k.spread(pass{row: r, blocks: blocks, step: (*Kernels).maximaPart})
	if len(r.maxima) > r.whole {
		r.format.Maxima(r.maxima[r.whole:], r.tail.values[:], r.tail.mask[:], onlyBlock, tile.Depth(r.law.Values.Type(), r.law.Kind))
	}
}

func (k *Kernels) maximaPart(_ *scratch, blocks []int32, _ int) {
	r := k.pass.row
	r.format.Maxima(r.maxima, r.values, r.mask, blocks, tile.Depth(r.law.Values.Type(), r.law.Kind))
}

// maximaOf finds the maxima of whole blocks of values, for which everyBlock must be long enough.
func (k *Kernels) maximaOf(out, values []float32, kind rowop.Kind) {
	k.set.Float32.Maxima(out, kernels.Float32Row(values).Bytes(), nil, k.everyBlock[:len(values)/tile.Block], tile.Depth(kernels.Float32, kind))
}

// peak returns the largest of a row's maxima, and whether all are valid in a kind of law.
func (k *Kernels) peak(r *row, kind rowop.Kind) (top float32, valid bool) {
	groups := len(k.firstBlocks(len(r.maxima) / tile.Block))
	k.peaks = append(tile.Resized(k.peaks, groups), r.maxima[groups*tile.Block:]...)
	k.maximaOf(k.peaks, r.maxima[:groups*tile.Block], kind)
	top, least := rowop.Absent, tile.LeastValid(kind)
	for _, x := range k.peaks {
		if !(x >= least && x <= math.MaxFloat32) {
			return rowop.Absent, false
		}
		if x > top {
			top = x
		}
	}
	return rowop.Flush(top), true
}

// repair returns the first invalid token. If bans or leniency excuse them all, it corrects the maxima and returns -1.
func (k *Kernels) repair(r *row) int32 {
	least, blocks := tile.LeastValid(r.law.Kind), k.listed[:0]
	for block, x := range r.maxima {
		if x >= least && x <= math.MaxFloat32 {
			continue
		}
		blocks = append(blocks, int32(block))
		for i := 0; i < tile.Block && !r.law.Lenient; i++ {
			token := int32(block*tile.Block + i)
			if _, valid := r.law.ValueAt(token); !valid {
				return token
			}
		}
	}
	k.listed, r.dirty = blocks, r.law.Lenient
	k.tighten(r, blocks)
	return -1
}

// editedPeak returns the largest value of a valid law.
func (k *Kernels) editedPeak(r *row) float32 {
	k.boundEdits(r)
	top, _ := k.peak(r, rowop.Logits)
	if !r.loose || top == rowop.Absent {
		return top
	}
	// What the most promising block really holds leaves few others in the running.
	k.listed = r.blocksFrom(k.listed, top)
	k.tighten(r, k.listed[:1])
	k.listed = r.blocksFrom(k.listed, rowop.Flush(r.maxima[k.listed[0]]))
	k.tighten(r, k.listed)
	top, _ = k.peak(r, rowop.Logits)
	return top
}

func (k *Kernels) argmax(r *row) int32 {
	k.listed = r.blocksFrom(k.listed, r.law.Max)
	for i, block := range k.listed {
		values := r.load(k.scratch[0], k.listed[i:i+1])
		if at := slices.IndexFunc(values, func(x float32) bool { return rowop.Flush(x) == r.law.Max }); at >= 0 {
			return block*tile.Block + int32(at)
		}
	}
	panic(errRowChanged)
}

// filter sets the cut-off and the total of a law of logits.
func (k *Kernels) filter(r *row) {
	law := r.law
	if law.Floor != rowop.Absent {
		law.Cutoff = rowop.MinPCutoff(law.Max, law.Floor)
	}
	var held *band
	if law.TopK != 0 {
		kth, _ := k.cut(r, goal{need: uint64(law.TopK)}, leastWeighty(law))
		law.Cutoff = max(law.Cutoff, kth)
		if k.selection.band.high == law.Max {
			held = &k.selection.band
		}
	}
	if held != nil {
		law.Total = k.weighBand(held, law)
	} else {
		law.Total = k.tallyOf(r).total
	}
	if law.TopP == 0 {
		return
	}
	mass := goal{weights: law, need: rowop.TopPMass(law.Total, law.TopP)}
	if held != nil {
		law.Cutoff, law.Total = k.settle(held, mass)
	} else {
		law.Cutoff, law.Total = k.cut(r, mass, leastWeighty(law))
	}
	r.tallied = false
}

// leastWeighty returns a finite value below which a law's weights are all 0.
func leastWeighty(law *rowop.Law) float32 {
	if law.Kind == rowop.Probs {
		return leastNormal
	}
	// The exponent has a step to spare, for rounding.
	reach := (rowop.LeastExponent - 1) / float64(law.Scale)
	return max(law.Cutoff, -math.MaxFloat32, below(rowop.Flush(float32(max(float64(law.Max)+reach, -math.MaxFloat32)))))
}
