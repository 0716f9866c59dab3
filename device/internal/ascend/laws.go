package ascend

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// placedLaw is a law on the device, from its summary until the end of the call.
type placedLaw struct {
	record lawRecord
	// totals is where the job for its total has left the totals of its groups.
	totals uint64
	// plainDraw is a draw from the law itself that was made ahead, if its Total is not 0. See [runner.addDraw].
	plainDraw rowop.Draw
}

func needsShortlists(law *rowop.Law) bool { return law.TopK != 0 || law.TopP != 0 }

func (r *runner) anyLawHasTopP() bool {
	return slices.ContainsFunc(r.laws, func(law lawRecord) bool { return law.sampling.topP != 0 })
}

// widthOf ends where a narrow mask does, as every token beyond is forbidden.
func widthOf(law *rowop.Law) int {
	width := law.Values.Len()
	for _, mask := range [...]kernels.Row{law.Mask, law.Allowed} {
		if !mask.IsNull() {
			width = min(width, 32*mask.Len())
		}
	}
	return width
}

// addLaw puts a law's rows and edits on the device, and asks for its summary.
func (r *runner) addLaw(law *rowop.Law) {
	width := widthOf(law)
	tiles := tilesOf(width)
	r.tiles = max(r.tiles, tiles)
	record := lawRecord{
		values:    r.area.Locate(&law.Values),
		mask:      r.area.Locate(&law.Mask),
		allowed:   r.area.Locate(&law.Allowed),
		buckets:   r.buckets.place(r.area, &law.Edits, tiles),
		surveys:   r.lasting(tiles * sizeOf[surveyRecord]()),
		summary:   r.results.take(sizeOf[summaryRecord]()),
		sampling:  samplingOf(law),
		penalties: law.Edits.Penalties,
		width:     uint32(width),
		dtype:     uint32(law.Values.Type()),
	}
	if needsShortlists(law) {
		record.shortlists = r.scratch.take(tiles * shortlistBytes)
	}
	r.laws = append(r.laws, record)
	for len(r.placed) <= law.Slot {
		r.placed = append(r.placed, placedLaw{})
	}
	r.placed[law.Slot] = placedLaw{record: record}
}

// lasting returns a little device memory that later batches of the call can still read.
func (r *runner) lasting(bytes int) uint64 {
	if len(r.zeros) < bytes {
		r.zeros = make([]byte, bytes)
	}
	return place(r.area, r.zeros[:bytes]...)
}

// placeAgain returns the address of a law that an earlier batch summarised. That batch's results are gone from the
// device, so the summary is sent back.
func (r *runner) placeAgain(law *rowop.Law) uint64 {
	record := r.placed[law.Slot].record
	record.summary = place(r.area, summaryRecord{best: bestRecord{value: law.Max}, cutoff: law.Cutoff})
	r.tiles = max(r.tiles, r.tilesOfLaw(law))
	return place(r.area, record)
}

func (r *runner) tilesOfLaw(law *rowop.Law) int { return tilesOf(int(r.placed[law.Slot].record.width)) }

// takeSummaries leaves the totals to takeOutcomes.
func (r *runner) takeSummaries(laws []*rowop.Law) {
	for i, law := range laws {
		summary := twinOf[summaryRecord](&r.results, r.laws[i].summary, 1)[0]
		law.Summary = rowop.Summary{Invalid: -1, Max: summary.best.value, Argmax: summary.best.token, Cutoff: summary.cutoff}
		if law.Max == invalidValue {
			law.Summary = rowop.Summary{Invalid: summary.best.token}
		}
	}
}
