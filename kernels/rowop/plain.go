package rowop

import "errors"

// Plain runs row operations on host rows by their definitions, one token at a
// time. It is slow, and is what every other device is compared with. The zero
// value is ready, for one goroutine at a time.
type Plain struct {
	list    List
	weights []TokenWeight
}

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
	for _, draw := range batch.Draws {
		p.draw(draw)
	}
	return nil
}

func (p *Plain) draw(d *Draw) {
	p.weights = p.weights[:0]
	for token := range int32(d.P.Values.Len()) {
		value, _ := d.P.ValueAt(token)
		weight := d.P.Weight(value)
		if d.Q != nil && weight > 0 {
			value, _ = d.Q.ValueAt(token)
			weight = ResidualWeight(weight, d.Q.Weight(value), d.Beta)
		}
		p.weights = append(p.weights, TokenWeight{Token: token, Weight: weight})
	}
	for _, fixed := range d.Fixed {
		p.weights[fixed.Token] = fixed
	}
	d.Token, d.Total = -1, 0
	for _, w := range p.weights {
		d.Total += uint64(w.Weight)
	}
	var running uint64
	for _, w := range p.weights {
		if running += uint64(w.Weight); running > DrawPoint(d.Total, d.Random) {
			d.Token = w.Token
			return
		}
	}
}
