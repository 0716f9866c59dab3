package cuda

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// slotMemory is what a slot holds on the card beside its record. The next request in the slot takes it over.
// That is safe while steps are still queued, since its lists are copied in the order of the stream.
type slotMemory struct {
	lists uint64
	bytes int
	idMap *sharedIDMap
}

// sharedIDMap is a draft_id_map on the card. An engine gives all its requests the same, so they share one.
type sharedIDMap struct {
	ids     []int32
	columns uint64
	users   int
}

// Start implements [step.Slots].
func (s *slots) Start(slot int, request *kernels.Request, draftTemperature *float64, stream step.Stream) error {
	var settings plan.Settings
	if err := settings.Compile(request, draftTemperature); err != nil {
		return err
	}
	if !stepFeatures.Covers(settings.Needs) {
		return kernels.Errorf(kernels.BadValue,
			"rule is %s, threshold_single is %v and threshold_acc is %v, expected a lossless rule for a step on a GPU",
			settings.Rule, settings.ThresholdSingle, settings.ThresholdAcc)
	}
	return s.gpu.context.run(func() error { return s.start(slot, request, &settings, uintptr(stream)) })
}

// start allocates before it copies, so that a card without room leaves the slot as it was.
func (s *slots) start(slot int, request *kernels.Request, settings *plan.Settings, stream uintptr) error {
	if err := s.refuseCapture(stream); err != nil {
		return err
	}
	record := &s.record[0]
	lists := s.packer.pack(record, request, settings, settings.VocabSize)
	memory := &s.memories[slot]
	if err := s.reserveLists(memory, listsBytes(lists, record)); err != nil {
		return err
	}
	if err := s.useIDMap(memory, settings.DraftIDMap, stream); err != nil {
		return err
	}
	if memory.idMap != nil {
		record.columns = slotList{addr: memory.idMap.columns, count: record.vocab}
	}

	s.joined = s.joined[:0]
	for _, list := range lists {
		*list.addr = memory.lists + uint64(len(s.joined))
		s.joined = append(s.joined, list.data...)
		s.joined = append(s.joined, make([]byte, listPadding(list.data))...)
	}
	if err := s.uploader.upload(memory.lists, s.joined, stream); err != nil {
		return err
	}
	return s.uploader.upload(s.recordAddr(slot), staging.Bytes(s.record[:]), stream)
}

// refuseCapture keeps the copies out of a graph, whose replays would read pages that have since been used again.
func (s *slots) refuseCapture(stream uintptr) error {
	var capturing uint32
	if err := s.gpu.call(s.gpu.isCapturing, stream, uintptr(unsafe.Pointer(&capturing))); err != nil {
		return err
	}
	if capturing != 0 {
		return errors.New("the stream is being captured in a graph, expected slots to be started outside of one")
	}
	return nil
}

func listPadding(data []byte) int { return -len(data) & 7 }

// listsBytes leaves room for the seen list, which is the last, to grow on the card until it holds every token.
func listsBytes(lists []unplacedList, record *slotRecord) (bytes int) {
	for _, list := range lists {
		bytes += len(list.data) + listPadding(list.data)
	}
	if record.penalizes {
		bytes += int(record.vocab-record.seen.count) * int(unsafe.Sizeof(kernels.TokenCount{}))
	}
	return bytes
}

// reserveLists keeps outgrown memory until Close, as freeing it would wait for the card.
// Sizes at least double, so all that a slot has outgrown is less than what it holds.
func (s *slots) reserveLists(memory *slotMemory, bytes int) error {
	const leastBytes = 4 << 10
	if bytes <= memory.bytes {
		return nil
	}
	// A quarter more lets the next request have slightly longer lists.
	bytes = max(bytes+bytes/4, 2*memory.bytes, leastBytes)
	addr, err := s.allocate(bytes)
	if err != nil {
		return err
	}
	memory.lists = addr
	memory.bytes = bytes
	return nil
}

func (s *slots) useIDMap(memory *slotMemory, ids []int32, stream uintptr) error {
	var idMap *sharedIDMap
	if len(ids) > 0 {
		var err error
		idMap, err = s.findIDMap(ids, stream)
		if err != nil {
			return err
		}
		idMap.users++
	}
	if memory.idMap != nil {
		memory.idMap.users--
	}
	memory.idMap = idMap
	return nil
}

// findIDMap returns the map with these ids. If there is none, it overwrites one that no slot uses, or makes one.
func (s *slots) findIDMap(ids []int32, stream uintptr) (*sharedIDMap, error) {
	var idMap *sharedIDMap
	for _, other := range s.idMaps {
		if slices.Equal(other.ids, ids) {
			return other, nil
		}
		if other.users == 0 {
			idMap = other
		}
	}
	columns := slices.Repeat([]int32{-1}, s.config.Vocab)
	for column, token := range ids {
		columns[token] = int32(column)
	}
	if idMap == nil {
		addr, err := s.allocate(len(staging.Bytes(columns)))
		if err != nil {
			return nil, err
		}
		idMap = &sharedIDMap{columns: addr}
		s.idMaps = append(s.idMaps, idMap)
	}
	idMap.ids = nil
	if err := s.uploader.upload(idMap.columns, staging.Bytes(columns), stream); err != nil {
		return nil, err
	}
	idMap.ids = slices.Clone(ids)
	return idMap, nil
}
