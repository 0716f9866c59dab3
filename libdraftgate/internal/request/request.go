// Package request makes a request of what a caller of the C library gives.
package request

import (
	"math/rand/v2"

	"github.com/draftgate/draftgate/kernels"
)

// Parts are the fields of a draftgate_request. The request that is built keeps none of their memory.
type Parts struct {
	// Settings is a JSON object, or empty.
	Settings         string
	Prompt, Appended []int32
	// State, unless empty, is the request to go on from.
	State []byte
	// Generator, unless nil, says where the draws stand.
	Generator *kernels.Generator
	// Resumed raises the counters past every draw that the output so far can have used.
	Resumed bool
}

// Build returns the request, and its draft temperature or nil. It leaves the settings' ranges to the slots.
// An error is a *kernels.Error.
func (p *Parts) Build() (request *kernels.Request, draftTemperature *float64, err error) {
	request = kernels.NewRequest(rand.Uint64())
	if len(p.State) > 0 {
		request, _, err = kernels.DecodeState(p.State)
		if err != nil {
			return nil, nil, err
		}
	}
	given := decoded{Settings: request.Settings, appended: p.Appended}
	// An empty array is one that was not given, whatever its address, and leaves a state its prompt.
	if len(p.Prompt) > 0 {
		given.prompt = p.Prompt
	}
	if err := given.decode(p.Settings); err != nil {
		return nil, nil, err
	}
	request.Settings = given.Settings
	if err := p.setGenerator(request, given.seed); err != nil {
		return nil, nil, err
	}

	// A slot's settings never change, so a prompt that no penalty looks at need not be sorted.
	// One that is too long still goes in, to be refused as a stage refuses it.
	needsPrompt := request.Settings.RepetitionPenalty != 1 && given.prompt != nil
	if needsPrompt || len(given.prompt) > kernels.MaxTextTokens {
		request.History.SetPrompt(given.prompt)
	}
	request.Append(given.appended)
	if p.Resumed {
		// Each round that moved a counter emitted a token, so neither has passed the output's length.
		length := uint64(request.History.Len())
		request.Generator.DraftRounds = max(request.Generator.DraftRounds, length)
		request.Generator.PlainRounds = max(request.Generator.PlainRounds, length)
	}
	return request, given.draftTemperature, nil
}

func (p *Parts) setGenerator(request *kernels.Request, seed *uint64) error {
	if p.Generator != nil {
		request.Generator = *p.Generator
	}
	if seed == nil {
		return nil
	}
	goesOn := p.Generator != nil || len(p.State) > 0
	if goesOn && *seed != request.Generator.Seed {
		return kernels.Errorf(kernels.BadValue, "seed is %d, expected none, or the %d that the request goes on with",
			*seed, request.Generator.Seed)
	}
	request.Generator.Seed = *seed
	return nil
}
