package ascend

import (
	"cmp"
	"math"
	"slices"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// invalid is what the kernels make of a NaN, +∞ or negative probability.
var invalid = float32(math.Inf(1))

// placedLaw is a law on the device, from its summary until the end of the call.
type placedLaw struct {
	*rowop.Law
	values, mask, allowed uint64
	// tiling ends where a narrow mask does, as every token beyond is forbidden.
	tiling tiling
	// peaks holds each tile's largest value.
	peaks   []float32
	patches patchList
	// cells has an element and a mask word for each patch, on their way from device memory.
	cells  [][2]rowop.Read
	search search
}

// patchList is in rising order of token.
type patchList struct {
	list []patch
	addr uint64
}

func (p *patchList) within(first, end int) (addr uint64, count uint32) {
	index := func(token int) int {
		i, _ := slices.BinarySearchFunc(p.list, token, func(p patch, token int) int { return cmp.Compare(int(p.token), token) })
		return i
	}
	start := index(first)
	return p.addr + uint64(8*start), uint32(index(end) - start)
}

// place puts a law's rows on the device, and asks for the elements that its edits change.
func (r *runner) place(law *rowop.Law, laws int) *placedLaw {
	for len(r.slots) <= law.Slot {
		r.slots = append(r.slots, new(placedLaw))
	}
	l, width := r.slots[law.Slot], law.Values.Len()
	l.Law, l.values, l.mask, l.allowed = law, r.area.Locate(&law.Values), r.area.Locate(&law.Mask), r.area.Locate(&law.Allowed)
	for _, mask := range [...]kernels.Row{law.Mask, law.Allowed} {
		if !mask.IsNull() {
			width = min(width, 32*mask.Len())
		}
	}
	l.tiling, l.patches.list = r.chip.tiling(laws, width, passTokenBytes), l.patches.list[:0]
	for _, seen := range law.Edits.Seen {
		l.patches.list = append(l.patches.list, patch{token: seen.Token})
	}
	for _, own := range law.Edits.Own {
		l.patches.list = append(l.patches.list, patch{token: own.Token})
	}
	slices.SortFunc(l.patches.list, func(a, b patch) int { return cmp.Compare(a.token, b.token) })
	l.patches.list = slices.DeleteFunc(slices.Compact(l.patches.list), func(p patch) bool { return int(p.token) >= width })

	l.cells = slices.Grow(l.cells[:0], len(l.patches.list))[:len(l.patches.list)]
	for i, p := range l.patches.list {
		r.want(&l.cells[i][0], law.Values, int(p.token))
		r.want(&l.cells[i][1], law.Mask, int(p.token/32))
	}
	return l
}

// want has an element at hand after the next gather. A null row is a mask that allows all.
func (r *runner) want(read *rowop.Read, row kernels.Row, index int) {
	switch size := row.Type().Size(); {
	case row.IsNull():
		read.Bits = math.MaxUint32
	case row.Device() == "":
		read.Bits = rowop.Element(row, index)
	default:
		read.Addr, read.Size = row.Addr()+uint64(index*size), uint32(size)
		r.reads = append(r.reads, read)
	}
}

// applyEdits works out the edited values on the host. They are few, and the chip's scalar unit promises less than its vector unit.
func (r *runner) applyEdits(l *placedLaw) {
	for i := range l.patches.list {
		p, element, word := &l.patches.list[i], l.cells[i][0].Bits, l.cells[i][1].Bits
		switch value, valid := l.Value(p.token, rowop.Decode(l.Values.Type(), element)); {
		case word>>(p.token%32)&1 == 0:
			p.number = rowop.Absent
		case valid:
			p.number = value
		default:
			p.number = invalid
		}
	}
	l.patches.addr = r.area.Place(staging.Bytes(l.patches.list), 4)
}

// over describes the law's tokens from first up to end, of which it may have none.
func (l *placedLaw) over(first, end int) lawTile {
	end = max(first, min(end, l.tiling.width))
	dtype := l.Values.Type()
	t := lawTile{
		values: l.values + uint64(first*dtype.Size()), first: uint32(first), count: uint32(end - first),
		dtype: uint32(dtype), top: l.Max, scale: l.Scale, cutoff: l.Cutoff,
	}
	t.patches, t.patchCount = l.patches.within(first, end)
	if l.mask != 0 {
		t.mask = l.mask + uint64(first/8)
	}
	if l.allowed != 0 {
		t.allowed = l.allowed + uint64(first/8)
	}
	switch {
	case l.Kind == rowop.Probs:
		t.kind, t.scale = probsKind, rowop.ProbScale(l.Max)
	case l.Lenient:
		t.kind = lenientKind
	default:
		t.kind = logitsKind
	}
	return t
}

func (l *placedLaw) tile(i int) lawTile { return l.over(l.tiling.span(i)) }
