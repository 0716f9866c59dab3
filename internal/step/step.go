// Package step defines the call by which an engine drafts and verifies inside its own process.
//
// An engine queues its next step while this one runs, and its host never sees the
// drafts. So on an accelerator the call only enqueues. Each request's settings,
// generator and history live in a numbered slot on the device, and advance there.
// Every array lies in that device's memory, and the host reads none of them.
package step

import (
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// The largest rounds that a step takes.
const (
	// MaxChainDrafts is the most drafts in a round without parents.
	MaxChainDrafts = 64
	// MaxTreeDrafts is the most drafts in a round with parents.
	MaxTreeDrafts = 256
)

// Config sizes a set of slots. All the memory that a step needs is allocated with them.
type Config struct {
	// Slots is how many requests can be live. A step has at most as many rounds.
	Slots int
	// Vocab is the number of tokens. Rows may be wider, and a slot's vocab_size may be smaller.
	Vocab int
	// MaxDrafts is the most drafts in one round, up to MaxTreeDrafts.
	MaxDrafts int
}

// Stream is the handle of the caller's stream on an accelerator. The CPU ignores it.
type Stream uintptr

// Slots are the requests of one engine, on one device. They take one call at a time, and calls take
// effect in the order of their stream. An error is about the call as a whole, which then has done nothing.
type Slots interface {
	// Start replaces what a slot holds with a copy of the request, whose lists and history it keeps.
	// The draft temperature, which may be nil, lasts as long. Start may allocate, but does not wait for the stream.
	// Settings that are bad, or that the device cannot run in a step, are a *kernels.Error.
	Start(slot int, request *kernels.Request, draftTemperature *float64, stream Stream) error
	// Draft writes the next draft of each round. It changes no slot.
	Draft(call *Draft, stream Stream) error
	// Verify decides each round, and commits it to its slot. A round that fails changes nothing.
	Verify(call *Verify, stream Stream) error
	// Generator waits for the stream, and returns where a slot's draws stand, so that a request can go on elsewhere.
	Generator(slot int, stream Stream) (kernels.Generator, error)
	// Close waits for the work that was enqueued, and frees the slots.
	Close() error
}

// Code is the outcome of one round, as the device writes it.
type Code int32

// The codes. Each but the first stands for the kernels.ErrorCode of its name.
const (
	OK Code = iota
	// BadShape: the round's rows, drafts or results lie outside their arrays, or its parents are no tree.
	BadShape
	// BadValue: a draft is no token, or a needed row holds NaN or +∞, or is a q without mass.
	BadValue
	// NoTokenAllowed: a needed row has no legal token.
	NoTokenAllowed
	// UnknownRequest: the slot is out of range, or was never started.
	UnknownRequest
	// TooLarge: the round has more drafts than the limit.
	TooLarge
	// OutOfOrder: an earlier round of the same step has this slot.
	OutOfOrder
)

var errorCodes = [...]kernels.ErrorCode{
	BadShape:       kernels.BadShape,
	BadValue:       kernels.BadValue,
	NoTokenAllowed: kernels.NoTokenAllowed,
	UnknownRequest: kernels.UnknownRequest,
	TooLarge:       kernels.TooLarge,
	OutOfOrder:     kernels.OutOfOrder,
}

// CodeOf returns the code for a round's error, which may be nil. A kind that has no code of its own is BadValue.
func CodeOf(err *kernels.Error) Code {
	if err == nil {
		return OK
	}
	if code := slices.Index(errorCodes[:], err.Code); code > 0 {
		return Code(code)
	}
	return BadValue
}

func (c Code) String() string {
	switch {
	case c == OK:
		return "ok"
	case c < 0 || int(c) >= len(errorCodes):
		return fmt.Sprintf("code %d", int32(c))
	}
	return string(errorCodes[c])
}

// FinishOf returns the value that [Verify.Finish] has for a verdict's finish.
func FinishOf(finish kernels.Finish) int32 {
	switch finish {
	case kernels.FinishStop:
		return FinishStop
	case kernels.FinishLength:
		return FinishLength
	}
	return NotFinished
}

// The values of [Verify.Finish].
const (
	NotFinished = iota
	FinishStop
	FinishLength
)

// NoSlot marks a round that only pads a batch. It emits nothing, drafts -1, and has the code OK.
const NoSlot = -1
