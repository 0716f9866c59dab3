package arrowio

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

var verdictTypes = [numVerdictColumns]func(*column.View) bool{
	outRequest: oneOf(column.Text, column.Int, column.Uint), outRound: isNumber, outTokens: listOf(isNumber), outAccepted: isNumber,
	outPath: listOf(isNumber), outFinish: textShape.accepts, outLossy: oneOf(column.Bool), outSeed: isNumber,
	outErrorCode: textShape.accepts, outError: textShape.accepts, outLogprobs: listOf(oneOf(column.Float)),
	outTopLogprobs: listOf(listOf(isBias)), outState: binaryShape.accepts,
}

// DecodeVerdicts copies the verdicts out of a record, in any of the forms that
// input columns may have. The columns that must be asked for may be absent.
func DecodeVerdicts(record arrow.Record) ([]Verdict, error) {
	var r verdictReader
	if err := r.bind(record); err != nil {
		return nil, err
	}
	verdicts := make([]Verdict, record.NumRows())
	for i := range verdicts {
		if r.read(i, &verdicts[i]); r.bad != "" {
			return nil, fmt.Errorf("verdict %d: the column %s holds a null, a value out of range, or more values than its bytes can", i, r.bad)
		}
	}
	return verdicts, nil
}

type verdictReader struct {
	views [numVerdictColumns]*column.View
	// allowance is how many more values may be copied.
	allowance int
	// bad names a column with a value that no verdict has.
	bad string
}

func (r *verdictReader) bind(record arrow.Record) error {
	if version, ok := record.Schema().Metadata().GetValue(versionKey); ok && version != verdictVersion {
		return fmt.Errorf("the verdicts have format version %.20q, expected %s: they may come from a later release", version, verdictVersion)
	}
	have, rows := record.Schema().Fields(), int(record.NumRows())
	r.allowance = 1 << 16
	for c, want := range VerdictSchema(TextID).Fields() {
		i := slices.IndexFunc(have, func(f arrow.Field) bool { return normalName(f.Name) == want.Name })
		if i < 0 && c >= outLogprobs {
			continue
		} else if i < 0 || i >= int(record.NumCols()) {
			return fmt.Errorf("the verdict column %s is missing", want.Name)
		}
		view, err := column.New(have[i].Type)
		if err != nil || !verdictTypes[c](&view) {
			return fmt.Errorf("the verdict column %s has the type %.200q, expected %v", want.Name, have[i].Type.String(), want.Type)
		}
		size, err := view.Bind(record.Column(i).Data(), rows)
		if err != nil {
			return fmt.Errorf("the verdict column %s is damaged: %w", want.Name, err)
		}
		r.views[c], r.allowance = &view, r.allowance+size
	}
	if rows < 0 || rows > r.allowance {
		return fmt.Errorf("a record of verdicts declares %d rows, more than its bytes can hold", rows)
	}
	// Dictionaries may repeat a long message for every row.
	r.allowance += maxNameBytes * rows
	return nil
}

func (r *verdictReader) expect(c int, ok bool) bool {
	if !ok && r.bad == "" {
		r.bad = VerdictSchema(TextID).Field(c).Name
	}
	return r.bad == ""
}

func (r *verdictReader) afford(c, n int) bool {
	r.allowance -= n
	return r.expect(c, r.allowance >= 0) && n > 0
}

func (r *verdictReader) text(c, row int) string {
	switch cell := r.views[c].At(row); {
	case cell.IsNull():
	case cell.Kind() != column.Text:
		return cell.String()
	case r.afford(c, len(cell.Bytes())):
		return string(cell.Bytes())
	}
	return ""
}

func (r *verdictReader) ints(c, row int) (ints []int32) {
	if list := r.views[c].At(row).List(); r.afford(c, list.Len()) {
		ints = make([]int32, list.Len())
		r.expect(c, list.Int32s(ints, math.MaxInt32) == len(ints))
	}
	return ints
}

func (r *verdictReader) read(row int, v *Verdict) {
	var ok bool
	v.Request, v.Finish = r.text(outRequest, row), kernels.Finish(r.text(outFinish, row))
	if round := r.views[outRound].At(row); round.IsNull() || r.views[outRequest].At(row).IsNull() {
		v.Unkeyed = true
	} else {
		v.Round, ok = round.Int(math.MinInt64, math.MaxInt64)
		r.expect(outRound, ok)
	}
	v.Tokens, v.Path = r.ints(outTokens, row), r.ints(outPath, row)
	if lossy := r.views[outLossy].At(row); !lossy.IsNull() {
		v.Lossy = lossy.Bool()
	}
	if seed := r.views[outSeed].At(row); seed.IsNull() {
		v.NoSeed = true
	} else {
		v.Generator.Seed, _, ok = seed.Bits()
		r.expect(outSeed, ok)
	}
	if code := r.text(outErrorCode, row); code != "" {
		v.Err = &kernels.Error{Code: kernels.ErrorCode(code), Message: r.text(outError, row)}
	}
	if list := r.views[outLogprobs].At(row).List(); r.afford(outLogprobs, list.Len()) {
		v.Logprobs = make([]float32, list.Len())
		r.expect(outLogprobs, list.Float32s(v.Logprobs) == list.Len())
	}
	if lists := r.views[outTopLogprobs].At(row).List(); r.afford(outTopLogprobs, lists.Len()) {
		for i := range lists.Len() {
			v.TopLogprobs = append(v.TopLogprobs, r.alternatives(lists.At(i).List()))
		}
	}
	if state := r.views[outState].At(row); !state.IsNull() && r.afford(outState, len(state.Bytes())) {
		v.State = bytes.Clone(state.Bytes())
	}
}

func (r *verdictReader) alternatives(list column.Span) (alternatives []kernels.TokenLogprob) {
	r.afford(outTopLogprobs, list.Len())
	for i := 0; i < list.Len() && r.expect(outTopLogprobs, !list.At(i).IsNull()); i++ {
		token, ok := biasToken(list.At(i).Field(0))
		if logprob := list.At(i).Field(1); r.expect(outTopLogprobs, ok && !logprob.IsNull() && logprob.Kind() == column.Float) {
			alternatives = append(alternatives, kernels.TokenLogprob{Token: token, Logprob: column.Narrow(logprob.Float())})
		}
	}
	return alternatives
}
