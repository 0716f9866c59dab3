package kernels

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// A state is stateMagic, a version byte, the fields in the order of
// stateFields, and a CRC-32 of all that. Version 2 has more fields at the end.
const (
	stateMagic         = "DGST"
	stateHeaderBytes   = len(stateMagic) + 1
	latestStateVersion = 2
)

// stateVersion is the lowest that can hold the settings, so that an older stage can take over where that is safe.
func (s *Settings) stateVersion() byte {
	hasLaterWords := s.Rule == Invariant || s.LogprobsMode == TemperedLogprobs || s.FilterOrder != ""
	if hasLaterWords || s.FilterDrafts || len(s.LogprobTokenIDs) > 0 || len(s.DraftIDMap) > 0 {
		return 2
	}
	return 1
}

// AppendState appends a portable record of the request, and of the number of
// its next round, to dst. It holds the token counts only while a penalty is on,
// so it stays small however long the output grows.
func (r *Request) AppendState(dst []byte, nextRound int64) []byte {
	saved := *r
	saved.History.tail = r.History.Tail()
	if !r.Settings.HasPenalty() && len(r.History.counts) > 0 {
		saved.History.counts = nil
		saved.History.uncounted = true
	}
	version := r.Settings.stateVersion()
	c := stateCodec{data: append(dst, stateMagic...)}
	c.data = append(c.data, version)
	saved.stateFields(&c, version, &nextRound)
	return binary.LittleEndian.AppendUint32(c.data, crc32.ChecksumIEEE(c.data[len(dst):]))
}

// DecodeState is [ParseState] with a result that is safe to assign to an error.
func DecodeState(state []byte) (request *Request, nextRound int64, err error) {
	request, nextRound, fault := ParseState(state)
	return request, nextRound, fault.AsError()
}

// ParseState returns the request that [Request.AppendState] recorded, and the
// number of its next round. Its error is a [BadValue]. Prefer [DecodeState].
func ParseState(state []byte) (request *Request, nextRound int64, err *Error) {
	end := len(state) - crc32.Size
	if end < stateHeaderBytes || string(state[:len(stateMagic)]) != stateMagic {
		return nil, 0, Errorf(BadValue, "state is %d bytes that no verdict gave, expected the state column of a verdict", len(state))
	}
	version := state[len(stateMagic)]
	if version < 1 || version > latestStateVersion {
		return nil, 0, Errorf(BadValue, "state has format version %d, expected 1 to %d: it may come from a later release",
			version, latestStateVersion)
	}
	if crc32.ChecksumIEEE(state[:end]) != binary.LittleEndian.Uint32(state[end:]) {
		return nil, 0, Errorf(BadValue, "state does not match its checksum, expected the bytes of a verdict's state, whole and unchanged")
	}
	request = NewRequest(0)
	c := stateCodec{data: state[stateHeaderBytes:end], reading: true}
	request.stateFields(&c, version, &nextRound)
	if c.failed || len(c.data) > 0 || nextRound < 0 || !request.plausible() {
		return nil, 0, Errorf(BadValue, "state is malformed, expected the state column of a verdict")
	}
	return request, nextRound, nil
}

// plausible reports whether a request that was read holds what verifying takes for granted.
func (r *Request) plausible() bool {
	if r.Finish != "" && r.Finish != FinishStop && r.Finish != FinishLength {
		return false
	}
	h := &r.History
	for i, c := range h.counts {
		rising := i == 0 || c.Token > h.counts[i-1].Token
		if c.Count < 0 || !rising {
			return false
		}
	}
	return h.length >= len(h.tail) && h.length <= math.MaxInt32
}

// stateFields writes or reads each field, so that the two directions cannot disagree.
func (r *Request) stateFields(c *stateCodec, version byte, nextRound *int64) {
	s := &r.Settings
	h := &r.History
	stateInt(c, nextRound)
	for _, n := range [...]*uint64{&r.Generator.Seed, &r.Generator.DraftRounds, &r.Generator.PlainRounds} {
		c.uint(n)
	}
	for _, x := range [...]*float64{
		&s.Temperature, &s.TopP, &s.MinP,
		&s.RepetitionPenalty, &s.FrequencyPenalty, &s.PresencePenalty,
		&s.ThresholdSingle, &s.ThresholdAcc,
	} {
		c.float(x)
	}
	for _, n := range [...]*int{&s.TopK, &s.VocabSize, &s.MinTokens, &s.MaxTokens, &s.Logprobs, &h.length} {
		stateInt(c, n)
	}
	for _, text := range [...]*string{(*string)(&s.Rule), (*string)(&s.LogprobsMode), (*string)(&r.Finish)} {
		c.text(text)
	}
	stateList(c, &s.LogitBias, (*stateCodec).bias)
	stateList(c, &s.BadWords, (*stateCodec).tokens)
	for _, tokens := range [...]*[]int32{&s.AllowedTokens, &s.StopTokens, &h.tail} {
		c.tokens(tokens)
	}
	c.flag(&h.uncounted)
	stateList(c, &h.counts, (*stateCodec).count)
	if version == 1 {
		return
	}
	c.text((*string)(&s.FilterOrder))
	c.flag(&s.FilterDrafts)
	c.tokens(&s.LogprobTokenIDs)
	c.tokens(&s.DraftIDMap)
}
