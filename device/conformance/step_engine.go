package conformance

import (
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// engineKind decides a script.
type engineKind struct {
	seed   uint64
	config step.Config
	steps  int
	// lossy lets requests choose the lossy rules, and faulty spoils about a third of the rounds.
	lossy, faulty bool
}

// engine writes a script. It keeps its own copy of each request, and advances it by the rules.
type engine struct {
	source
	engineKind
	verifier *rules.Verifier
	// requests has an entry for each slot but the last, which is never started.
	requests []*engineRequest
	calls    []call
	outcomes map[string]int
}

type engineRequest struct {
	*kernels.Request
	draftTemperature *float64
	// favourites lead in the request's rows, and so fill its text. Its settings' lists are drawn from them.
	favourites []int32
	// rounds counts those since it started.
	rounds int
}

func (kind engineKind) write() *script {
	e := &engine{
		source:     newSource(0x73746570<<32 | kind.seed),
		engineKind: kind,
		verifier:   rules.NewVerifier("", new(rowop.Plain)),
		requests:   make([]*engineRequest, kind.config.Slots-1),
		outcomes:   map[string]int{},
	}
	written := &script{kind: kind, outcomes: e.outcomes}
	for number := range kind.steps {
		for slot, request := range e.requests {
			if request == nil || e.restarts(request) {
				e.start(slot, number)
			}
		}
		if e.oneIn(2) {
			e.draftStep(number)
		}
		e.verifyStep(number)
		if e.oneIn(2) || number == kind.steps-1 {
			written.bursts = append(written.bursts, e.endBurst())
		}
	}
	return written
}

// restarts leaves some finished requests in their slots. A faulty script does not, since a device
// need not look for faults in a round that emits nothing anyway.
func (e *engine) restarts(request *engineRequest) bool {
	if request.Finish != "" || request.Settings.MaxTokens == request.History.Len() {
		return e.faulty || e.oneIn(2)
	}
	return e.oneIn(5)
}

func (e *engine) endBurst() burst {
	ended := burst{calls: e.calls}
	e.calls = nil
	for _, request := range e.requests {
		ended.generators = append(ended.generators, request.Generator)
	}
	return ended
}

// narrowWidth is the width of a small drafter's rows, and the length of every draft_id_map.
func (e *engine) narrowWidth() int { return e.config.Vocab*2/3 + 1 }

func (e *engine) start(slot, number int) {
	request := e.newRequest()
	e.requests[slot] = request
	given := &startCall{slot: slot, request: request.Clone(), draftTemperature: request.draftTemperature}
	e.calls = append(e.calls, call{title: fmt.Sprintf("starting slot %d before step %d (%v)", slot, number, request), start: given})
	// The slots take the engine's vocabulary for a request that names none.
	if request.Settings.VocabSize == kernels.Off {
		request.Settings.VocabSize = e.config.Vocab
	}
}

func (e *engine) newRequest() *engineRequest {
	r := &engineRequest{Request: kernels.NewRequest(e.Uint64())}
	r.Generator.DraftRounds = e.Uint64() >> pick(e.source, 64, 64, 32, 1)
	r.Generator.PlainRounds = pick[uint64](e.source, 0, 0, 77, 1<<32-1)
	vocab := e.config.Vocab
	if e.oneIn(6) {
		vocab -= 1 + e.IntN(3)
		r.Settings.VocabSize = vocab
	}
	for len(r.favourites) < 6 {
		token := e.Int32N(int32(pick(e.source, e.narrowWidth(), e.narrowWidth(), vocab)))
		if e.oneIn(12) {
			token = pick(e.source, 0, int32(vocab)-1)
		}
		if !slices.Contains(r.favourites, token) {
			r.favourites = append(r.favourites, token)
		}
	}
	e.chooseLaw(r)
	e.chooseReport(r, vocab)
	if e.oneIn(2) {
		e.chooseLists(r, vocab)
	}
	if e.oneIn(8) {
		e.chooseDraftIDMap(r, vocab)
	}
	e.chooseText(r, vocab)
	return r
}

func (e *engine) chooseLaw(r *engineRequest) {
	s := &r.Settings
	s.Temperature = pick(e.source, 0, 0, 0, 1, 1, 1, 1, 1, 0.8, 0.8, 0.3, 1.7, 30, 1e-4)
	s.Rule = pick(e.source, kernels.Block, kernels.Token, kernels.Invariant)
	if e.oneIn(3) {
		s.TopK = pick(e.source, 1, 2, 5, 50, 50, 300, 10_000, e.config.Vocab-1)
	}
	if e.oneIn(2) {
		s.TopP = pick(e.source, 0, 0.3, 0.5, 0.9, 0.95, 0.999, 1-1e-12)
	}
	if e.oneIn(4) {
		s.MinP = pick(e.source, 1e-12, 1e-4, 0.05, 0.5, 1)
	}
	if e.oneIn(2) {
		s.FilterOrder = pick(e.source, kernels.VLLMOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder)
	}
	s.FilterDrafts = e.oneIn(3)
	if e.oneIn(5) {
		r.draftTemperature = new(pick(e.source, 0, 0.7, 1))
	}
	switch {
	case !e.lossy:
	case e.oneIn(2):
		s.Rule = kernels.MagicMTP
	default:
		s.ThresholdSingle = pick(e.source, 1, 0.3)
		s.ThresholdAcc = pick(e.source, 0.9, 0.2)
	}
}

func (e *engine) chooseReport(r *engineRequest, vocab int) {
	s := &r.Settings
	s.LogprobsMode = pick(e.source, kernels.RawLogprobs, kernels.TemperedLogprobs, kernels.ProcessedLogprobs)
	if e.oneIn(3) {
		s.Logprobs = pick(e.source, 0, 1, 5, kernels.MaxLogprobs)
	}
	if e.oneIn(6) {
		s.LogprobTokenIDs = e.someTokens(r, vocab, pick(e.source, 3, 40))
	}
}

func (e *engine) favourite(r *engineRequest) int32 { return pick(e.source, r.favourites...) }

// someTokens returns a few favourites, and fewer than so many other tokens. Some may repeat.
func (e *engine) someTokens(r *engineRequest, vocab, others int) []int32 {
	var tokens []int32
	for range e.IntN(others) {
		tokens = append(tokens, e.Int32N(int32(vocab)))
	}
	return append(tokens, e.favourite(r), e.favourite(r), e.favourite(r))
}

func (e *engine) chooseLists(r *engineRequest, vocab int) {
	s := &r.Settings
	if e.oneIn(2) {
		s.RepetitionPenalty = pick(e.source, 1, 1.3, 0.5, 1e30)
		s.FrequencyPenalty = pick(e.source, 0, 0.3, -0.7)
		s.PresencePenalty = pick(e.source, 0, 1.5, -2)
	}
	if e.oneIn(2) {
		biased := e.someTokens(r, vocab, pick(e.source, 2, vocab/3))
		for _, token := range slices.Compact(slices.Sorted(slices.Values(biased))) {
			bias := pick(e.source, 1, -3, 9, 0.1, -infinity, 4*e.bell())
			s.LogitBias = append(s.LogitBias, kernels.TokenBias{Token: token, Bias: bias})
		}
	}
	if e.oneIn(4) {
		s.AllowedTokens = append(e.someTokens(r, vocab, vocab), r.favourites[1:]...)
	}
	for range pick(e.source, 0, 0, 3, 40) {
		word := make([]int32, pick(e.source, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, kernels.MaxBadWordTokens))
		for i := range word {
			word[i] = e.favourite(r)
		}
		s.BadWords = append(s.BadWords, word)
	}
}

func (e *engine) chooseDraftIDMap(r *engineRequest, vocab int) {
	ids := slices.Clone(r.favourites[1:])
	for _, token := range e.Perm(vocab) {
		if len(ids) < e.narrowWidth() && !slices.Contains(r.favourites, int32(token)) {
			ids = append(ids, int32(token))
		}
	}
	if e.oneIn(2) {
		slices.Sort(ids)
	}
	r.Settings.DraftIDMap = ids
}

// chooseText gives the request a prompt, perhaps an output from before a preemption, and an end.
func (e *engine) chooseText(r *engineRequest, vocab int) {
	s := &r.Settings
	if e.oneIn(2) {
		const image = -200
		r.History.SetPrompt(append(e.someTokens(r, vocab, min(vocab, 500)), image, int32(vocab)+9))
	}
	if e.oneIn(3) {
		r.Append(e.someTokens(r, vocab, pick(e.source, 2, 200, min(vocab, 5000))))
	}
	if e.oneIn(4) {
		s.StopTokens = []int32{e.favourite(r), e.Int32N(int32(vocab))}
		s.MinTokens = pick(e.source, kernels.Off, r.History.Len()+e.IntN(8))
	}
	if e.oneIn(5) {
		s.MaxTokens = max(s.MinTokens, r.History.Len()) + e.IntN(10)
		if e.faulty {
			s.MaxTokens++
		}
	}
}

// String outlines a request for a message.
func (r *engineRequest) String() string {
	s := &r.Settings
	draftTemperature := "none"
	if r.draftTemperature != nil {
		draftTemperature = fmt.Sprint(*r.draftTemperature)
	}
	return fmt.Sprintf("%s, T %v, draft T %s, top_k %d, top_p %v, min_p %v, order %q, filter_drafts %v, vocab_size %d, "+
		"penalties %v/%v/%v, %d biases, %d allowed, %d bad words, stops %v, min_tokens %d, max_tokens %d, "+
		"logprobs %d %s, %d chosen ids, map of %d, thresholds %v/%v; %d tokens after %d rounds in the slot, finish %q, %+v",
		s.Rule, s.Temperature, draftTemperature, s.TopK, s.TopP, s.MinP, s.FilterOrder, s.FilterDrafts, s.VocabSize,
		s.RepetitionPenalty, s.FrequencyPenalty, s.PresencePenalty, len(s.LogitBias), len(s.AllowedTokens), len(s.BadWords),
		s.StopTokens, s.MinTokens, s.MaxTokens, s.Logprobs, s.LogprobsMode, len(s.LogprobTokenIDs), len(s.DraftIDMap),
		s.ThresholdSingle, s.ThresholdAcc, r.History.Len(), r.rounds, r.Finish, r.Generator)
}

// targetValues returns a row of logits. In most, the request's favourites lead, and the first of the leaders by the margin.
func (e *engine) targetValues(r *engineRequest, margin float32, leaders ...int32) []float32 {
	if margin == 0 && e.oneIn(5) {
		return e.logits(e.config.Vocab)
	}
	values := make([]float32, e.config.Vocab)
	offset := pick[float32](e.source, 0, 0, -100, 12)
	for i := range values {
		values[i] = offset + 2*e.bell()
	}
	height := offset + pick[float32](e.source, 5, 9, 14)
	for _, token := range r.favourites {
		values[token] = height + e.bell()
	}
	for _, token := range leaders {
		if token >= 0 && int(token) < len(values) {
			values[token] = height + 2 + margin + e.bell()
			margin = 0
		}
	}
	return values
}

// draftValues returns a drafter's row that is like a target's, through the request's map if that fits the width.
func (e *engine) draftValues(r *engineRequest, target []float32, width int) []float32 {
	noise := pick[float32](e.source, 0, 0.5, 0.5, 2)
	values := make([]float32, width)
	for column := range values {
		token := column
		if len(r.Settings.DraftIDMap) == width {
			token = int(r.Settings.DraftIDMap[column])
		}
		values[column] = target[token%len(target)] + float32(noise*e.bell())
	}
	return values
}

// chooseDraftWidth suits the requests that have a map, unless it is meant as a fault.
func (e *engine) chooseDraftWidth(slots []int64) int {
	hasMap := func(slot int64) bool { return e.isStarted(slot) && len(e.requests[slot].Settings.DraftIDMap) > 0 }
	spoils := e.faulty && e.oneIn(3)
	if slices.ContainsFunc(slots, hasMap) && !spoils {
		return e.narrowWidth()
	}
	return pick(e.source, e.config.Vocab, e.config.Vocab, e.config.Vocab, e.config.Vocab+5, e.narrowWidth())
}

func (e *engine) isStarted(slot int64) bool { return slot >= 0 && slot < int64(len(e.requests)) }

// requestFor returns the request that a round's rows are made for. One whose slot is bad borrows any.
func (e *engine) requestFor(slot int64) *engineRequest {
	if e.isStarted(slot) {
		return e.requests[slot]
	}
	return e.requests[0]
}

// badSlot returns a slot that holds no request. The last is 0 in its low half.
func (e *engine) badSlot() int64 {
	return pick(e.source, int64(len(e.requests)), int64(e.config.Slots), -2, 1<<30, -1<<31, 1<<40)
}

// mostDrafts is the limit for a round of a step with or without parents.
func (e *engine) mostDrafts(trees bool) int {
	if trees {
		return e.config.MaxDrafts
	}
	return min(e.config.MaxDrafts, step.MaxChainDrafts)
}

func nearestInt32s(values []int64) []int32 {
	var narrow []int32
	for _, value := range values {
		narrow = append(narrow, nearestInt32(value))
	}
	return narrow
}
