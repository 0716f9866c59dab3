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
	outRequest:        oneOf(column.Text, column.Int, column.Uint),
	outRound:          isNumber,
	outTokens:         listOf(isNumber),
	outAccepted:       isNumber,
	outPath:           listOf(isNumber),
	outFinish:         textShape.accepts,
	outLossy:          oneOf(column.Bool),
	outSeed:           isNumber,
	outErrorCode:      textShape.accepts,
	outError:          textShape.accepts,
	outLogprobs:       listOf(oneOf(column.Float)),
	outTopLogprobs:    listOf(listOf(isBias)),
	outState:          binaryShape.accepts,
	outRanks:          listOf(isNumber),
	outChosenLogprobs: listOf(listOf(isBias)),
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
		r.read(i, &verdicts[i])
		if r.bad != "" {
			return nil, fmt.Errorf(
				"verdict %d: the column %s holds a null, a value out of range, or more values than its bytes can", i, r.bad)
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
		return fmt.Errorf("the verdicts have format version %.20q, expected %s: they may come from a later release",
			version, verdictVersion)
	}
	have := record.Schema().Fields()
	rows := int(record.NumRows())
	r.allowance = 1 << 16
	for c, field := range VerdictSchema(TextID).Fields() {
		i := slices.IndexFunc(have, func(f arrow.Field) bool { return normalName(f.Name) == field.Name })
		if i < 0 && c >= outLogprobs {
			continue // It is optional, or newer than the file.
		}
		if i < 0 || i >= int(record.NumCols()) {
			return fmt.Errorf("the verdict column %s is missing", field.Name)
		}
		view, err := column.New(have[i].Type)
		if err != nil || !verdictTypes[c](&view) {
			return fmt.Errorf("the verdict column %s has the type %.200q, expected %v", field.Name, have[i].Type.String(), field.Type)
		}
		size, err := view.Bind(record.Column(i).Data(), rows)
		if err != nil {
			return fmt.Errorf("the verdict column %s is damaged: %w", field.Name, err)
		}
		r.views[c] = &view
		r.allowance += size
	}
	if rows < 0 || rows > r.allowance {
		return fmt.Errorf("a record of verdicts declares %d rows, more than its bytes can hold", rows)
	}
	// Dictionaries may repeat a long message for every row.
	r.allowance += maxNameBytes * rows
	return nil
}

// expect blames a column unless ok is set, and reports whether reading can go on.
func (r *verdictReader) expect(c int, ok bool) bool {
	if !ok && r.bad == "" {
		r.bad = VerdictSchema(TextID).Field(c).Name
	}
	return r.bad == ""
}

// afford takes n values from the allowance, and reports whether there are any to copy.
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
	v.Request = r.text(outRequest, row)
	v.Finish = kernels.Finish(r.text(outFinish, row))
	if round := r.views[outRound].At(row); round.IsNull() || r.views[outRequest].At(row).IsNull() {
		v.Unkeyed = true
	} else {
		v.Round, ok = round.Int(math.MinInt64, math.MaxInt64)
		r.expect(outRound, ok)
	}
	v.Tokens = r.ints(outTokens, row)
	v.Path = r.ints(outPath, row)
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
	v.Ranks = r.ints(outRanks, row)
	v.TopLogprobs = r.logprobLists(outTopLogprobs, row)
	v.ChosenLogprobs = r.logprobLists(outChosenLogprobs, row)
	if state := r.views[outState].At(row); !state.IsNull() && r.afford(outState, len(state.Bytes())) {
		v.State = bytes.Clone(state.Bytes())
	}
}

func (r *verdictReader) logprobLists(c, row int) (lists [][]kernels.TokenLogprob) {
	cells := r.views[c].At(row).List()
	if !r.afford(c, cells.Len()) {
		return nil
	}
	for i := range cells.Len() {
		lists = append(lists, r.alternatives(c, cells.At(i).List()))
	}
	return lists
}

func (r *verdictReader) alternatives(c int, list column.Span) (alternatives []kernels.TokenLogprob) {
	if !r.afford(c, list.Len()) {
		return nil
	}
	for i := range list.Len() {
		pair := list.At(i)
		if !r.expect(c, !pair.IsNull()) {
			return nil
		}
		token, isToken := biasToken(pair.Field(0))
		logprob := pair.Field(1)
		if !r.expect(c, isToken && !logprob.IsNull() && logprob.Kind() == column.Float) {
			return nil
		}
		alternatives = append(alternatives, kernels.TokenLogprob{Token: token, Logprob: column.Narrow(logprob.Float())})
	}
	return alternatives
}
