//go:build cgo

// Command libdraftgate is the C library. draftgate.h is its interface, and docs/c.md its guide. Build it with:
//
//	go build -buildmode=c-shared -o libdraftgate.so ./libdraftgate
//
// A call goes from entry.c to this file, which turns C's structs into Go's, and on to a sampler.
// The host program may own the signal handlers, so nothing here relies on recovering from a fault.
package main

/*
#include "draftgate.h"

// This takes over the text, which is from malloc.
void draftgate_keep_error(char *allocated);
*/
import "C"

import (
	"errors"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/libdraftgate/internal/request"
)

func main() {}

//export draftgateGoOpen
func draftgateGoOpen(config *C.draftgate_config, opened *C.draftgate_sampler) C.draftgate_status {
	if version := config.abi_version; version < 1 || version > C.DRAFTGATE_ABI_VERSION {
		return report(misusef("abi_version is %d, and this library serves versions 1 to %d", version, C.DRAFTGATE_ABI_VERSION))
	}
	sizes := step.Config{Slots: int(config.slots), Vocab: int(config.vocab_size), MaxDrafts: int(config.max_drafts)}
	id, err := openSampler(C.GoString(config.device), int(config.threads), sizes)
	*opened = C.draftgate_sampler(id)
	return report(err)
}

//export draftgateGoClose
func draftgateGoClose(id C.draftgate_sampler) C.draftgate_status {
	return report(closeSampler(uint64(id)))
}

//export draftgateGoStart
func draftgateGoStart(
	id C.draftgate_sampler, slot C.int64_t, given *C.draftgate_request, room *C.draftgate_room, stream C.uintptr_t,
) C.draftgate_status {
	return report(useSlots(uint64(id), func(s *sampler) error {
		parts, err := partsOf(given)
		if err != nil {
			return err
		}
		built, draftTemperature, err := parts.Build()
		if err != nil {
			return err
		}
		if err := s.slots.Start(int(slot), built, draftTemperature, step.Stream(stream)); err != nil {
			return err
		}
		if room != nil {
			*room = roomFor(&built.Settings)
		}
		return nil
	}))
}

func partsOf(given *C.draftgate_request) (*request.Parts, error) {
	parts := &request.Parts{Settings: C.GoString(given.settings), Resumed: given.resumed != 0}
	var promptErr, appendErr, stateErr error
	parts.Prompt, promptErr = sliceOf("prompt_tokens", (*int32)(given.prompt_tokens), given.prompt_length)
	parts.Appended, appendErr = sliceOf("append_tokens", (*int32)(given.append_tokens), given.append_length)
	parts.State, stateErr = sliceOf("state", (*byte)(given.state), given.state_bytes)
	if g := given.generator; g != nil {
		parts.Generator = &kernels.Generator{
			Seed:        uint64(g.seed),
			DraftRounds: uint64(g.draft_rounds),
			PlainRounds: uint64(g.plain_rounds),
		}
	}
	return parts, errors.Join(promptErr, appendErr, stateErr)
}

func sliceOf[T any](name string, first *T, length C.size_t) ([]T, error) {
	switch {
	case length > math.MaxInt32:
		return nil, kernels.Errorf(kernels.TooLarge, "%s has %d entries, which is past every limit", name, uint64(length))
	case first == nil && length > 0:
		return nil, misusef("%s is NULL, expected the %d entries of its length", name, length)
	}
	return unsafe.Slice(first, length), nil
}

func roomFor(settings *kernels.Settings) C.draftgate_room {
	if !settings.HasLogprobs() {
		return C.draftgate_room{alternatives: kernels.Off}
	}
	return C.draftgate_room{
		alternatives: C.int32_t(max(settings.Logprobs, 0)),
		chosen:       C.int32_t(len(settings.LogprobTokenIDs)),
	}
}

//export draftgateGoGenerator
func draftgateGoGenerator(id C.draftgate_sampler, slot C.int64_t, out *C.draftgate_generator, stream C.uintptr_t) C.draftgate_status {
	return report(useSlots(uint64(id), func(s *sampler) error {
		generator, err := s.slots.Generator(int(slot), step.Stream(stream))
		if err != nil {
			return err
		}
		out.seed = C.uint64_t(generator.Seed)
		out.draft_rounds = C.uint64_t(generator.DraftRounds)
		out.plain_rounds = C.uint64_t(generator.PlainRounds)
		return nil
	}))
}

//export draftgateGoDraft
func draftgateGoDraft(id C.draftgate_sampler, call *C.draftgate_draft_call, stream C.uintptr_t) C.draftgate_status {
	return report(useSlots(uint64(id), func(s *sampler) error {
		s.draft = step.Draft{
			Slots:         arrayOf(&call.slots),
			Logits:        arrayOf(&call.logits),
			Earlier:       arrayOf(&call.earlier),
			EarlierCounts: arrayOf(&call.earlier_counts),
			Parents:       arrayOf(&call.parents),
			Tokens:        arrayOf(&call.tokens),
			Errors:        arrayOf(&call.errors),
		}
		return s.slots.Draft(&s.draft, step.Stream(stream))
	}))
}

//export draftgateGoVerify
func draftgateGoVerify(id C.draftgate_sampler, call *C.draftgate_verify_call, stream C.uintptr_t) C.draftgate_status {
	return report(useSlots(uint64(id), func(s *sampler) error {
		s.verify = step.Verify{
			Slots:             arrayOf(&call.slots),
			DraftCounts:       arrayOf(&call.draft_counts),
			RowStarts:         arrayOf(&call.row_starts),
			Drafts:            arrayOf(&call.drafts),
			Parents:           arrayOf(&call.parents),
			DraftLayout:       step.Layout(call.draft_layout),
			Logits:            arrayOf(&call.logits),
			Mask:              arrayOf(&call.mask),
			DraftRows:         arrayOf(&call.draft_rows),
			DraftRowLayout:    step.Layout(call.draft_row_layout),
			DraftRowsPerSlot:  int64(call.draft_rows_per_slot),
			DraftRowsAreProbs: call.draft_rows_are_probs != 0,
			HasDraftRows:      arrayOf(&call.has_draft_rows),
			Commit:            arrayOf(&call.commit),
			Tokens:            arrayOf(&call.tokens),
			Counts:            arrayOf(&call.counts),
			Errors:            arrayOf(&call.errors),
			Path:              arrayOf(&call.path),
			Finish:            arrayOf(&call.finish),
			Logprobs:          arrayOf(&call.logprobs),
			Ranks:             arrayOf(&call.ranks),
			TopTokens:         arrayOf(&call.top_tokens),
			TopLogprobs:       arrayOf(&call.top_logprobs),
			ChosenLogprobs:    arrayOf(&call.chosen_logprobs),
		}
		if s.verify.Drafts == (step.Array{}) {
			s.verify.Drafts = step.Array{Width: 1, Type: step.Int32}
		}
		return s.slots.Verify(&s.verify, step.Stream(stream))
	}))
}

//export draftgateGoBitmask
func draftgateGoBitmask(id C.draftgate_sampler, call *C.draftgate_bitmask_call, stream C.uintptr_t) C.draftgate_status {
	return report(use(uint64(id), func(s *sampler) error {
		s.bitmask = step.Bitmask{Logits: arrayOf(&call.logits), Mask: arrayOf(&call.mask), Rows: arrayOf(&call.rows)}
		return step.ApplyBitmask(s.device, &s.bitmask, step.Stream(stream))
	}))
}

func arrayOf(a *C.draftgate_array) step.Array {
	return step.Array{
		// It is read as a number: Go must never hold a device's address, or a bad one, as a pointer.
		Addr:   uint64(*(*uintptr)(unsafe.Pointer(&a.data))),
		Rows:   int64(a.rows),
		Width:  int64(a.width),
		Stride: int64(a.stride),
		Type:   step.Type(a._type),
	}
}

// report returns the status for an error, which may be nil, and leaves its text for draftgate_last_error.
func report(err error) C.draftgate_status {
	if err == nil {
		return C.DRAFTGATE_OK
	}
	C.draftgate_keep_error(C.CString(err.Error()))
	fault, isFault := errors.AsType[*kernels.Error](err)
	_, isMisuse := errors.AsType[misuse](err)
	switch {
	case isMisuse:
		return C.DRAFTGATE_MISUSE
	case isFault && fault.Code != kernels.DeviceFailed:
		return C.draftgate_status(step.CodeOf(fault))
	case errors.Is(err, device.ErrBadName):
		return C.DRAFTGATE_BAD_VALUE
	}
	return C.DRAFTGATE_DEVICE_FAILED
}
