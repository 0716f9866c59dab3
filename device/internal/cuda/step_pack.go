package cuda

import (
	"math"
	"slices"
	"sort"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// stepFeatures are those that the step kernels run whole.
const stepFeatures = plan.Filters | plan.FilterOrders | plan.Penalties | plan.Bias | plan.AllowedTokens | plan.BadWords |
	plan.Stops | plan.Logprobs | plan.ChosenLogprobs | plan.Invariant | plan.FilterDrafts | plan.DraftIDMap | plan.Trees

// slotPacker turns a request into a slot's record and lists. Used again, it allocates nothing.
type slotPacker struct {
	bias, earlyBias []kernels.TokenBias
	words           []slotWord
	prefixes        []int32
	unplaced        []unplacedList
}

// unplacedList is a list that must be copied to where the card can read it, at a multiple of 8.
type unplacedList struct {
	// addr is the field of the record that takes its address.
	addr *uint64
	data []byte
}

// pack overwrites a record, but for the addresses of the lists that it returns, which are good until the next call.
// The seen list, if there is one, comes last and may be empty. It leaves the columns of a draft_id_map to the caller.
func (p *slotPacker) pack(record *slotRecord, request *kernels.Request, settings *plan.Settings, vocab int) []unplacedList {
	// A literal would be built elsewhere and then copied, and most of a record stays zero.
	*record = slotRecord{}
	record.generator = request.Generator
	record.length = uint32(request.History.Len())
	record.finish = step.FinishOf(request.Finish)
	record.vocab = uint32(vocab)
	record.rule = uint32(slices.Index(slotRules, settings.Rule))
	record.minTokens = saturatedCount(settings.MinTokens)
	record.maxTokens = saturatedCount(settings.MaxTokens)
	record.target.set(&settings.Target, vocab)
	record.draft.set(&settings.Draft, vocab)
	record.penalties = settings.Penalties
	record.penalizes = settings.Needs&plan.Penalties != 0
	record.filtersDrafts = settings.FilterDrafts
	record.editsRaise = editsRaise(settings)
	record.mappedColumns = uint32(len(settings.DraftIDMap))
	if settings.Needs&plan.Logprobs != 0 {
		record.setReport(&settings.Report)
	}
	record.simplicity = simplicityOf(settings)

	p.unplaced = p.unplaced[:0]
	if settings.Needs&plan.Bias != 0 {
		p.packBiases(record, settings.Lists)
	}
	addList(p, &record.stops, settings.StopTokens)
	addList(p, &record.chosen, settings.LogprobTokenIDs)
	if settings.Needs&plan.AllowedTokens != 0 {
		addList(p, &record.allowed, settings.Allowed().Bytes())
	}
	if len(settings.BadWords) > 0 {
		p.packWords(record, settings.BadWords, request.History.Tail())
	}
	if record.penalizes {
		seen := seenWithin(&request.History, vocab)
		record.seen.count = uint32(len(seen))
		p.unplaced = append(p.unplaced, unplacedList{&record.seen.addr, staging.Bytes(seen)})
	}
	return p.unplaced
}

// simplicityOf says which of a request's rounds may be simple ones, if their rows allow that. See docs/gpu-step.md.
func simplicityOf(settings *plan.Settings) simplicity {
	const withQ = plan.Stops | plan.FilterDrafts | plan.Filters | plan.FilterOrders
	const withoutQ = plan.Stops | plan.FilterDrafts | plan.DraftIDMap | plan.Logprobs
	takesQ := withQ.Covers(settings.Needs) && !settings.Draft.Greedy
	reports := settings.Needs&plan.Logprobs != 0
	report := &settings.Report
	switch {
	case settings.Target.Greedy && (withQ | plan.DraftIDMap).Covers(settings.Needs):
		return simplyGreedy
	case settings.Target.Greedy:
		return notSimple
	case takesQ && settings.Target.HasFilter():
		return simplyFiltered
	case takesQ:
		return simplyTempered
	case !withoutQ.Covers(settings.Needs):
		return notSimple
	case reports && (report.Scale != settings.Target.Scale || report.Alternatives > maxSimpleAlternatives):
		return notSimple
	case reports && report.Mode == kernels.RawLogprobs:
		// A mask makes the raw law another than p.
		return simpleUnmasked
	}
	return simpleWithoutQ
}

// editsRaise reports whether a bias or a penalty can raise a value. EarlyBias only adds bans to Bias.
func editsRaise(settings *plan.Settings) bool {
	if slices.ContainsFunc(settings.Bias, func(edit rowop.Edit) bool { return edit.Bias > 0 }) {
		return true
	}
	p := &settings.Penalties
	return settings.Needs&plan.Penalties != 0 && (p.Repetition < 1 || p.InverseRepetition > 1 || p.Frequency < 0 || p.Presence < 0)
}

// saturatedCount takes kernels.Off, and any count that no output reaches, to the largest.
func saturatedCount(count int) uint32 { return uint32(min(uint64(count), math.MaxUint32)) }

// set takes a sampling that is zero.
func (s *slotSampling) set(from *plan.Sampling, vocab int) {
	s.topP = from.TopP
	s.scale = from.Scale
	s.filterScale = from.FilterScale
	if s.filterScale == 0 {
		s.filterScale = from.Scale
	}
	s.floor = from.Floor
	s.order = uint32(from.Order)
	if from.Greedy {
		s.greedy = 1
	}
	if int(from.TopK) < vocab {
		s.topK = uint32(from.TopK)
	}
}

func (r *slotRecord) setReport(report *plan.Report) {
	r.reportMode = uint32(slices.Index(slotReports, report.Mode))
	if report.Certain {
		r.reportMode = certainReport
	}
	r.reportScale = report.Scale
	r.alternatives = uint32(report.Alternatives)
}

func (p *slotPacker) packBiases(record *slotRecord, lists *plan.Lists) {
	p.bias = appendBiases(p.bias[:0], lists.Bias)
	p.earlyBias = appendBiases(p.earlyBias[:0], lists.EarlyBias)
	addList(p, &record.bias, p.bias)
	addList(p, &record.earlyBias, p.earlyBias)
}

func appendBiases(biases []kernels.TokenBias, edits []rowop.Edit) []kernels.TokenBias {
	for _, edit := range edits {
		biases = append(biases, kernels.TokenBias{Token: edit.Token, Bias: edit.Bias})
	}
	return biases
}

// packWords writes each prefix, and the end of the output, last token first.
func (p *slotPacker) packWords(record *slotRecord, words [][]int32, tail []int32) {
	p.words = p.words[:0]
	p.prefixes = p.prefixes[:0]
	for _, word := range words {
		last := len(word) - 1
		p.words = append(p.words, slotWord{token: word[last], first: uint32(len(p.prefixes)), prefixLength: uint32(last)})
		for i := last - 1; i >= 0; i-- {
			p.prefixes = append(p.prefixes, word[i])
		}
	}
	addList(p, &record.words, p.words)
	p.unplaced = append(p.unplaced, unplacedList{&record.prefixes, staging.Bytes(p.prefixes)})
	for back := range record.recent {
		record.recent[back] = kernels.Padding
		if back < len(tail) {
			record.recent[back] = tail[len(tail)-1-back]
		}
	}
}

// seenWithin leaves out the ids that have no logit to change.
func seenWithin(history *kernels.History, vocab int) []kernels.TokenCount {
	seen, _ := history.Counts()
	firstFrom := func(token int) int {
		return sort.Search(len(seen), func(i int) bool { return int(seen[i].Token) >= token })
	}
	return seen[firstFrom(0):firstFrom(vocab)]
}

// addList leaves the address of an empty list null.
func addList[T any](p *slotPacker, list *slotList, entries []T) {
	if len(entries) > 0 {
		list.count = uint32(len(entries))
		p.unplaced = append(p.unplaced, unplacedList{&list.addr, staging.Bytes(entries)})
	}
}
