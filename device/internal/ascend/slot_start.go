package ascend

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/internal/step/hosted"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// residentFeatures are those that the step's kernels run whole. A request that needs another is hosted.
const residentFeatures = plan.Filters | plan.FilterOrders | plan.Penalties | plan.Bias | plan.AllowedTokens |
	plan.Stops | plan.Invariant | plan.FilterDrafts

// canReside is false for the rules whose decisions need float64, which the NPU lacks.
func canReside(settings *plan.Settings) bool {
	return residentFeatures.Covers(settings.Needs) && (settings.Target.Greedy || settings.Rule == kernels.Invariant)
}

// Start implements [step.Slots].
func (s *slots) Start(slot int, request *kernels.Request, draftTemperature *float64, on step.Stream) error {
	var settings plan.Settings
	if err := settings.Compile(request, draftTemperature); err != nil {
		return err
	}
	resident := canReside(&settings)
	err := s.npu.inContext(func() error { return s.send(slot, resident, request, &settings, s.npu.streamOf(on)) })
	if err != nil {
		return err
	}

	state := &s.states[slot]
	state.resident = resident
	state.generator = request.Generator
	if resident {
		s.host.set(slot, hosted.Slot{})
	} else {
		s.host.set(slot, hosted.NewSlot(request, draftTemperature))
	}
	return nil
}

// send queues the upload of a resident request. To the device, a hosted one is a slot that was never started.
func (s *slots) send(slot int, resident bool, request *kernels.Request, settings *plan.Settings, on stream) error {
	state := &s.states[slot]
	if !resident && !state.resident {
		return nil
	}
	s.uploader.begin()
	var record slotRecord
	if resident {
		record = slotRecordOf(request, settings)
		if err := s.addMasks(&record, state, settings); err != nil {
			return err
		}
		if err := s.addEdits(&record, state, request, settings); err != nil {
			return err
		}
	}
	s.uploader.add(addressOf[slotRecord](s.space.slots, slot), staging.Bytes([]slotRecord{record}))
	return s.uploader.send(on)
}

// slotRecordOf returns a request's record, without its lists.
func slotRecordOf(request *kernels.Request, settings *plan.Settings) slotRecord {
	var target, draft rowop.Law
	settings.Target.SetLaw(&target, settings.VocabSize)
	settings.Draft.SetLaw(&draft, settings.VocabSize)
	if settings.Target.Greedy {
		draft = target
	}
	return slotRecord{
		length:       int64(request.History.Len()),
		finish:       uint64(step.FinishOf(request.Finish)),
		key:          request.Generator.Seed ^ plan.RaceSalt,
		minTokens:    int64(settings.MinTokens),
		maxTokens:    int64(settings.MaxTokens),
		target:       samplingOf(&target),
		draft:        samplingOf(&draft),
		penalties:    settings.Penalties,
		vocab:        uint32(settings.VocabSize),
		penalised:    flag(settings.Needs&plan.Penalties != 0),
		filterDrafts: flag(settings.FilterDrafts),
	}
}

// allocateOnce gives a slot one of its blocks of memory, unless an earlier request has.
func (s *slots) allocateOnce(addr *uint64, bytes int) (err error) {
	if *addr == 0 {
		*addr, err = s.npu.Alloc(bytes)
	}
	return err
}

// addMasks turns allowed_tokens and stop_tokens into masks.
func (s *slots) addMasks(record *slotRecord, state *slotState, settings *plan.Settings) error {
	allowed := settings.Allowed()
	if allowed.IsNull() && len(settings.StopTokens) == 0 {
		return nil
	}
	words := ceilDiv(s.config.Vocab, 32)
	if err := s.allocateOnce(&state.masks, 2*4*words); err != nil {
		return err
	}
	if !allowed.IsNull() {
		record.allowed = state.masks
		record.allowedWidth = uint32(32 * allowed.Len())
		s.uploader.add(record.allowed, allowed.Bytes())
	}
	if len(settings.StopTokens) > 0 {
		notStops := slices.Repeat([]int32{-1}, words)
		for _, token := range settings.StopTokens {
			notStops[token/32] &^= 1 << (token % 32)
		}
		record.notStops = addressOf[int32](state.masks, words)
		s.uploader.add(record.notStops, staging.Bytes(notStops))
	}
	return nil
}

// addEdits fills a bucket for each tile. Each has room for all the tile's tokens, as the kernels add those of the output.
func (s *slots) addEdits(record *slotRecord, state *slotState, request *kernels.Request, settings *plan.Settings) error {
	if record.penalised == 0 && len(settings.Bias) == 0 {
		return nil
	}
	buckets := make([]bucketRecord, s.space.tiles)
	pitch := roundUp(min(s.config.Vocab, tileTokens), vectorFloats)
	bucketWordCount := len(s.words) * pitch
	if err := s.allocateOnce(&state.edits, len(buckets)*(sizeOf[bucketRecord]()+4*bucketWordCount)); err != nil {
		return err
	}
	record.buckets = state.edits
	allWords := addressOf[bucketRecord](state.edits, len(buckets))

	source := editsOf(request, settings)
	for tile := range buckets {
		source.fill(&s.words, tile)
		addr := addressOf[uint32](allWords, tile*bucketWordCount)
		buckets[tile] = s.words.record(addr, pitch)
		for i, words := range s.words {
			s.uploader.add(addressOf[uint32](addr, i*pitch), staging.Bytes(words))
		}
	}
	s.uploader.add(record.buckets, staging.Bytes(buckets))
	return nil
}

// editsOf returns a request's bias and, if a penalty is on, its history within the vocabulary.
func editsOf(request *kernels.Request, settings *plan.Settings) editSource {
	if settings.Needs&plan.Penalties == 0 {
		return editSource{own: settings.Bias}
	}
	seen, _ := request.History.Counts() // Compile has refused a history without them.
	seen = seen[countsBelow(seen, 0):countsBelow(seen, int32(settings.VocabSize))]
	// An own edit replaces the history's, so it must carry the count.
	history := rowop.Edits{Seen: seen}
	own := slices.Clone(settings.Bias)
	for i := range own {
		if edit, found := history.Find(own[i].Token); found {
			own[i].Count = edit.Count
		}
	}
	return editSource{seen: seen, own: own}
}

func countsBelow(counts []kernels.TokenCount, token int32) int {
	below, _ := slices.BinarySearchFunc(counts, token, func(c kernels.TokenCount, token int32) int {
		return cmp.Compare(c.Token, token)
	})
	return below
}
