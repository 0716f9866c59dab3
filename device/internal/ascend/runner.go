package ascend

import (
	"math"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// runner is the [rowop.Device]. Each step is one launch over the tiles of all the batch's rows, which the host then joins.
type runner struct {
	*stream
	slots []*placedLaw

	// The rest is scratch for one batch.
	laws      []*placedLaw
	items     []item
	reads     []*rowop.Read
	addresses []uint64
	best      rowop.List
	draws     []placedDraw
}

// Run implements [rowop.Device].
func (r *runner) Run(batch *rowop.Batch) error {
	r.laws, r.items, r.reads = r.laws[:0], r.items[:0], append(r.reads[:0], batch.Reads...)
	for _, law := range batch.Laws {
		r.laws = append(r.laws, r.place(law, len(batch.Laws)))
	}
	for _, step := range [...]func(*rowop.Batch) error{r.gather, r.survey, r.filter, r.findTops, r.draw} {
		if err := step(batch); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) placed(law *rowop.Law) *placedLaw {
	l := r.slots[law.Slot]
	l.Law = law
	return l
}

func (r *runner) gather(*rowop.Batch) error {
	const share = 64
	if len(r.reads) == 0 {
		return nil
	}
	r.addresses = r.addresses[:0]
	for _, read := range r.reads {
		r.addresses = append(r.addresses, read.Addr|uint64(read.Size/4))
	}
	count := len(r.reads)
	words, err := r.run(r.launchers.gather, ceilDiv(count, share), staging.Bytes(r.addresses), count, uintptr(count), share)
	for i := 0; err == nil && i < count; i++ {
		r.reads[i].Bits = words[i]
	}
	return err
}

// found reads one of a survey's results.
func (l *placedLaw) found(tile int, words []uint32) rowop.TokenValue {
	first, _ := l.tiling.span(tile)
	return rowop.TokenValue{Token: int32(first) + int32(words[1]), Value: math.Float32frombits(words[0])}
}

// survey finds each law's maximum, or its first invalid value.
func (r *runner) survey(*rowop.Batch) error {
	for _, l := range r.laws {
		r.applyEdits(l)
		for tile := range l.tiling.tiles {
			r.items = append(r.items, item{p: l.tile(tile), repeats: 1})
		}
	}
	got, err := r.runPass(surveyPass, 2)
	if err != nil {
		return err
	}
	for _, l := range r.laws {
		l.Summary, l.peaks = rowop.Summary{Invalid: -1, Max: rowop.Absent, Cutoff: rowop.Absent}, l.peaks[:0]
		for tile := range l.tiling.tiles {
			best := l.found(tile, got.next())
			if l.peaks = append(l.peaks, best.Value); best.Value > l.Max {
				l.Max, l.Argmax = best.Value, best.Token
			}
		}
		if l.Max == invalid {
			l.Summary = rowop.Summary{Invalid: l.Argmax}
		}
	}
	return nil
}

func (r *runner) findTops(batch *rowop.Batch) error {
	for _, top := range batch.Tops {
		l := r.placed(top.Law)
		for tile := range l.tiling.tiles {
			r.items = append(r.items, item{p: l.tile(tile), repeats: uint32(top.N)})
		}
	}
	got, err := r.runPass(surveyPass, 2*kernels.MaxLogprobs)
	if err != nil {
		return err
	}
	for _, top := range batch.Tops {
		l := r.placed(top.Law)
		r.best.Reset()
		for tile := range l.tiling.tiles {
			for words, i := got.next(), 0; i < top.N; i++ {
				best := l.found(tile, words[2*i:])
				r.best.Add(best.Token, best.Value)
			}
		}
		r.best.Top(top)
	}
	return nil
}
