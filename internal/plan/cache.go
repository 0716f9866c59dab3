package plan

import (
	"hash/maphash"
	"unsafe"

	"github.com/draftgate/draftgate/internal/memo"
	"github.com/draftgate/draftgate/kernels"
)

// compileAlike reports whether Compile is sure to make the same of two rounds of one call. It compares the bytes of
// their settings, so that no field can be forgotten. Lists that are equal but lie apart then count as different.
func compileAlike(a, b *kernels.Round) bool {
	_, aHasCounts := a.Request.History.Counts()
	_, bHasCounts := b.Request.History.Counts()
	type settingsBytes = [unsafe.Sizeof(kernels.Settings{})]byte
	aBytes := (*settingsBytes)(unsafe.Pointer(&a.Request.Settings))
	bBytes := (*settingsBytes)(unsafe.Pointer(&b.Request.Settings))
	return *aBytes == *bBytes && a.DraftTemperature == b.DraftTemperature && aHasCounts == bHasCounts
}

var noLists Lists

// listsOf returns the request's lists, which it compiles only if they differ from last time.
//
// A caller may change the settings at any time between rounds, and may refill a
// slice in place, so the lists are recognised by their content. Hashing them is
// some hundred times as fast as sorting them.
func listsOf(request *kernels.Request) *Lists {
	s := &request.Settings
	entries := len(s.LogitBias) + len(s.AllowedTokens) + len(s.BadWords) + len(s.StopTokens)
	entries += len(s.LogprobTokenIDs) + len(s.DraftIDMap)
	if entries == 0 {
		return &noLists
	}
	cell := memo.Of(request)
	if cell == nil {
		return compileLists(s)
	}
	fingerprint := fingerprintOf(s)
	if known, ok := cell.Load().(*Lists); ok && known.fingerprint == fingerprint {
		return known
	}
	lists := compileLists(s)
	lists.fingerprint = fingerprint
	cell.Store(lists)
	return lists
}

// fingerprintSeed is random, so no input can be made to collide.
var fingerprintSeed = maphash.MakeSeed()

// fingerprintOf covers all that compileLists reads.
func fingerprintOf(s *kernels.Settings) uint64 {
	sum := maphash.Comparable(fingerprintSeed, s.MinTokens > 0)
	sum = fold(sum, s.LogitBias)
	sum = fold(sum, s.StopTokens)
	for _, list := range [...][]int32{s.AllowedTokens, s.LogprobTokenIDs, s.DraftIDMap} {
		sum = foldShared(sum, list)
	}
	for _, word := range s.BadWords {
		sum = foldShared(sum, word)
	}
	return sum
}

// fold adds a list's content to a hash.
func fold[T int32 | kernels.TokenBias](sum uint64, list []T) uint64 {
	data := unsafe.Pointer(unsafe.SliceData(list))
	bytes := unsafe.Slice((*byte)(data), len(list)*int(unsafe.Sizeof(list[0])))
	return mix(sum, maphash.Bytes(fingerprintSeed, bytes))
}

// foldShared adds the address too, for a list that Lists points into and does not copy.
// The same content at a new address says nothing of what the old address now holds.
func foldShared(sum uint64, list []int32) uint64 {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(list)))
	return mix(fold(sum, list), uint64(address))
}

// mix is one-to-one in each argument, so a change in one part always changes the sum.
func mix(sum, part uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	sum = (sum ^ part) * odd
	return sum ^ sum>>32
}
