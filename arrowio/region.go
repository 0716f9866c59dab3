package arrowio

import (
	"bytes"
	"math"
	"slices"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

// Ref is one value of a *_ref column: rows that lie in a registered memory region.
type Ref struct {
	// Region names the region. An integer is spelled in decimal.
	Region string
	// Offset and Stride are in bytes, and Width is in elements. None is negative,
	// and Stride is at least the bytes of one row.
	Offset, Rows, Width, Stride int64
	Type                        kernels.DType
}

// Regions finds the memory that references point into.
type Regions interface {
	// Resolve returns the rows of a reference, which it must check against the
	// region's bounds. They stay valid until release, which may be nil, is called.
	// It must be safe for concurrent use.
	Resolve(Ref) (m kernels.Matrix, release func(), err *kernels.Error)
}

// The fields of a reference.
const (
	refRegion = iota
	refOffset
	refRows
	refWidth
	refStride
	refType
)

var refNames = [...]string{"region", "offset", "rows", "width", "stride", "dtype"}

// refFields holds the position of each field in the struct, or -1 for a stride that is left out.
type refFields [len(refNames)]int

func findRefFields(v *column.View) (fields refFields, ok bool) {
	found := 0
	for f, name := range refNames {
		i := slices.IndexFunc(v.Names(), func(have string) bool { return normalName(have) == name })
		fields[f] = i
		if i < 0 && f == refStride {
			continue
		}
		accepts := isNumber
		switch f {
		case refRegion:
			accepts = isNumberOrText
		case refType:
			accepts = textShape.accepts
		}
		if i < 0 || !accepts(v.Child(i)) {
			return fields, false
		}
		found++
	}
	return fields, found == len(v.Names())
}

func isRef(v *column.View) bool {
	_, ok := findRefFields(v)
	return v.Kind() == column.Null || v.Kind() == column.Struct && ok
}

// resolve returns the rows of a reference, and holds its region until the batch is released.
func (w *workspace) resolve(c col, cell column.Cell) []kernels.Row {
	ref, ok := w.readRef(c, cell)
	if !ok || ref.Rows == 0 {
		return nil
	}
	if w.regions == nil {
		w.fail(kernels.Errorf(kernels.BadValue,
			"%s points into region %.60q, and this stage has no regions: expected the rows themselves", c, ref.Region))
		return nil
	}
	rows := w.takeRows(c, int(ref.Rows))
	if rows == nil {
		return nil
	}
	m, release, err := w.regions.Resolve(ref)
	if err != nil {
		w.fail(kernels.Errorf(err.Code, "%s: %s", c, err.Message))
		return nil
	}
	if release != nil {
		w.releases = append(w.releases, release)
	}
	if m.Check() != nil || m.Rows != len(rows) || m.Width != int(ref.Width) || m.Data.Type() != ref.Type {
		w.fail(kernels.Errorf(kernels.BadShape, "%s asks for %d rows of %d %v, which region %.60q does not hold there",
			c, ref.Rows, ref.Width, ref.Type, ref.Region))
		return nil
	}
	return m.AppendRows(rows[:0])
}

func (w *workspace) readRef(c col, cell column.Cell) (ref Ref, ok bool) {
	field := func(f int) column.Cell { return cell.Field(w.refFields[c][f]) }
	refuse := func(f int, expected string) (Ref, bool) {
		w.failValue(c.String()+"."+refNames[f], field(f), expected)
		return ref, false
	}
	// A column's rows tend to lie in one region, and to have one type.
	latest := &w.latestRefs[c]
	if region := field(refRegion); latest.Region == "" || !spells(region, latest.Region) {
		latest.Region, ok = w.name(region)
		if !ok {
			return refuse(refRegion, "the name or number of a region")
		}
	}
	if dtype := field(refType); latest.Type == 0 || !spells(dtype, latest.Type.String()) {
		latest.Type = parseDType(dtype)
	}
	ref.Region = latest.Region
	ref.Type = latest.Type
	if c == colMaskRef && ref.Type != kernels.MaskWord {
		return refuse(refType, "int32")
	}
	if c != colMaskRef && !ref.Type.IsFloat() {
		return refuse(refType, "float32, float16 or bfloat16")
	}
	// The bounds keep offset + rows × stride within int64 for any row count that is allowed.
	const mostBytes = 1 << 48
	ref.Offset, ok = integer(field(refOffset), 0, mostBytes)
	if !ok {
		return refuse(refOffset, "a count of bytes")
	}
	ref.Rows, ok = integer(field(refRows), 0, math.MaxInt32)
	if !ok {
		return refuse(refRows, "a count of rows")
	}
	ref.Width, ok = integer(field(refWidth), 0, math.MaxInt32)
	if !ok {
		return refuse(refWidth, "a count of elements")
	}
	size := int64(ref.Type.Size())
	stride := field(refStride)
	ref.Stride, ok = integer(stride, 0, mostBytes)
	if stride.IsNull() || (ok && ref.Stride == 0) {
		ref.Stride = ref.Width * size
	} else if !ok || ref.Stride < ref.Width*size || ref.Stride%size != 0 {
		return refuse(refStride, "a count of bytes that holds a row and a whole number of elements")
	}
	return ref, true
}

func spells(c column.Cell, text string) bool {
	return !c.IsNull() && c.Kind() == column.Text && string(c.Bytes()) == text
}

func parseDType(c column.Cell) kernels.DType {
	for t := kernels.Float32; t <= kernels.MaskWord && !c.IsNull(); t++ {
		if bytes.EqualFold(c.Bytes(), []byte(t.String())) {
			return t
		}
	}
	return 0
}
