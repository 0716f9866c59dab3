package ascend

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// The types and constants in this file are those of kernels/ascend/records.h, which says what each field means.
// A uint64 that is not called otherwise is an address in device memory, and 0 for none.

const (
	tileTokens     = 8192
	tileGroups     = tileTokens / rowop.RaceGroupTokens
	vectorFloats   = 64
	shortlistBytes = 16 + 256*4
	// totalsBytes is what the totals of one tile's groups take.
	totalsBytes = 8 * tileGroups
)

// invalidValue is what the kernels make of a NaN, +∞ or negative probability.
var invalidValue = float32(math.Inf(1))

type samplingRecord struct {
	topP               uint64
	topK, order, kind  uint32
	scale, filterScale float32
	floor, span        float32
	lenient            uint32
}

func samplingOf(law *rowop.Law) samplingRecord {
	s := samplingRecord{
		topP:        law.TopP,
		topK:        uint32(law.TopK),
		order:       uint32(law.Order),
		kind:        uint32(law.Kind),
		scale:       law.Scale,
		filterScale: cmp.Or(law.FilterScale, law.Scale),
		floor:       law.Floor,
		span:        float32(math.Inf(1)),
		lenient:     flag(law.Lenient),
	}
	// One step beyond the least exponent leaves room for any rounding.
	span := (1 - rowop.LeastExponent) / float64(min(s.scale, s.filterScale))
	if span < math.MaxFloat32 {
		s.span = float32(span)
	}
	return s
}

type bucketRecord struct {
	addr          uint64
	count         uint32
	pitch, biased uint16
}

type patchRecord struct {
	token  int32
	number float32
}

// lawRecord leaves blank the fields that only the step call's kernels set.
type lawRecord struct {
	values, mask, allowed        uint64
	_                            uint64 // early
	buckets                      uint64
	_, _                         uint64 // nodes and bans
	surveys, shortlists, summary uint64
	sampling                     samplingRecord
	penalties                    rowop.Penalties
	width, dtype                 uint32
	_, _                         uint32 // node and banCount
}

type bestRecord struct {
	value float32
	token int32
}

type surveyRecord [2]bestRecord

type summaryRecord struct {
	best   bestRecord
	cutoff float32
	_      uint32 // late
}

type jobKind uint16

const (
	totalJob jobKind = iota
	drawJob
	raceJob
)

type jobRecord struct {
	p, q, fixed     uint64
	totals, outcome uint64
	// random is a draw's bits, or a race's key.
	random               uint64
	position, fixedCount uint32
	kind                 jobKind
	totalled             uint16
	beta                 float32
}

type outcomeRecord struct {
	// total is a weight.
	total uint64
	token int64
}

type queryRecord struct {
	law, answers uint64
	best         uint32
	least        float32
}

type pieceRecord struct{ to, from, bytes uint64 }

// batchArgument is the argument of a row kernel.
type batchArgument struct {
	records      uint64
	count, tiles uint32
}

// readsArgument is that of moves.h, where a core takes readsAtOnce at a time.
type readsArgument struct{ addresses, results, count uint64 }

const readsAtOnce = 64

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func sizeOf[Record any]() int {
	var record Record
	return int(unsafe.Sizeof(record))
}

// addressOf returns the address of an element of an array of records in device memory.
func addressOf[Record any](array uint64, index int) uint64 {
	return array + uint64(index*sizeOf[Record]())
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, unit int) int { return ceilDiv(a, unit) * unit }

func tilesOf(width int) int { return ceilDiv(width, tileTokens) }
