package ipcread

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
)

// The members of the Type union in Arrow's Schema.fbs.
const (
	typeNull = iota + 1
	typeInt
	typeFloat
	typeBinary
	typeUtf8
	typeBool
	typeDecimal
	typeDate
	typeTime
	typeTimestamp
	typeInterval
	typeList
	typeStruct
	typeUnion
	typeFixedSizeBinary
	typeFixedSizeList
	typeMap
	typeDuration
	typeLargeBinary
	typeLargeUtf8
	typeLargeList
	typeRunEndEncoded
	typeBinaryView
	typeUtf8View
	typeListView
	typeLargeListView
)

var plainTypes = map[int]arrow.DataType{
	typeNull: arrow.Null, typeBool: arrow.FixedWidthTypes.Boolean,
	typeBinary: arrow.BinaryTypes.Binary, typeLargeBinary: arrow.BinaryTypes.LargeBinary,
	typeBinaryView: arrow.BinaryTypes.BinaryView,
	typeUtf8:       arrow.BinaryTypes.String, typeLargeUtf8: arrow.BinaryTypes.LargeString,
	typeUtf8View: arrow.BinaryTypes.StringView,
}

func (p *schemaParser) dataType(code int, t table, children []arrow.Field) (arrow.DataType, error) {
	var found arrow.DataType
	switch {
	case code == typeUnion:
		return nil, errors.New("union types are not supported: drop the column, or cast it to one type")
	case code == typeRunEndEncoded:
		return nil, errors.New("run-end encoding is not supported: decode the column first")
	case code == typeStruct:
		found = arrow.StructOf(children...)
	case len(children) == 1:
		found = listType(code, t, children[0])
	case len(children) == 0:
		found = p.leafType(code, t)
	}
	if found == nil {
		return nil, fmt.Errorf("its type (number %d, with %d children) is unknown or malformed", code, len(children))
	}
	return found, nil
}

func listType(code int, t table, element arrow.Field) arrow.DataType {
	switch code {
	case typeList:
		return arrow.ListOfField(element)
	case typeLargeList:
		return arrow.LargeListOfField(element)
	case typeListView:
		return arrow.ListViewOfField(element)
	case typeLargeListView:
		return arrow.LargeListViewOfField(element)
	case typeFixedSizeList:
		if size := t.int(0, 4, 0); size > 0 {
			return arrow.FixedSizeListOfField(int32(size), element)
		}
	case typeMap:
		if entry, ok := element.Type.(*arrow.StructType); ok && entry.NumFields() == 2 {
			return arrow.MapOf(entry.Field(0).Type, entry.Field(1).Type)
		}
	}
	return nil
}

func (p *schemaParser) leafType(code int, t table) arrow.DataType {
	fixed := arrow.FixedWidthTypes
	switch code {
	case typeInt:
		return integerType(t)
	case typeFloat:
		return pick(t.int(0, 2, 0), fixed.Float16, arrow.PrimitiveTypes.Float32, arrow.PrimitiveTypes.Float64)
	case typeDecimal:
		return decimalType(t)
	case typeDate:
		return pick(t.int(0, 2, 1), fixed.Date32, fixed.Date64)
	case typeTime:
		return pick(t.int(0, 2, 1), fixed.Time32s, fixed.Time32ms, fixed.Time64us, fixed.Time64ns)
	case typeDuration:
		return pick(t.int(0, 2, 1), fixed.Duration_s, fixed.Duration_ms, fixed.Duration_us, fixed.Duration_ns)
	case typeInterval:
		return pick(t.int(0, 2, 0), fixed.MonthInterval, fixed.DayTimeInterval, fixed.MonthDayNanoInterval)
	case typeTimestamp:
		if unit := t.int(0, 2, 0); unit >= int(arrow.Second) && unit <= int(arrow.Nanosecond) {
			return &arrow.TimestampType{Unit: arrow.TimeUnit(unit), TimeZone: p.text(t, 1)}
		}
	case typeFixedSizeBinary:
		if width := t.int(0, 4, 0); width > 0 {
			return &arrow.FixedSizeBinaryType{ByteWidth: width}
		}
	}
	return plainTypes[code]
}

func pick(i int, types ...arrow.DataType) arrow.DataType {
	if i < 0 || i >= len(types) {
		return nil
	}
	return types[i]
}

func integerType(t table) arrow.DataType {
	types := arrow.PrimitiveTypes
	signed := 0
	if t.bool(1) {
		signed = 1
	}
	switch t.int(0, 4, 0) {
	case 8:
		return pick(signed, types.Uint8, types.Int8)
	case 16:
		return pick(signed, types.Uint16, types.Int16)
	case 32:
		return pick(signed, types.Uint32, types.Int32)
	case 64:
		return pick(signed, types.Uint64, types.Int64)
	case 128: // Polars writes these for seeds beyond int64. A whole decimal has the same layout.
		return pick(signed, nil, &arrow.Decimal128Type{Precision: 38})
	}
	return nil
}

func decimalType(t table) arrow.DataType {
	precision := int32(t.int(0, 4, 0))
	scale := int32(t.int(1, 4, 0))
	switch bits := t.int(2, 4, 128); bits {
	case 32, 64: // This release of Arrow for Go has no type for them.
		return &arrow.FixedSizeBinaryType{ByteWidth: bits / 8}
	case 128:
		return &arrow.Decimal128Type{Precision: precision, Scale: scale}
	case 256:
		return &arrow.Decimal256Type{Precision: precision, Scale: scale}
	}
	return nil
}
