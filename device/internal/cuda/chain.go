package cuda

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// A plain chain is the common round, which the GPU verifies from end to end: a
// short chain of dense rows under a lossless rule, without edits or logprobs,
// whose output does not end among its drafts. This file recognises one. It
// never explains a refusal, as the rules then take the round, and fail it if need be.

// chainHostBytes is the longest host row of a plain chain: the mask of 262,144
// tokens. Longer ones are worth the rules' care to copy only those that are needed.
const chainHostBytes = 32 << 10

// chainReader turns rounds into records.
type chainReader struct {
	device string
	area   *staging.Area
	// onHost lists the current round's host rows, which are placed only once it has proved plain.
	onHost []hostRow
}

type hostRow struct {
	row  *kernels.Row
	addr *uint64
}

// read reports whether a round is a plain chain and, if so, fills in its record.
func (c *chainReader) read(round *kernels.Round, record *chainRecord) bool {
	drafts := round.Drafts
	if len(round.DraftProbs)+len(round.DraftLogits) == 0 {
		for len(drafts) > 0 && drafts[len(drafts)-1] == kernels.Padding {
			drafts = drafts[:len(drafts)-1]
		}
	}
	if round.Request == nil || len(round.Parents) > 0 || len(drafts) >= maxSteps || len(round.Drafts) > kernels.MaxDrafts || !plainRequest(round.Request, drafts) {
		return false
	}
	c.onHost, record.chainJob = c.onHost[:0], chainJob{drafts: uint32(len(drafts))}
	if !c.readTargets(round, record) || !c.readMasks(round, record) || !c.readDraftRows(round, record) {
		return false
	}
	request, vocab := round.Request, int(record.width)
	if !inVocabulary(drafts, vocab) || !inVocabulary(request.Settings.StopTokens, vocab) || request.History.Check(vocab) != nil {
		return false
	}
	for i, token := range drafts {
		record.steps[i].token = uint32(token)
	}
	for _, h := range c.onHost {
		*h.addr = c.area.Share(h.row.Bytes(), h.row.Type().Size())
	}
	record.chooseRule(round)
	return true
}

func inVocabulary(tokens []int32, vocab int) bool {
	return !slices.ContainsFunc(tokens, func(token int32) bool { return uint(token) >= uint(vocab) })
}

func plainRequest(request *kernels.Request, drafts []int32) bool {
	var compiled plan.Settings
	if compiled.Compile(request, nil) != nil || !(plan.Filters | plan.Stops).Covers(compiled.Needs) {
		return false
	}
	s, length := &request.Settings, request.History.Len()
	for _, token := range s.StopTokens {
		if slices.Contains(drafts, token) {
			return false
		}
	}
	return request.Finish == "" && length >= s.MinTokens && (s.MaxTokens == kernels.Off || length+len(drafts) < s.MaxTokens) &&
		len(s.LogitBias)+len(s.AllowedTokens)+len(s.BadWords) == 0 && !s.HasPenalty() && s.Logprobs == kernels.Off &&
		s.Rule != kernels.MagicMTP && s.ThresholdSingle == 1 && s.ThresholdAcc == 1 && s.Check() == nil
}

// unfit is the length of a row that no plain chain can have.
const unfit = -1

// place finds the address of a dense row of this type, and returns its length.
func (c *chainReader) place(row *kernels.Row, dtype kernels.DType, addr *uint64) (length int) {
	if *addr, length = row.AddrOn(c.device, dtype); *addr != 0 && length >= 0 && *addr&uint64(dtype.Size()-1) == 0 {
		return length
	}
	if row.Device() != "" || row.IsNull() || row.Type() != dtype || row.IsSparse() || row.Len()*dtype.Size() > chainHostBytes {
		return unfit
	}
	c.onHost = append(c.onHost, hostRow{row: row, addr: addr})
	return row.Len()
}

// coversSteps allows spare rows for drafts that are padding.
func coversSteps(rows []kernels.Row, round *kernels.Round, record *chainRecord) bool {
	return len(rows) > int(record.drafts) && len(rows) <= len(round.Drafts)+1
}

func (c *chainReader) readTargets(round *kernels.Round, record *chainRecord) bool {
	if !coversSteps(round.Logits, round, record) {
		return false
	}
	dtype, width := round.Logits[0].Type(), round.Logits[0].Len()
	vocab := round.Request.Settings.VocabSize
	if vocab == kernels.Off {
		vocab = width
	}
	record.dtype, record.width = dtype, uint32(vocab)
	for i := range record.drafts + 1 {
		if c.place(&round.Logits[i], dtype, &record.steps[i].values) != width {
			return false
		}
	}
	return dtype.IsFloat() && vocab > 0 && vocab <= min(width, kernels.MaxVocab)
}

func (c *chainReader) readMasks(round *kernels.Round, record *chainRecord) bool {
	if len(round.Mask) > 0 && !coversSteps(round.Mask, round, record) {
		return false
	}
	for i := range record.drafts + 1 {
		step := &record.steps[i]
		if step.maskWords = anyWords; len(round.Mask) == 0 {
			continue
		}
		mask := &round.Mask[i]
		if words := c.place(mask, kernels.MaskWord, &step.mask); words != unfit {
			step.maskWords = maskWords(words)
		} else if !mask.IsNull() || mask.Len() > 0 || mask.Device() != "" {
			return false
		}
	}
	return true
}

func (c *chainReader) readDraftRows(round *kernels.Round, record *chainRecord) bool {
	if t := round.DraftTemperature; t != nil && !(*t >= 0 && *t <= math.MaxFloat64) {
		return false
	}
	rows := round.DraftLogits
	if len(rows) == 0 {
		rows, record.draftKind = round.DraftProbs, rowop.Probs
	} else if len(round.DraftProbs) > 0 {
		return false
	}
	if len(rows) == 0 {
		return true
	}
	if len(rows) < int(record.drafts) || len(rows) > int(record.drafts)+1 {
		return false
	}
	dtype, width := rows[0].Type(), rows[0].Len()
	record.draftType, record.draftWidth = dtype, uint32(min(width, int(record.width)))
	for i := range rows {
		if c.place(&rows[i], dtype, &record.steps[i].draftValues) != width {
			return false
		}
	}
	return dtype.IsFloat() && width > 0 && (width <= int(record.width) || round.Request.Settings.VocabSize != kernels.Off)
}

// chooseRule turns the settings into the numbers that the rules would give the device.
func (job *chainJob) chooseRule(round *kernels.Round) {
	s, generator := &round.Request.Settings, &round.Request.Generator
	if s.IsGreedy() {
		return
	}
	job.rule, job.scale, job.floor = targetOnlyRule, rowop.Saturate(math.Log2E/s.Temperature), rowop.Absent
	if job.seed, job.counter = generator.Seed, generator.DraftRounds; job.drafts == 0 {
		job.counter = generator.PlainRounds
	}
	if s.MinP > 0 {
		job.floor = rowop.Flush(float32(max(-math.MaxFloat32, s.Temperature*rowop.Log(s.MinP))))
	}
	if s.TopK > 0 && s.TopK < int(job.width) {
		job.topK = uint32(s.TopK)
	}
	if s.TopP < 1 {
		job.topP = max(1, uint64(s.TopP*0x1p64))
	}
	draftTemperature := s.Temperature
	if round.DraftTemperature != nil {
		draftTemperature = *round.DraftTemperature
	}
	if job.drafts == 0 || job.draftWidth == 0 || job.draftKind == rowop.Logits && draftTemperature == 0 {
		return
	}
	if job.rule = tokenRule; s.Rule == kernels.Block {
		job.rule = blockRule
	}
	if job.draftKind == rowop.Logits {
		job.draftScale = rowop.Saturate(math.Log2E / draftTemperature)
	}
}

// writeVerdict ends a plain chain of so many drafts with those that it kept, and one token more.
func writeVerdict(round *kernels.Round, drafts, kept int, token int32, out *kernels.Verdict) {
	request := round.Request
	out.Reset()
	out.Tokens, out.Generator = append(append(out.Tokens, round.Drafts[:kept]...), token), request.Generator
	for i := range int32(kept) {
		out.Path = append(out.Path, i)
	}
	switch s := &request.Settings; {
	case slices.Contains(s.StopTokens, token):
		out.Finish = kernels.FinishStop
	case s.MaxTokens != kernels.Off && request.History.Len()+kept+1 >= s.MaxTokens:
		out.Finish = kernels.FinishLength
	}
	switch {
	case request.Settings.IsGreedy():
	case drafts == 0:
		out.Generator.PlainRounds++
	default:
		out.Generator.DraftRounds++
	}
}

const (
	maxSteps    = 16
	ledgerBytes = 768
	unsound     = 0xffffffff
)

type records struct {
	mapped uint64
	within [240]uint64
}

type chainRule uint8

const (
	greedyRule chainRule = iota
	targetOnlyRule
	tokenRule
	blockRule
)

type chainJob struct {
	seed, counter, topP             uint64
	width, draftWidth, topK, drafts uint32
	scale, floor, draftScale        float32
	dtype, draftType                kernels.DType
	draftKind                       rowop.Kind
	rule                            chainRule
}

type stepJob struct {
	values, draftValues, mask uint64
	maskWords, token          uint32
}

// chainRecord travels without the steps that no chain of its launch has.
type chainRecord struct {
	chainJob
	steps [maxSteps]stepJob
}

type chainsParameters struct {
	results, ledgers     uint64
	chains, steps, sides uint32
	records              records
}
