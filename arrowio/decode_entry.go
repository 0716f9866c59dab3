package arrowio

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

// maxNameBytes is the longest request id or region name.
const maxNameBytes = 1024

func (w *workspace) cell(c col) column.Cell { return w.views[c].At(w.row) }

// fail keeps the row's first fault. Decoding goes on, so that its other fields are filled in.
func (w *workspace) fail(err *kernels.Error) {
	if w.entry.Err == nil {
		w.entry.Err = err
	}
}

func (w *workspace) failValue(what any, value column.Cell, expected string) {
	if w.entry.Err == nil {
		w.entry.Err = kernels.Errorf(kernels.BadValue, "%v is %v, expected %s", what, value, expected)
	}
}

func (w *workspace) decode(row int) {
	e := &w.entries[row]
	streams := w.plan.streams
	w.row, w.entry = row, e
	w.decodeKey()
	if streams&Drafts != 0 {
		w.decodeDrafts()
	}
	if streams&Targets != 0 {
		w.decodeTargets()
	}
	if streams&Masks != 0 {
		w.decodeMask()
	}
	if streams&Drafts != 0 && streams&Targets != 0 {
		w.fail(e.RowFault.For(&e.Parts))
		e.RowFault = nil
	}
	w.decodeRest()
	w.decodeRecorded()
}

// decodeRecorded reads what a recording says of events that its rows cannot show.
func (w *workspace) decodeRecorded() {
	e := w.entry
	e.Reset, _ = w.flag(colReset)
	if code := w.cell(colErrorCode); !code.IsNull() {
		e.Err = &kernels.Error{Code: kernels.ErrorCode(recordedText(code)), Message: recordedText(w.cell(colError))}
		e.Refused, _ = w.flag(colRefusal)
	}
}

func recordedText(c column.Cell) string {
	const mostBytes = 4096
	if c.IsNull() {
		return ""
	}
	return string(c.Bytes()[:min(len(c.Bytes()), mostBytes)])
}

func (w *workspace) decodeKey() {
	e := w.entry
	id := w.cell(colRequest)
	round := w.cell(colRound)
	var named, numbered bool
	e.Request, named = w.name(id)
	if !named {
		w.failValue(colRequest, id, "an integer, or UTF-8 text of at most 1024 bytes")
	}
	e.Round, numbered = integer(round, math.MinInt64, math.MaxInt64)
	if !numbered {
		w.failValue(colRound, round, "a whole number")
	}
	e.Unkeyed = !named || !numbered
}

func integer(c column.Cell, least, most int64) (int64, bool) {
	if c.IsNull() {
		return 0, false
	}
	if n, ok := c.Int(least, most); ok {
		return n, true
	}
	return 0, false
}

// name copies text, or spells an integer in decimal.
func (w *workspace) name(c column.Cell) (string, bool) {
	if c.IsNull() {
		return "", false
	}
	var digits [20]byte
	var text []byte
	if c.Kind() == column.Text {
		text = c.Bytes()
		if len(text) > maxNameBytes || !utf8.Valid(text) {
			return "", false
		}
	} else if bits, negative, ok := c.Bits(); !ok {
		return "", false
	} else if negative {
		text = strconv.AppendInt(digits[:0], int64(bits), 10)
	} else {
		text = strconv.AppendUint(digits[:0], bits, 10)
	}
	kept := w.text.Take(len(text))
	copy(kept, text)
	return unsafe.String(unsafe.SliceData(kept), len(kept)), true
}

func (w *workspace) decodeDrafts() {
	e := w.entry
	var err *kernels.Error
	e.Parts.Drafts, err = w.viewInts(colDrafts, w.cell(colDrafts).List())
	w.fail(err)
	e.Parts.Parents, err = w.viewInts(colParents, w.cell(colParents).List())
	w.fail(err)
	if emitted := w.cell(colEmitted); !emitted.IsNull() {
		e.Emitted, err = w.viewInts(colEmitted, emitted.List())
		if e.Emitted == nil {
			e.Emitted = []int32{} // Nil would mean that the column is null.
		}
		w.fail(err)
	}
	if masked, given := w.flag(colMasked); given {
		e.Masked = w.flags.New(masked)
	}
	e.Last, _ = w.flag(colLast)
	e.ReturnState, _ = w.flag(colReturnState)
	if state := w.cell(colState); !state.IsNull() {
		e.State = state.Bytes()
		if e.State == nil {
			e.State = []byte{}
		}
	}
	if cell := w.cell(colSeed); !cell.IsNull() {
		if seed, ok := wholeBits(cell); ok {
			e.Seed = w.seeds.New(seed)
		} else {
			w.failValue(colSeed, cell, "a whole number of 64 bits; as a float, which may have been rounded, one below 2^53")
		}
	}
	if t := w.cell(colDraftTemperature); !t.IsNull() {
		e.Parts.DraftTemperature = w.numbers.New(t.Float())
	}
	w.decodeUpdate()
	w.checkForeign()
	w.decodeDraftRows()
}

// wholeBits reads a number, or its decimal text, as 64 bits, signed or not.
func wholeBits(c column.Cell) (uint64, bool) {
	if c.Kind() != column.Text {
		bits, _, ok := c.Bits()
		return bits, ok
	}
	const mostDigits = 32
	if len(c.Bytes()) > mostDigits {
		return 0, false
	}
	text := string(c.Bytes())
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, true
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return uint64(n), true
	}
	x, err := strconv.ParseFloat(text, 64)
	isDecimal := err == nil && !strings.ContainsAny(text, "xX_") // ParseFloat also takes Go's hexadecimal form.
	isExact := x == math.Trunc(x) && math.Abs(x) < 1<<53
	return uint64(int64(x)), isDecimal && isExact
}

func (w *workspace) flag(c col) (value, given bool) {
	cell := w.cell(c)
	switch {
	case cell.IsNull():
		return false, false
	case cell.Kind() == column.Bool:
		return cell.Bool(), true
	}
	n, ok := integer(cell, 0, 1)
	if !ok {
		w.failValue(c, cell, "true or false, or 1 or 0")
	}
	return n == 1, ok
}

// viewInts returns a list as int32: in place if it is stored so, and otherwise converted in the batch's memory.
func (w *workspace) viewInts(c col, list column.Span) ([]int32, *kernels.Error) {
	if list.Len() == 0 {
		return nil, nil
	}
	if err := checkLength(c, list); err != nil {
		return nil, err
	}
	data, kind, width, isPacked := list.Packed()
	keepsItsBits := kind == column.Int || (kind == column.Uint && c == colMask)
	if isPacked && width == 4 && keepsItsBits {
		return unsafe.Slice((*int32)(unsafe.Pointer(&data[0])), list.Len()), nil
	}
	if !afford[int32](w, list.Len()) {
		return nil, w.tooLarge(c, list.Len())
	}
	return convertInts(c, list, w.words.Take(list.Len()))
}

func convertInts(c col, list column.Span, out []int32) ([]int32, *kernels.Error) {
	most := int64(math.MaxInt32)
	expected := "a whole number that fits in int32"
	if c == colMask {
		most = math.MaxUint32
		expected = "a word of 32 bits, signed or not"
	}
	if i := list.Int32s(out, most); i < len(out) {
		return nil, kernels.Errorf(kernels.BadValue, "%s holds %v at position %d, expected %s", c, list.At(i), i, expected)
	}
	return out, nil
}
