package analysis

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/draftgate/draftgate/kernels"
)

// This file holds the audit to its two promises: it catches faults, and spares honest engines. Each
// has a quick test on random rows, and a long study on real ones, which runs only with the flag -rows.

// plantedFault is a faulty engine, and the names that are right for its cause. "unknown" is right only where it is listed.
type plantedFault struct {
	name   string
	engine engine
	causes string
}

// plantedFaults takes the usual settings, and those under which the filter orders differ.
func plantedFaults(m *model, usual, ordered sampling) []plantedFault {
	changed := func(change func(*sampling)) engine {
		used := usual
		change(&used)
		return engine{used: used}
	}
	fewer := engine{asked: sampling{temperature: 0.8, topK: 5}, used: sampling{temperature: 0.8, topK: 4}}
	faults := []plantedFault{
		{"", engine{fault: laterBestOfResidual}, "best_replacement"},
		{"", engine{fault: laterFromP}, "wrong_residual"},
		{"", engine{fault: laterWithFirstQ}, "wrong_residual"},
		{"", engine{fault: recoversFromP}, "wrong_residual"},
		{"", engine{fault: oneUniform}, "unknown too_many_drafts"},
		{"", engine{fault: dropsCrossing}, "top_p_edge"},
		{"", engine{fault: sharesNoise}, "unknown"},
		{"", engine{fault: sharesUniform}, "unknown"},
		{"", engine{fault: reusesUniform}, "unknown"},
		{"", engine{fault: draftsBest}, "wrong_q"},
		{"", engine{fault: wrongBonusRow}, "wrong_row"},
		{"", engine{fault: greedyBonus}, "greedy"},
		{"keeps 4 for top_k 5", fewer, "top_k_edge"},
		{"magicmtp", engine{rule: kernels.MagicMTP}, "too_many_drafts"},
		{"is greedy", changed(func(s *sampling) { s.topK = 1 }), "greedy"},
		{"ignores top_p", changed(func(s *sampling) { s.topP = 0 }), "ignored_filter"},
		{"is too hot", changed(func(s *sampling) { s.temperature = 1 }), "temperature"},
		{"is too cold", changed(func(s *sampling) { s.temperature = 0.64 }), "temperature"},
	}
	for _, order := range filterOrders[1:] {
		used := ordered
		used.order = order
		e := engine{usesStage: true, asked: ordered, used: used}
		faults = append(faults, plantedFault{"has the order of " + string(order), e, "filter_order"})
	}
	for i := range faults {
		f := &faults[i]
		f.name = cmp.Or(f.name, f.engine.fault)
		f.engine.model = m
		f.engine.asked = cmp.Or(f.engine.asked, usual)
	}
	return faults
}

func (f plantedFault) check(t *testing.T, seeds uint64, rounds int) {
	outcomes := map[string]int{}
	for seed := range seeds {
		findings := f.engine.audit(t, seed, rounds)
		outcomes[cmp.Or(strings.Join(findings.CauseNames, "+"), "MISSED")]++
		if assert.Len(t, findings.CauseNames, 1, "%s, seed %d: %v", f.name, seed, findings.Causes) {
			assert.Contains(t, strings.Fields(f.causes), findings.CauseNames[0], "%s, seed %d: %v", f.name, seed, findings.Causes)
		}
		if order := f.engine.used.order; order != "" {
			assert.Equal(t, []kernels.FilterOrder{order}, findings.FilterOrders, "%s, seed %d", f.name, seed)
		}
	}
	t.Logf("%s, %d rounds: %v", f.name, rounds, outcomes)
}

func honestEngines(m *model, usual, ordered sampling) map[string]engine {
	tree := []int32{-1, -1, 0, 0, 1, 2}
	engines := map[string]engine{
		"token":          {rule: kernels.Token},
		"block":          {rule: kernels.Block},
		"invariant":      {rule: kernels.Invariant, usesStage: true},
		"no q":           {withoutQ: true},
		"token tree":     {rule: kernels.Token, usesStage: true, parents: tree},
		"block tree":     {rule: kernels.Block, usesStage: true, parents: tree},
		"reduced, top_p": {rule: kernels.Block, top: 8, asked: sampling{temperature: 1.1, topP: 0.95}},
	}
	for _, order := range filterOrders {
		ordered.order = order
		engines["order of "+string(order)] = engine{rule: kernels.Block, usesStage: true, asked: ordered}
	}
	for name, e := range engines {
		e.model = m
		e.asked = cmp.Or(e.asked, usual)
		engines[name] = e
	}
	return engines
}

func countAlarms(t *testing.T, name string, e engine, recordings uint64, rounds int) (alarms int) {
	least := 1.0
	for seed := range recordings {
		findings := e.audit(t, 1000+seed, rounds)
		assert.Empty(t, findings.Faults, name)
		assert.False(t, findings.TooFew, name)
		count(&alarms, !findings.Passed)
		for _, test := range findings.Tests {
			least = min(least, test.Chance)
		}
	}
	t.Logf("%s: %d alarms in %d recordings of %d rounds; the least chance was %.2g", name, alarms, recordings, rounds, least)
	return alarms
}

var (
	smallUsual   = sampling{temperature: 0.8, topK: 16, topP: 0.9}
	smallOrdered = sampling{temperature: 0.7, topK: 6, topP: 0.8, minP: 0.1}
	realUsual    = sampling{temperature: 0.8, topK: 50, topP: 0.9}
	realOrdered  = sampling{temperature: 0.8, topK: 20, topP: 0.9, minP: 0.05}
)

func TestEachFaultIsCaughtAndRightlyNamed(t *testing.T) {
	faults := append(plantedFaults(smallModel, smallUsual, smallOrdered),
		plantedFault{lateMask, engine{model: smallModel, asked: smallUsual, masked: true, fault: lateMask}, "shifted_mask"})
	for _, f := range faults {
		rounds := simulatedRounds
		if f.name == sharesNoise {
			rounds *= 3 // It bends the law least.
		}
		t.Run(f.name, func(t *testing.T) { f.check(t, 1, rounds) })
	}
}

func TestHonestEnginesRaiseNoAlarm(t *testing.T) {
	engines := honestEngines(smallModel, smallUsual, smallOrdered)
	engines["masked"] = engine{model: smallModel, asked: smallUsual, masked: true}
	engines["reduced, no filter"] = engine{model: smallModel, asked: sampling{temperature: 1.2}, top: 3}
	engines["tree without q"] = engine{model: smallModel, asked: smallUsual, usesStage: true,
		withoutQ: true, parents: []int32{-1, -1, 0}}
	for name, e := range engines {
		// One long recording shows a test's own bias better than many short ones.
		assert.Zero(t, countAlarms(t, name, e, 1, 2*simulatedRounds), name)
	}
}

func TestStudyFaultsOnRealRows(t *testing.T) {
	for _, f := range plantedFaults(realModel(t), realUsual, realOrdered) {
		t.Run(f.name, func(t *testing.T) { f.check(t, *seedsFlag, *roundsFlag) })
	}
}

// The 50th token is rare, and rarer still beside top-p, so these faults take more rounds.
func TestStudyTopKOnRealRows(t *testing.T) {
	m := realModel(t)
	for rounds, asked := range map[int]sampling{15_000: {temperature: 0.8, topK: 50}, 60_000: realUsual} {
		used := asked
		used.topK--
		fault := plantedFault{"keeps 49 for top_k 50", engine{model: m, asked: asked, used: used}, "top_k_edge unknown"}
		fault.check(t, *seedsFlag, rounds)
	}
}

func TestStudyHonestEnginesOnRealRows(t *testing.T) {
	for name, e := range honestEngines(realModel(t), realUsual, realOrdered) {
		t.Run(name, func(t *testing.T) {
			assert.LessOrEqual(t, countAlarms(t, name, e, *recordingsFlag, simulatedRounds), 2)
		})
	}
}

func TestTheStatedSensitivityIsCaught(t *testing.T) {
	honest := engine{model: smallModel, asked: sampling{temperature: 1}}
	stated := honest.audit(t, 0, 1000).Sensitivity.Temperature
	caught := func(offBy float64) (times int) {
		e := honest
		e.used.temperature = 1 + offBy
		for seed := range uint64(10) {
			count(&times, !e.audit(t, seed, 1000).Passed)
		}
		return times
	}
	assert.GreaterOrEqual(t, caught(stated), 7)
	assert.GreaterOrEqual(t, caught(-stated), 7)
	assert.LessOrEqual(t, caught(stated/3), 2)
}

// Sixteen-bit logits often tie at a cut-off, where an engine keeps some and a stage keeps all.
func TestAnEngineMayBreakTiesAtItsCutoffs(t *testing.T) {
	m := randomModel(24, 256)
	for _, c := range m.contexts {
		for i, logit := range c.target {
			c.target[i] = float32(int(2*logit)) / 2
		}
	}
	e := engine{model: m, asked: sampling{temperature: 1, topK: 6, topP: 0.9}}
	assert.Zero(t, countAlarms(t, "ties", e, 1, 2*simulatedRounds))
}

func TestReducedRowsStillShowFaultsAndSayWhatTheyHide(t *testing.T) {
	e := engine{model: smallModel, asked: sampling{temperature: 1, topP: 0.95}, top: 8}
	assert.Contains(t, strings.Join(e.audit(t, 1, 500).Notes, "\n"), "untested: the filters' cut-off")
	e.fault = recoversFromP
	assert.Equal(t, []string{"wrong_residual"}, e.audit(t, 1, simulatedRounds).CauseNames)

	// Only the mass of the rest can show that the tail never comes.
	e = engine{model: smallModel, asked: sampling{temperature: 1}, used: sampling{temperature: 1, topK: 8}, top: 8}
	failed := slices.DeleteFunc(e.audit(t, 1, simulatedRounds).Tests, func(test Test) bool { return !test.Failed })
	assert.True(t, slices.ContainsFunc(failed, func(test Test) bool { return test.Name == "beyond" }), failed)
}

// Rows of more than 1,024 tokens take a path of their own, which lists only their heads.
func TestWideRowsAreJudgedAsExactlyAsNarrowOnes(t *testing.T) {
	e := engine{model: randomModel(3000, 32), asked: sampling{temperature: 1, topP: 0.9}}
	findings := e.audit(t, 1, 300)
	assert.True(t, findings.Passed, findings.Causes)
	assert.NotContains(t, strings.Join(findings.Notes, "\n"), "the filters' cut-off")
	e.used = sampling{temperature: 1, topP: 0.93}
	assert.Positive(t, e.audit(t, 1, 300).FaultCounts[Filtered])

	e = engine{model: e.model, asked: sampling{temperature: 1.5}}
	assert.True(t, e.audit(t, 1, 300).Passed)
	e.used = sampling{temperature: 1.5, topK: 400}
	assert.False(t, e.audit(t, 1, 300).Passed)
}
