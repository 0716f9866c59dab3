// Package conformance is the one suite that every device must pass. It holds a
// device to known answers, to frozen seeded tokens, and to the plain definition
// of the row operations on thousands of awkward rounds. A device with memory of
// its own is checked with rows there as well as in host memory.
package conformance

import (
	"errors"
	"fmt"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// Check is one part of the suite. Run returns an error that describes the first disagreement.
type Check struct {
	Name string
	Run  func(*device.Device) error
}

// Checks returns the whole suite, which takes a few seconds.
func Checks() []Check {
	return append([]Check{
		{"known answers", everywhere(knownAnswers)},
		{"frozen seeded tokens", everywhere(frozenTokens)},
		{"sampling follows the filtered law", everywhere(filteredLaw)},
		{"small random rounds", everywhere(inCallsOf(smallCorpus, 64))},
		{"wide random rounds", everywhere(inCallsOf(wideCorpus, 1, 40))},
		{"ordinary chains at any offset", everywhere(inCallsOf(chainCorpus, 8, 120))},
		{"invariant, filter orders and what engines send", everywhere(inCallsOf(engineCorpus, 48))},
		{"the same on wide rows", everywhere(inCallsOf(wideEngineCorpus, 15))},
		{"drafting", everywhere(drafting)},
		{"batch makeup changes nothing", everywhere(batchMakeup)},
		{"in-place bitmask", everywhere(bitmasks)},
	}, stepChecks()...)
}

// bench is a device under test, and the place that its rows are put in.
type bench struct {
	device *device.Device
	// resident puts rows in the device's own memory.
	resident bool
}

func everywhere(check func(bench) error) func(*device.Device) error {
	return func(d *device.Device) error {
		if err := check(bench{device: d}); err != nil || !d.HasMemory() {
			return err
		}
		if err := check(bench{device: d, resident: true}); err != nil {
			return fmt.Errorf("with rows in device memory: %w", err)
		}
		return nil
	}
}

// verify runs rounds in one call.
func (b bench) verify(rounds ...kernels.Round) (verdicts []kernels.Verdict, err error) {
	verdicts = make([]kernels.Verdict, len(rounds))
	if b.resident {
		var buffer *device.Buffer
		rounds, buffer, err = b.upload(rounds)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, buffer.Close()) }()
	}
	return verdicts, b.device.Verify(rounds, verdicts)
}

// upload returns copies of the rounds with most rows in one block of device
// memory. The rows lie at every alignment, between bytes that read as NaN and as
// set bits, and every seventh stays on the host.
func (b bench) upload(rounds []kernels.Round) ([]kernels.Round, *device.Buffer, error) {
	type move struct {
		row    *kernels.Row
		offset int
	}
	var moves []move
	block := []byte{0xff}
	seen := 0
	copies := append([]kernels.Round(nil), rounds...)
	for i := range copies {
		round := &copies[i]
		for _, rows := range [...]*[]kernels.Row{&round.Logits, &round.Mask, &round.DraftProbs, &round.DraftLogits} {
			*rows = append([]kernels.Row(nil), *rows...)
			for k, row := range *rows {
				seen++
				if row.IsNull() || seen%7 == 0 {
					continue
				}
				for gap := seen % 3 * 16; gap > 0 || len(block)%row.Type().Size() != 0; gap-- {
					block = append(block, 0xff)
				}
				moves = append(moves, move{row: &(*rows)[k], offset: len(block)})
				block = append(block, row.Bytes()...)
			}
		}
	}
	buffer, err := b.device.Upload(block)
	if err != nil {
		return nil, nil, err
	}
	for _, m := range moves {
		host := *m.row
		start := m.offset / host.Type().Size()
		*m.row = buffer.Row(host.Type()).Slice(start, start+host.Len())
		if host.IsSparse() {
			*m.row = m.row.WithIDs(host.IDs())
		}
	}
	return copies, buffer, nil
}
