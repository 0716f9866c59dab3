package ascend

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The kernels take a row's edits as one bucket for each tile. A bucket is three arrays of words.

// bucketWords holds the arrays of one bucket: each edit's offset in its tile, its count, and its bias.
type bucketWords [3][]uint32

func (b *bucketWords) reset() {
	for i := range b {
		b[i] = b[i][:0]
	}
}

func (b *bucketWords) add(edit rowop.Edit) {
	b[0] = append(b[0], uint32(edit.Token%tileTokens*4))
	b[1] = append(b[1], uint32(edit.Count))
	b[2] = append(b[2], math.Float32bits(edit.Bias))
}

func (b *bucketWords) count() int { return len(b[0]) }

// record describes the bucket, once its arrays lie at an address and so many words apart.
func (b *bucketWords) record(addr uint64, pitch int) bucketRecord {
	biased := slices.ContainsFunc(b[2], func(bits uint32) bool { return bits != 0 })
	return bucketRecord{addr: addr, count: uint32(b.count()), pitch: uint16(pitch), biased: uint16(flag(biased))}
}

// editSource hands out the edits of two sorted lists tile by tile, in rising order. No token is negative.
type editSource struct {
	seen []kernels.TokenCount
	own  []rowop.Edit
}

// fill overwrites a bucket with the edits of the next tile. An own edit replaces the history's.
func (s *editSource) fill(bucket *bucketWords, tile int) {
	end := int32((tile + 1) * tileTokens)
	bucket.reset()
	for len(s.own) > 0 && s.own[0].Token < end {
		edit := s.own[0]
		s.own = s.own[1:]
		s.addSeen(bucket, edit.Token)
		if len(s.seen) > 0 && s.seen[0].Token == edit.Token {
			s.seen = s.seen[1:]
		}
		bucket.add(edit)
	}
	s.addSeen(bucket, end)
}

func (s *editSource) addSeen(bucket *bucketWords, end int32) {
	for len(s.seen) > 0 && s.seen[0].Token < end {
		bucket.add(rowop.Edit{Token: s.seen[0].Token, Count: s.seen[0].Count})
		s.seen = s.seen[1:]
	}
}

// bucketPlacer puts the edits of laws on the device. The rows of a round differ in a few edits at most, so a bucket that
// equals the same tile's in the law before is sent only once.
type bucketPlacer struct {
	// last has each tile's latest bucket, as it was sent. These slices never change, so an area can know them by address.
	last [][]uint32

	words   bucketWords
	packed  []uint32
	records []bucketRecord
}

// place returns the address of the buckets, or 0 if there are no edits.
func (p *bucketPlacer) place(area *staging.Area, edits *rowop.Edits, tiles int) uint64 {
	if edits.None() {
		return 0
	}
	for len(p.last) < tiles {
		p.last = append(p.last, nil)
	}
	source := editSource{seen: edits.Seen, own: edits.Own}
	p.records = p.records[:0]
	for tile := range tiles {
		source.fill(&p.words, tile)
		pitch := roundUp(p.words.count(), vectorFloats)
		p.pack(pitch)
		if !slices.Equal(p.packed, p.last[tile]) {
			p.last[tile] = slices.Clone(p.packed)
		}
		addr := area.Share(staging.Bytes(p.last[tile]), 4)
		p.records = append(p.records, p.words.record(addr, pitch))
	}
	return place(area, p.records...)
}

func (p *bucketPlacer) pack(pitch int) {
	p.packed = slices.Grow(p.packed[:0], len(p.words)*pitch)[:len(p.words)*pitch]
	clear(p.packed)
	for i, words := range p.words {
		copy(p.packed[i*pitch:], words)
	}
}
