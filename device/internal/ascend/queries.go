package ascend

import "github.com/draftgate/draftgate/kernels/rowop"

// addQueries asks each tile for its best tokens, or for its part of a rank. The tops come first.
func (r *runner) addQueries(batch *rowop.Batch) {
	for _, top := range batch.Tops {
		r.queries = append(r.queries, queryRecord{
			law:     r.placeAgain(top.Law),
			answers: r.results.take(r.tilesOfLaw(top.Law) * top.N * sizeOf[bestRecord]()),
			best:    uint32(top.N),
		})
	}
	for _, rank := range batch.Ranks {
		r.queries = append(r.queries, queryRecord{
			law:     r.placeAgain(rank.Law),
			answers: r.results.take(r.tilesOfLaw(rank.Law) * sizeOf[uint64]()),
			least:   rank.Value,
		})
	}
}

// takeAnswers joins the tiles.
func (r *runner) takeAnswers(batch *rowop.Batch) {
	for i, top := range batch.Tops {
		r.best.Reset()
		for _, best := range twinOf[bestRecord](&r.results, r.queries[i].answers, r.tilesOfLaw(top.Law)*top.N) {
			// Only a row that was rewritten since its summary has a value above its maximum.
			r.best.Add(best.token, min(best.value, top.Law.Max))
		}
		r.best.Top(top)
	}
	for i, rank := range batch.Ranks {
		rank.Count = 0
		for _, count := range twinOf[uint64](&r.results, r.queries[len(batch.Tops)+i].answers, r.tilesOfLaw(rank.Law)) {
			rank.Count += int32(count)
		}
	}
}

func readResultBytes(reads []*rowop.Read) int { return roundUp(4*len(reads), 8) }

func (r *runner) placeReads(reads []*rowop.Read) readsArgument {
	r.addresses = r.addresses[:0]
	for _, read := range reads {
		// An element's address is even, which leaves its lowest bit to say that it has 4 bytes and not 2.
		r.addresses = append(r.addresses, read.Addr|uint64(read.Size/4))
	}
	return readsArgument{
		addresses: place(r.area, r.addresses...),
		results:   r.results.take(readResultBytes(reads)),
		count:     uint64(len(reads)),
	}
}

func (r *runner) takeReads(reads []*rowop.Read, argument *readsArgument) {
	for i, bits := range twinOf[uint32](&r.results, argument.results, len(reads)) {
		reads[i].Bits = bits
	}
}
