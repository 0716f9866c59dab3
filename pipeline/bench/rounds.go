package bench

import (
	"bytes"
	"fmt"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// mode is a set of sampling settings.
type mode struct {
	name        string
	temperature float64
	topK        int
	topP        float64
}

var (
	greedyMode = mode{name: "greedy", topP: 1}
	tempMode   = mode{name: "temp", temperature: 1, topP: 1}
	topPMode   = mode{name: "top_p", temperature: 1, topP: 0.95}
	topKPMode  = mode{name: "top_k_p", temperature: 0.8, topK: 50, topP: 0.95}
	modes      = []mode{greedyMode, tempMode, topPMode, topKPMode}
)

// request uses the token rule, which is the one that other engines run.
func (m mode) request(seed int) *kernels.Request {
	r := kernels.NewRequest(uint64(seed))
	r.Settings.Temperature = m.temperature
	r.Settings.TopK = m.topK
	r.Settings.TopP = m.topP
	r.Settings.Rule = kernels.Token
	return r
}

// chains returns the workload's rounds, with drafts sampled from their draft rows.
func (w *workload) chains(d *device.Device, m mode) ([]kernels.Round, error) {
	rounds := make([]kernels.Round, w.rounds)
	for i := range rounds {
		round := &rounds[i]
		round.Request = m.request(i)
		for position := i * rowsPerRound; position < (i+1)*rowsPerRound; position++ {
			round.Logits = append(round.Logits, w.target.Row(position))
			round.Mask = append(round.Mask, w.mask.Row(position))
			round.DraftLogits = append(round.DraftLogits, w.draft.Row(position))
		}
		round.DraftLogits = round.DraftLogits[:draftsPerRound]
	}
	return rounds, sampleDrafts(d, rounds)
}

// sampleDrafts plays the drafter: a round without drafts is a plain draw from its one row.
func sampleDrafts(d *device.Device, rounds []kernels.Round) error {
	draws := make([]kernels.Round, draftsPerRound)
	verdicts := make([]kernels.Verdict, draftsPerRound)
	for i := range rounds {
		round := &rounds[i]
		for k := range draws {
			drafter := kernels.NewRequest(uint64(1<<32 + i*draftsPerRound + k))
			drafter.Settings.Temperature = round.Request.Settings.Temperature
			drafter.Settings.VocabSize = round.Request.Settings.VocabSize
			draws[k] = kernels.Round{Request: drafter, Logits: round.DraftLogits[k : k+1]}
		}
		if _, err := verifyAll(d, draws, verdicts); err != nil {
			return err
		}
		round.Drafts = nil
		for _, v := range verdicts {
			round.Drafts = append(round.Drafts, v.Tokens[0])
		}
	}
	return nil
}

// verifyAll verifies rounds in calls of len(verdicts), leaving out a last call that would be short.
func verifyAll(d *device.Device, rounds []kernels.Round, verdicts []kernels.Verdict) (work workDone, err error) {
	for ; len(rounds) >= len(verdicts); rounds = rounds[len(verdicts):] {
		if err := d.Verify(rounds[:len(verdicts)], verdicts); err != nil {
			return work, err
		}
		work.calls++
		for i := range verdicts {
			if verdicts[i].Err != nil {
				return work, verdicts[i].Err
			}
			work.rounds++
			work.tokens += len(verdicts[i].Tokens)
		}
	}
	return work, nil
}

func verifying(name string, d *device.Device, rounds []kernels.Round, perCall int) trial {
	verdicts := make([]kernels.Verdict, min(perCall, len(rounds)))
	return trial{name: name, pass: func() (workDone, error) { return verifyAll(d, rounds, verdicts) }}
}

// streaming reads each target and draft row once, on one core, with the runtime's vector code.
func streaming(rounds []kernels.Round, perCall int) trial {
	return trial{name: "a streaming read", pass: func() (workDone, error) {
		zeros, size := 0, 0
		calls := max(1, len(rounds)/perCall)
		for _, round := range rounds[:min(len(rounds), calls*perCall)] {
			for _, rows := range [...][]kernels.Row{round.Logits, round.DraftLogits} {
				for _, row := range rows {
					zeros += bytes.Count(row.Bytes(), []byte{0})
					size += len(row.Bytes())
				}
			}
		}
		if size == 0 {
			return workDone{}, fmt.Errorf("found %d zeros in no rows: they are not in host memory", zeros)
		}
		return workDone{calls: calls}, nil
	}}
}

// edited returns copies of rounds and their requests, changed by edit.
func edited(rounds []kernels.Round, edit func(i int, round *kernels.Round)) []kernels.Round {
	copies := make([]kernels.Round, len(rounds))
	for i, round := range rounds {
		request := *round.Request
		round.Request = &request
		edit(i, &round)
		copies[i] = round
	}
	return copies
}

// batch is how many rounds share a call where the batch size is not the subject.
func (r *runner) batch() int {
	if r.device.HasMemory() {
		return 64
	}
	return 1
}

// chains returns the standard rounds in a mode.
func (r *runner) chains(m mode) ([]kernels.Round, error) {
	w, err := r.rows()
	if err != nil {
		return nil, err
	}
	return w.chains(r.device, m)
}
