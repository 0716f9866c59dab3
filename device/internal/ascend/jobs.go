package ascend

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// jobTarget says where a job's outcome goes. Either may be nil.
type jobTarget struct {
	total *uint64
	token *int32
}

func (r *runner) addJob(job jobRecord, target jobTarget) {
	job.outcome = r.results.take(sizeOf[outcomeRecord]())
	r.jobs = append(r.jobs, job)
	r.jobTargets = append(r.jobTargets, target)
}

func (r *runner) anyJobNeedsTotals() bool {
	return slices.ContainsFunc(r.jobs, func(job jobRecord) bool { return job.totalled == 0 })
}

// addTotal asks for the total of a law of this batch, whose record lies at an address.
func (r *runner) addTotal(law *rowop.Law, addr uint64) {
	if law.Kind == rowop.Greedy {
		return
	}
	placed := &r.placed[law.Slot]
	placed.totals = r.lasting(r.tilesOfLaw(law) * totalsBytes)
	r.addJob(jobRecord{kind: totalJob, p: addr, totals: placed.totals}, jobTarget{total: &law.Total})
}

// jobOn returns a job on the weights of a summarised law, whose groups have their totals already.
func (r *runner) jobOn(law *rowop.Law, kind jobKind, random uint64) jobRecord {
	return jobRecord{kind: kind, p: r.placeAgain(law), totals: r.placed[law.Slot].totals, totalled: 1, random: random}
}

// changeWeights gives a job the patches that have gathered, and so totals of its own.
func (r *runner) changeWeights(job *jobRecord, law *rowop.Law) {
	job.fixed = place(r.area, r.patches...)
	job.fixedCount = uint32(len(r.patches))
	job.totals = r.scratch.take(r.tilesOfLaw(law) * totalsBytes)
	job.totalled = 0
}

// addDraw also makes the draw that the rules ask for if a residual proves to be empty: from p itself, with the same
// random bits. That reads one tile, and saves a wait.
func (r *runner) addDraw(draw *rowop.Draw) {
	target := jobTarget{total: &draw.Total, token: &draw.Token}
	plain := &r.placed[draw.P.Slot].plainDraw
	if draw.Q == nil && len(draw.Fixed) == 0 {
		if plain.Total != 0 && plain.Random == draw.Random {
			draw.Total = plain.Total
			draw.Token = plain.Token
		} else {
			r.addJob(r.jobOn(draw.P, drawJob, draw.Random), target)
		}
		return
	}

	job := r.jobOn(draw.P, drawJob, draw.Random)
	if plain.Total == 0 || plain.Random != draw.Random {
		*plain = rowop.Draw{Random: draw.Random}
		r.addJob(job, jobTarget{total: &plain.Total, token: &plain.Token})
	}
	if draw.Q != nil {
		job.q = r.placeAgain(draw.Q)
		job.beta = draw.Beta
	}
	r.patches = r.patches[:0]
	for _, fixed := range draw.Fixed {
		r.patches = append(r.patches, patchRecord{token: fixed.Token, number: float32(fixed.Weight)})
	}
	r.changeWeights(&job, draw.P)
	r.addJob(job, target)
}

func (r *runner) addRace(race *rowop.Race) {
	job := r.jobOn(race.P, raceJob, race.Key)
	job.position = race.Position
	if len(race.Without) > 0 {
		r.patches = r.patches[:0]
		for _, token := range race.Without {
			r.patches = append(r.patches, patchRecord{token: token})
		}
		r.changeWeights(&job, race.P)
	}
	r.addJob(job, jobTarget{token: &race.Token})
}

func (r *runner) takeOutcomes() {
	for i, target := range r.jobTargets {
		outcome := twinOf[outcomeRecord](&r.results, r.jobs[i].outcome, 1)[0]
		if target.total != nil {
			*target.total = outcome.total
		}
		if target.token != nil {
			*target.token = int32(outcome.token)
		}
	}
}
