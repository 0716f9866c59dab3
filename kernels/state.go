package kernels

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// A state is stateMagic, a version byte, the fields in the order of
// stateFields, and a CRC-32 of all that. Integers are varints, and floats are
// the varints of their bits.
const (
	stateMagic   = "DGST"
	stateVersion = 1
)

// AppendState appends a portable record of the request, and of the number of
// its next round, to dst. It holds the token counts only while a penalty is on,
// so it stays small however long the output grows.
func (r *Request) AppendState(dst []byte, nextRound int64) []byte {
	saved := *r
	saved.History.tail = r.History.Tail()
	if !r.Settings.HasPenalty() && len(r.History.counts) > 0 {
		saved.History.counts, saved.History.uncounted = nil, true
	}
	c := stateCodec{data: append(append(dst, stateMagic...), stateVersion)}
	saved.stateFields(&c, &nextRound)
	return binary.LittleEndian.AppendUint32(c.data, crc32.ChecksumIEEE(c.data[len(dst):]))
}

// ParseState returns the request that [Request.AppendState] recorded, and the
// number of its next round. Its error is a [BadValue].
func ParseState(state []byte) (request *Request, nextRound int64, err *Error) {
	const header = len(stateMagic) + 1
	end := len(state) - crc32.Size
	switch {
	case end < header || string(state[:len(stateMagic)]) != stateMagic:
		return nil, 0, Errorf(BadValue, "state is %d bytes that no verdict gave, expected the state column of a verdict", len(state))
	case state[header-1] != stateVersion:
		return nil, 0, Errorf(BadValue, "state has format version %d, expected %d: it may come from a later release", state[header-1], stateVersion)
	case crc32.ChecksumIEEE(state[:end]) != binary.LittleEndian.Uint32(state[end:]):
		return nil, 0, Errorf(BadValue, "state does not match its checksum, expected the bytes of a verdict's state, whole and unchanged")
	}
	request = new(Request)
	c := stateCodec{data: state[header:end], reading: true}
	request.stateFields(&c, &nextRound)
	finish := request.Finish
	if c.failed || len(c.data) > 0 || nextRound < 0 || !request.History.plausible() || finish != "" && finish != FinishStop && finish != FinishLength {
		return nil, 0, Errorf(BadValue, "state is malformed, expected the state column of a verdict")
	}
	return request, nextRound, nil
}

func (h *History) plausible() bool {
	for i, c := range h.counts {
		if c.Count < 0 || i > 0 && c.Token <= h.counts[i-1].Token {
			return false
		}
	}
	return h.length >= len(h.tail) && h.length <= math.MaxInt32
}

// stateFields writes or reads each field, so that the two directions cannot disagree.
func (r *Request) stateFields(c *stateCodec, nextRound *int64) {
	s, h := &r.Settings, &r.History
	stateInt(c, nextRound)
	for _, n := range [...]*uint64{&r.Generator.Seed, &r.Generator.DraftRounds, &r.Generator.PlainRounds} {
		c.uint(n)
	}
	for _, x := range [...]*float64{
		&s.Temperature, &s.TopP, &s.MinP, &s.RepetitionPenalty, &s.FrequencyPenalty, &s.PresencePenalty, &s.ThresholdSingle, &s.ThresholdAcc,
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
}

// stateCodec appends fields to data or, when reading, takes them from it.
// Writing never stores through a pointer, as rounds in flight may be reading the same slices.
type stateCodec struct {
	data            []byte
	reading, failed bool
}

func (c *stateCodec) uint(n *uint64) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, *n)
		return
	}
	value, size := binary.Uvarint(c.data)
	c.failed = c.failed || size <= 0
	*n, c.data = value, c.data[max(size, 0):]
}

// stateInt uses the zigzag form, in which -1 takes one byte.
func stateInt[T int | int32 | int64](c *stateCodec, n *T) {
	zigzag := uint64(int64(*n)<<1 ^ int64(*n)>>63)
	if c.uint(&zigzag); c.reading {
		value := int64(zigzag>>1) ^ -int64(zigzag&1)
		*n = T(value)
		c.failed = c.failed || int64(*n) != value
	}
}

func (c *stateCodec) float(x *float64) {
	bits := math.Float64bits(*x)
	if c.uint(&bits); c.reading {
		*x = math.Float64frombits(bits)
	}
}

func (c *stateCodec) flag(set *bool) {
	var n uint64
	if *set {
		n = 1
	}
	if c.uint(&n); c.reading {
		*set = n != 0
	}
}

// length refuses a list with more entries than there are bytes left, so a forged length allocates nothing.
func (c *stateCodec) length(n int) int {
	length := uint64(n)
	if c.uint(&length); c.reading && length > uint64(len(c.data)) {
		c.failed = true
		return 0
	}
	return int(length)
}

func (c *stateCodec) text(text *string) {
	if n := c.length(len(*text)); c.reading {
		*text, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *text...)
	}
}

func stateList[T any](c *stateCodec, list *[]T, entry func(*stateCodec, *T)) {
	if n := c.length(len(*list)); c.reading && n > 0 {
		*list = make([]T, n)
	}
	for i := 0; i < len(*list) && !c.failed; i++ {
		entry(c, &(*list)[i])
	}
}

func (c *stateCodec) tokens(tokens *[]int32) { stateList(c, tokens, stateInt[int32]) }

func (c *stateCodec) count(count *TokenCount) {
	stateInt(c, &count.Token)
	stateInt(c, &count.Count)
}

func (c *stateCodec) bias(b *TokenBias) {
	stateInt(c, &b.Token)
	bits := uint64(math.Float32bits(b.Bias))
	if c.uint(&bits); c.reading {
		b.Bias = math.Float32frombits(uint32(bits))
	}
}
