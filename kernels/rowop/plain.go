package rowop

import "errors"

// Plain runs row operations on host rows by their definitions, one token at a
// time. It is slow, and is what every other device is compared with. The zero
// value is ready, for one goroutine at a time.
type Plain struct {
	list List
	// weights has an entry for each token of the current row, and groups one for each group of a race.
	weights, groups []uint64
}

// Features implements [Extended]. Plain has them all.
func (p *Plain) Features() Features { return Races | Ranks | FilterOrders }

// Run implements [Device].
func (p *Plain) Run(batch *Batch) error {
	if len(batch.Reads) > 0 {
		return errors.New("rowop: the plain device has no memory of its own to read")
	}
	for _, law := range batch.Laws {
		p.list.load(law)
		p.list.summarize(law)
	}
	for _, top := range batch.Tops {
		p.list.load(top.Law)
		p.list.Top(top)
	}
	for _, rank := range batch.Ranks {
		p.rank(rank)
	}
	for _, draw := range batch.Draws {
		p.draw(draw)
	}
	for _, race := range batch.Races {
		p.race(race)
	}
	return nil
}

func (p *Plain) rank(job *Rank) {
	p.list.load(job.Law)
	job.Count = 0
	for _, e := range p.list.entries {
		if e.Value >= job.Value {
			job.Count++
		}
	}
}

func (p *Plain) weigh(law *Law) {
	p.weights = p.weights[:0]
	for token := range int32(law.Values.Len()) {
		value, _ := law.ValueAt(token)
		p.weights = append(p.weights, uint64(law.Weight(value)))
	}
}

func (p *Plain) draw(job *Draw) {
	p.weigh(job.P)
	for token, weight := range p.weights {
		if job.Q != nil && weight > 0 {
			value, _ := job.Q.ValueAt(int32(token))
			p.weights[token] = uint64(ResidualWeight(uint32(weight), job.Q.Weight(value), job.Beta))
		}
	}
	for _, fixed := range job.Fixed {
		p.weights[fixed.Token] = uint64(fixed.Weight)
	}
	job.Token = -1
	job.Total = 0
	for _, weight := range p.weights {
		job.Total += weight
	}
	point := DrawPoint(job.Total, job.Random)
	var running uint64
	for token, weight := range p.weights {
		running += weight
		if running > point {
			job.Token = int32(token)
			return
		}
	}
}

func (p *Plain) race(job *Race) {
	p.weigh(job.P)
	for _, token := range job.Without {
		p.weights[token] = 0
	}
	p.groups = p.groups[:0]
	for token, weight := range p.weights {
		if token%RaceGroupTokens == 0 {
			p.groups = append(p.groups, 0)
		}
		p.groups[token/RaceGroupTokens] += weight
	}
	job.Token = -1
	group := job.winner(p.groups, RaceGroupBit)
	if group < 0 {
		return
	}
	first := group * RaceGroupTokens
	end := min(first+RaceGroupTokens, len(p.weights))
	job.Token = int32(first + job.winner(p.weights[first:end], uint32(first)))
}

// winner runs one level, whose entrants count up from first. It returns an index of weights, or -1.
func (r *Race) winner(weights []uint64, first uint32) int {
	best := -1
	var bestScore float32
	for i, weight := range weights {
		if weight == 0 {
			continue
		}
		score := RaceScore(weight, r.Key, r.Position, first+uint32(i))
		if score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}
