package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// The bytes around and between the rows of arrays.
const (
	// rowFiller reads as NaN, and as a mask that allows every token.
	rowFiller = 0xff
	// integerFiller reads as a huge id, count or slot.
	integerFiller = 0x7f
	// resultFiller is no padding that a device writes, so an element that it leaves out shows.
	resultFiller = 0xa5
)

// callMemory is all the arrays of one call, in one block: the inputs, and then the arrays that the call writes to.
// Until the block is placed, an array's address is its offset.
type callMemory struct {
	before []byte
	// after is the block from resultsAt on, as the call must leave it.
	after     []byte
	resultsAt int

	// arrays and rounds name the place of a difference.
	arrays []namedArray
	rounds []string
}

type namedArray struct {
	name string
	*step.Array
}

func verifyArrays(v *step.Verify) []namedArray {
	return []namedArray{
		{"errors", &v.Errors}, {"tokens", &v.Tokens}, {"counts", &v.Counts}, {"path", &v.Path}, {"finish", &v.Finish},
		{"logprobs", &v.Logprobs}, {"ranks", &v.Ranks}, {"top tokens", &v.TopTokens}, {"top logprobs", &v.TopLogprobs},
		{"chosen logprobs", &v.ChosenLogprobs},
		{"slots", &v.Slots}, {"draft counts", &v.DraftCounts}, {"row starts", &v.RowStarts},
		{"drafts", &v.Drafts}, {"parents", &v.Parents}, {"logits", &v.Logits}, {"mask", &v.Mask},
		{"draft rows", &v.DraftRows}, {"has draft rows", &v.HasDraftRows}, {"commit", &v.Commit},
	}
}

func draftArrays(d *step.Draft) []namedArray {
	return []namedArray{
		{"errors", &d.Errors}, {"tokens", &d.Tokens},
		{"slots", &d.Slots}, {"logits", &d.Logits},
		{"earlier", &d.Earlier}, {"earlier counts", &d.EarlierCounts}, {"parents", &d.Parents},
	}
}

// add appends an array, at any alignment that its type allows, and often with gaps between its rows.
func (m *callMemory) add(s source, elements step.Type, rows, width int, filler byte) step.Array {
	const margin, vectorBytes = 64, 16
	start := len(m.before) + margin
	start += -start & (vectorBytes - 1)
	start += elements.Size() * pick(s, 0, 0, 1, 3)
	a := step.Array{Addr: uint64(start), Rows: int64(rows), Width: int64(width), Type: elements}
	a.Stride = a.Width + pick(s, 0, 0, 1, 5, -a.Width&7)
	m.before = append(m.before, bytes.Repeat([]byte{filler}, start+a.Span()+margin-len(m.before))...)
	return a
}

func offsetOf(a *step.Array, row, column int) int {
	return int(a.Addr) + (row*int(a.Stride)+column)*a.Type.Size()
}

func putInteger(data []byte, elements step.Type, value int64) {
	if elements == step.Int64 {
		binary.LittleEndian.PutUint64(data, uint64(value))
		return
	}
	binary.LittleEndian.PutUint32(data, uint32(nearestInt32(value)))
}

func nearestInt32(value int64) int32 { return int32(min(max(value, math.MinInt32), math.MaxInt32)) }

func (m *callMemory) set(a *step.Array, row, column int, value int64) {
	putInteger(m.before[offsetOf(a, row, column):], a.Type, value)
}

// addVector appends integers of either type. If they are all equal, one element may serve for all.
func (m *callMemory) addVector(s source, values []int64) step.Array {
	a := m.add(s, pick(s, step.Int32, step.Int64), len(values), 1, integerFiller)
	if len(values) > 0 && slices.Min(values) == slices.Max(values) && s.oneIn(2) {
		a.Stride = 0
	}
	for i, value := range values {
		m.set(&a, i, 0, value)
	}
	return a
}

// addRows appends a matrix. A null row stays as filler.
func (m *callMemory) addRows(s source, dtype kernels.DType, width int, rows []kernels.Row) step.Array {
	a := m.add(s, step.Type(dtype), len(rows), width, rowFiller)
	for i, row := range rows {
		copy(m.before[offsetOf(&a, i, 0):], row.Bytes())
	}
	return a
}

// beginResults ends the inputs. Call endResults after the last array, and only then say what is expected.
func (m *callMemory) beginResults() { m.resultsAt = len(m.before) }

func (m *callMemory) endResults() { m.after = slices.Clone(m.before[m.resultsAt:]) }

func (m *callMemory) expectedAt(a *step.Array, row, column int) []byte {
	return m.after[offsetOf(a, row, column)-m.resultsAt:]
}

// expectIntegers sets a row of a result, if it is given, to the values and then -1.
func (m *callMemory) expectIntegers(a *step.Array, row int, values ...int32) {
	for column := range int(a.Width) {
		value := int64(-1)
		if column < len(values) {
			value = int64(values[column])
		}
		putInteger(m.expectedAt(a, row, column), a.Type, value)
	}
}

// expectFloats sets a row of a result, if it is given, to the values and then -∞.
func (m *callMemory) expectFloats(a *step.Array, row int, values ...float32) {
	for column := range int(a.Width) {
		value := -infinity
		if column < len(values) {
			value = values[column]
		}
		binary.LittleEndian.PutUint32(m.expectedAt(a, row, column), math.Float32bits(value))
	}
}

// placedMemory is a copy of a call's memory where a device can reach it.
type placedMemory struct {
	*callMemory
	base uint64
	// Exactly one of these holds the copy.
	host   []byte
	buffer *device.Buffer
}

func (m *callMemory) place(d *device.Device) (*placedMemory, error) {
	if !d.HasMemory() {
		host := slices.Clone(m.before)
		return &placedMemory{callMemory: m, host: host, base: uint64(uintptr(unsafe.Pointer(&host[0])))}, nil
	}
	buffer, err := d.Upload(m.before)
	if err != nil {
		return nil, err
	}
	return &placedMemory{callMemory: m, buffer: buffer, base: buffer.Row(kernels.MaskWord).Addr()}, nil
}

func (p *placedMemory) relocate(arrays []namedArray) {
	for _, a := range arrays {
		if a.Present() {
			a.Addr += p.base
		}
	}
}

func (p *placedMemory) close() error {
	if p.buffer == nil {
		return nil
	}
	return p.buffer.Close()
}

// compare returns an error unless every byte of the block is as the call must leave it.
func (p *placedMemory) compare() error {
	got := p.host
	if p.buffer != nil {
		got = make([]byte, len(p.before))
		if err := p.buffer.Download(got, 0); err != nil {
			return err
		}
	}
	if bytes.Equal(got[:p.resultsAt], p.before[:p.resultsAt]) && bytes.Equal(got[p.resultsAt:], p.after) {
		return nil
	}
	expected := slices.Concat(p.before[:p.resultsAt], p.after)
	if err := p.differingRow(got, expected); err != nil {
		return err
	}
	return p.strayWrite(got, expected)
}

// differingRow describes the first row of any array that is not as expected.
func (m *callMemory) differingRow(got, expected []byte) error {
	for _, a := range m.arrays {
		for row := range int(a.Rows) {
			for column := range int(a.Width) {
				at := offsetOf(a.Array, row, column)
				end := at + a.Type.Size()
				if bytes.Equal(got[at:end], expected[at:end]) {
					continue
				}
				return fmt.Errorf("%s differs at row %d, column %d: it has %s, expected %s%s",
					a.name, row, column, a.spell(got, row, column), a.spell(expected, row, column), m.aboutRow(a, row))
			}
		}
	}
	return nil
}

func (m *callMemory) aboutRow(a namedArray, row int) string {
	if int(a.Addr) < m.resultsAt {
		return ", since it is an input"
	}
	return "\n" + m.rounds[row*len(m.rounds)/int(a.Rows)]
}

// spell writes out the elements of a row that lie around a column.
func (a namedArray) spell(data []byte, row, around int) string {
	const shown = 12
	var words []string
	for column := max(0, around-shown); column < min(int(a.Width), around+shown); column++ {
		words = append(words, a.spellElement(data[offsetOf(a.Array, row, column):][:a.Type.Size()]))
	}
	if around > shown {
		words = slices.Insert(words, 0, "…")
	}
	return "[" + strings.Join(words, " ") + "]"
}

func (a namedArray) spellElement(element []byte) string {
	switch {
	case bytes.Count(element, []byte{resultFiller}) == len(element):
		return "unwritten"
	case a.name == "errors":
		return step.Code(binary.LittleEndian.Uint32(element)).String()
	case a.Type == step.Int32:
		return fmt.Sprint(int32(binary.LittleEndian.Uint32(element)))
	case a.Type == step.Int64:
		return fmt.Sprint(int64(binary.LittleEndian.Uint64(element)))
	case a.Type == step.Float32:
		return fmt.Sprint(math.Float32frombits(binary.LittleEndian.Uint32(element)))
	}
	return fmt.Sprintf("%#04x", binary.LittleEndian.Uint16(element))
}

// strayWrite describes a changed byte that belongs to no array, by the array that is nearest.
func (m *callMemory) strayWrite(got, expected []byte) error {
	at := 0
	for got[at] == expected[at] {
		at++
	}
	distance := func(a namedArray) int {
		if !a.Present() {
			return math.MaxInt
		}
		return max(int(a.Addr)-at, at-int(a.Addr)-a.Span(), 0)
	}
	nearest := slices.MinFunc(m.arrays, func(a, b namedArray) int { return distance(a) - distance(b) })
	return fmt.Errorf("a byte outside every array became %#x, at %+d bytes from the start of %s (%s)",
		got[at], at-int(nearest.Addr), nearest.name, outlineArray(nearest.Array))
}

func outlineArray(a *step.Array) string {
	return fmt.Sprintf("%d × %d %v, stride %d, address%%16 %d", a.Rows, a.Width, a.Type, a.Stride, a.Addr%16)
}

// outlineArrays names each array that a call has, with its shape.
func outlineArrays(arrays []namedArray) string {
	var parts []string
	for _, a := range arrays {
		if a.Present() {
			parts = append(parts, fmt.Sprintf("%s (%s)", a.name, outlineArray(a.Array)))
		}
	}
	return strings.Join(parts, ", ")
}
