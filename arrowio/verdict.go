package arrowio

import (
	"math"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/pack"
	"github.com/draftgate/draftgate/kernels"
)

// The schema's metadata holds the version of the verdict format. It changes only if a column changes its meaning.
const (
	versionKey     = "draftgate.verdicts.version"
	verdictVersion = "1"
)

// The verdict columns, in the order of the schema. New ones go last, as clients may find a column by its position.
const (
	outRequest = iota
	outRound
	outTokens
	outAccepted
	outPath
	outFinish
	outLossy
	outSeed
	outErrorCode
	outError
	outLogprobs
	outTopLogprobs
	outState
	outRanks
	outChosenLogprobs
	numVerdictColumns
)

var verdictSchemas = [...]*arrow.Schema{
	TextID:   newVerdictSchema(textType),
	Int64ID:  newVerdictSchema(arrow.PrimitiveTypes.Int64),
	Uint64ID: newVerdictSchema(arrow.PrimitiveTypes.Uint64),
}

func newVerdictSchema(id arrow.DataType) *arrow.Schema {
	types := arrow.PrimitiveTypes
	alternative := arrow.StructOf(arrow.Field{Name: "token", Type: types.Int32}, arrow.Field{Name: "logprob", Type: types.Float32})
	metadata := arrow.NewMetadata([]string{versionKey}, []string{verdictVersion})
	return arrow.NewSchema([]arrow.Field{
		outRequest:        {Name: "request_id", Type: id, Nullable: true},
		outRound:          {Name: "round", Type: types.Int64, Nullable: true},
		outTokens:         {Name: "tokens", Type: arrow.ListOf(types.Int32)},
		outAccepted:       {Name: "accepted", Type: types.Int32},
		outPath:           {Name: "path", Type: arrow.ListOf(types.Int32)},
		outFinish:         {Name: "finish", Type: textType, Nullable: true},
		outLossy:          {Name: "lossy", Type: arrow.FixedWidthTypes.Boolean},
		outSeed:           {Name: "seed", Type: types.Uint64, Nullable: true},
		outErrorCode:      {Name: "error_code", Type: textType, Nullable: true},
		outError:          {Name: "error", Type: textType, Nullable: true},
		outLogprobs:       {Name: "token_logprobs", Type: arrow.ListOf(types.Float32), Nullable: true},
		outTopLogprobs:    {Name: "top_logprobs", Type: arrow.ListOf(arrow.ListOf(alternative)), Nullable: true},
		outState:          {Name: "state", Type: arrow.BinaryTypes.Binary, Nullable: true},
		outRanks:          {Name: "token_ranks", Type: arrow.ListOf(types.Int32), Nullable: true},
		outChosenLogprobs: {Name: "chosen_logprobs", Type: arrow.ListOf(arrow.ListOf(alternative)), Nullable: true},
	}, &metadata)
}

// VerdictSchema returns the schema of the verdict stream. It always has every
// column; those that must be asked for are otherwise null.
func VerdictSchema(id IDType) *arrow.Schema { return verdictSchemas[id] }

var verdictPackers [len(verdictSchemas)]sync.Pool

// EncodeVerdicts copies verdicts into a record, which the caller releases. It
// takes one allocation from mem, or from the Go heap if mem is nil; columns that
// recur, such as those of nothing but nulls, are shared between records.
// A request id that the integer type cannot spell is null.
func EncodeVerdicts(mem memory.Allocator, id IDType, verdicts []Verdict) arrow.Record {
	p := packVerdicts(id, verdicts)
	defer verdictPackers[id].Put(p)
	return p.Record(mem)
}

// AppendVerdictMessage appends the record of [EncodeVerdicts] as it would lie in an
// IPC stream, after the schema. It allocates nothing in steady state.
func AppendVerdictMessage(out []byte, id IDType, verdicts []Verdict) []byte {
	p := packVerdicts(id, verdicts)
	defer verdictPackers[id].Put(p)
	return p.AppendMessage(out)
}

func packVerdicts(id IDType, verdicts []Verdict) *pack.Packer {
	p, _ := verdictPackers[id].Get().(*pack.Packer)
	if p == nil {
		p = pack.New(VerdictSchema(id))
		for _, c := range [...]int{outAccepted, outPath, outFinish, outLossy} {
			p.Columns[c].Repeats = true
		}
	}
	out := (*[numVerdictColumns]pack.Column)(p.Columns)
	// States can be many megabytes, and growing to that by steps would leave several times as much garbage.
	stateBytes := 0
	for i := range verdicts {
		stateBytes += len(verdicts[i].State)
	}
	out[outState].Reserve(stateBytes)
	for i := range verdicts {
		verdicts[i].packKey(out, id)
		verdicts[i].packOutcome(out)
		verdicts[i].packOptional(out)
	}
	return p
}

// idBits returns an integer request id in two's complement.
func (v *Verdict) idBits(id IDType) (bits uint64, ok bool) {
	if id == Int64ID {
		n, err := strconv.ParseInt(v.Request, 10, 64)
		return uint64(n), err == nil
	}
	n, err := strconv.ParseUint(v.Request, 10, 64)
	return n, err == nil
}

func (v *Verdict) packKey(out *[numVerdictColumns]pack.Column, id IDType) {
	if v.Unkeyed {
		out[outRequest].Null()
		out[outRound].Null()
		return
	}
	out[outRound].Uint64(uint64(v.Round))
	if id == TextID {
		out[outRequest].Text(v.Request)
	} else if bits, ok := v.idBits(id); ok {
		out[outRequest].Uint64(bits)
	} else {
		out[outRequest].Null()
	}
}

func (v *Verdict) packOutcome(out *[numVerdictColumns]pack.Column) {
	pack.List32(&out[outTokens], v.Tokens)
	pack.List32(&out[outPath], v.Path)
	out[outAccepted].Uint32(uint32(v.Accepted()))
	out[outLossy].Bool(v.Lossy)
	if v.Finish == "" {
		out[outFinish].Null()
	} else {
		out[outFinish].Text(string(v.Finish))
	}
	if v.NoSeed {
		out[outSeed].Null()
	} else {
		out[outSeed].Uint64(v.Generator.Seed)
	}
	if v.Err == nil {
		out[outErrorCode].Null()
		out[outError].Null()
	} else {
		out[outErrorCode].Text(string(v.Err.Code))
		out[outError].Text(strings.ToValidUTF8(v.Err.Message, "\uFFFD"))
	}
}

func (v *Verdict) packOptional(out *[numVerdictColumns]pack.Column) {
	packListOrNull(&out[outLogprobs], v.Logprobs)
	packListOrNull(&out[outRanks], v.Ranks)
	packLogprobLists(&out[outTopLogprobs], v.TopLogprobs)
	packLogprobLists(&out[outChosenLogprobs], v.ChosenLogprobs)
	if v.State == nil {
		out[outState].Null()
	} else {
		out[outState].Bytes(v.State)
	}
}

func packListOrNull[T int32 | float32](out *pack.Column, list []T) {
	if len(list) == 0 {
		out.Null()
	} else {
		pack.List32(out, list)
	}
}

// packLogprobLists appends a list for each token, or null if there are none.
func packLogprobLists(out *pack.Column, lists [][]kernels.TokenLogprob) {
	if len(lists) == 0 {
		out.Null()
		return
	}
	for _, alternatives := range lists {
		packAlternatives(&out.Children[0], alternatives)
	}
	out.End()
}

func packAlternatives(list *pack.Column, alternatives []kernels.TokenLogprob) {
	pair := &list.Children[0]
	for _, a := range alternatives {
		pair.Children[0].Uint32(uint32(a.Token))
		pair.Children[1].Uint32(math.Float32bits(a.Logprob))
		pair.End()
	}
	list.End()
}
