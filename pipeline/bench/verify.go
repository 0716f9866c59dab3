package bench

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// verifySuite times the standard workload in every mode.
func (r *runner) verifySuite() error {
	for _, m := range modes {
		rounds, err := r.chains(m)
		if err != nil {
			return err
		}
		name := m.name + ", 1 request, 1 core"
		if r.device.IsHost() && r.selects(name) {
			if err := r.compare(verifying(name, r.single, rounds, 1), streaming(rounds, 1), perCall); err != nil {
				return err
			}
		}
		for _, requests := range r.batchSizes() {
			name := m.name + ", " + count(requests, "request")
			if requests <= len(rounds) && r.selects(name) {
				if err := r.time(verifying(name, r.device, rounds, requests)); err != nil {
					return err
				}
			}
		}
	}
	return r.hostRows()
}

func (r *runner) batchSizes() []int {
	if !r.device.IsHost() {
		return []int{1, 8, 64, 256}
	}
	return []int{1, 64}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// hostRows times an accelerator on rows that must first cross the bus.
func (r *runner) hostRows() (err error) {
	const name = "top_p, 64 requests, pinned host rows"
	if r.device.IsHost() || !r.selects(name) {
		return nil
	}
	for _, m := range []kernels.Matrix{r.standard.target, r.standard.draft, r.standard.mask} {
		unpin, pinErr := r.device.Pin(m.Data.Bytes())
		if pinErr != nil {
			return pinErr
		}
		defer func() { err = errors.Join(err, unpin()) }()
	}
	rounds, err := r.standard.chains(r.device, topPMode)
	if err != nil {
		return err
	}
	return r.compareCopy(verifying(name, r.device, rounds, 64), min(64, len(rounds)))
}

// compareCopy sets a step against one copy of all its rows to the device.
func (r *runner) compareCopy(step trial, rounds int) (err error) {
	bytes := rounds * (rowsPerRound + draftsPerRound) * 2 * r.options.Vocab
	rows := r.standard.target.Data.Bytes()
	rows = rows[:min(len(rows), bytes)]
	buffer, err := r.device.Upload(rows)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	copyRows := func() (workDone, error) { return workDone{calls: 1}, buffer.Write(rows, 0) }
	return r.compare(step, trial{name: "a copy of its rows", pass: copyRows}, perCall)
}

// coreSuite shows how a CPU's speed grows with its threads.
func (r *runner) coreSuite() error {
	if !r.device.IsHost() {
		return nil
	}
	most := r.options.Threads
	if most == 0 {
		most = runtime.GOMAXPROCS(0)
	}
	for _, m := range modes {
		rounds, err := r.chains(m)
		for threads := 2; err == nil && threads <= most; threads *= 2 {
			err = r.timeThreads(m, rounds, threads)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) timeThreads(m mode, rounds []kernels.Round, threads int) error {
	d, err := device.Open(r.device.Info().Name, device.Options{Threads: threads})
	if err != nil {
		return err
	}
	for _, requests := range r.batchSizes() {
		name := fmt.Sprintf("%s, %s, %d cores", m.name, count(requests, "request"), threads)
		if err == nil && r.selects(name) {
			err = r.compare(verifying(name, d, rounds, requests), verifying("one core", r.single, rounds, requests), perCall)
		}
	}
	return errors.Join(err, d.Close())
}
