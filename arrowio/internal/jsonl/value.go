package jsonl

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// appendValue adds a decoded JSON value to the builder of its column.
func appendValue(builder array.Builder, value any) error {
	if value == nil {
		builder.AppendNull()
		return nil
	}
	switch b := builder.(type) {
	case *array.MapBuilder:
		return appendMap(b, value)
	case *array.ListBuilder:
		return appendList(b, value)
	case *array.StructBuilder:
		return appendStruct(b, value)
	case *array.Float64Builder:
		return appendIf(b.Append, value, "a number", number)
	case *array.Int64Builder:
		return appendIf(b.Append, value, "an integer, as on the first line", signed)
	case *array.Uint64Builder:
		return appendIf(b.Append, value, "an unsigned integer, as on the first line", unsigned)
	case *array.BooleanBuilder:
		return appendIf(b.Append, value, "true or false", boolean)
	case *array.StringBuilder:
		return appendIf(b.Append, value, "a string", as[string])
	case *array.LargeStringBuilder:
		return appendIf(b.Append, value, "a string or a number", digits)
	case *array.StringViewBuilder:
		b.Append(gist(value))
		return nil
	case *array.BinaryBuilder:
		return appendIf(b.Append, value, "a string in base64", binary)
	}
	builder.AppendNull()
	return nil
}

func appendIf[T any](add func(T), value any, expected string, convert func(any) (T, bool)) error {
	converted, ok := convert(value)
	if !ok {
		return mismatch(value, expected)
	}
	add(converted)
	return nil
}

func mismatch(value any, expected string) error {
	switch value.(type) {
	case []any:
		return fmt.Errorf("holds a list, expected %s", expected)
	case map[string]any:
		return fmt.Errorf("holds an object, expected %s", expected)
	case string:
		return fmt.Errorf("holds %.40q, expected %s", value, expected)
	}
	return fmt.Errorf("holds %.40s, expected %s", fmt.Sprint(value), expected)
}

func as[T any](value any) (T, bool) {
	converted, ok := value.(T)
	return converted, ok
}

func number(value any) (float64, bool) {
	if word, ok := value.(string); ok {
		x, err := strconv.ParseFloat(word, 64)
		return x, err == nil && (math.IsNaN(x) || math.IsInf(x, 0))
	}
	text, ok := value.(json.Number)
	// A number beyond float64 is still finite.
	x, _ := text.Float64()
	return max(-math.MaxFloat64, min(x, math.MaxFloat64)), ok
}

func signed(value any) (int64, bool) {
	text, _ := value.(json.Number)
	n, err := strconv.ParseInt(strings.TrimSuffix(string(text), ".0"), 10, 64)
	return n, err == nil
}

func unsigned(value any) (uint64, bool) {
	text, _ := value.(json.Number)
	n, err := strconv.ParseUint(strings.TrimSuffix(string(text), ".0"), 10, 64)
	return n, err == nil
}

func boolean(value any) (bool, bool) {
	if x, ok := number(value); ok {
		return x == 1, x == 0 || x == 1
	}
	return as[bool](value)
}

func digits(value any) (string, bool) {
	if text, ok := value.(json.Number); ok {
		return string(text), true
	}
	return as[string](value)
}

func gist(value any) string {
	var entries int
	switch v := value.(type) {
	case []any:
		entries = len(v)
	case map[string]any:
		entries = len(v)
	default:
		return fmt.Sprint(v)
	}
	if entries == 0 {
		return ""
	}
	return "..."
}

func binary(value any) ([]byte, bool) {
	text, ok := value.(string)
	data, err := base64.StdEncoding.DecodeString(text)
	return data, ok && err == nil
}

func appendList(b *array.ListBuilder, value any) error {
	list, ok := value.([]any)
	if !ok {
		return mismatch(value, "a list")
	}
	b.Append(true)
	for _, element := range list {
		if err := appendValue(b.ValueBuilder(), element); err != nil {
			return err
		}
	}
	return nil
}

func appendStruct(b *array.StructBuilder, value any) error {
	object, ok := value.(map[string]any)
	if !ok {
		return mismatch(value, "an object")
	}
	t := b.Type().(*arrow.StructType)
	values := make([]any, t.NumFields())
	for _, key := range slices.Sorted(maps.Keys(object)) {
		i, known := t.FieldIdx(strings.ToLower(key))
		if !known || values[i] != nil {
			return fmt.Errorf("has the unknown or repeated key %.40q", key)
		}
		values[i] = object[key]
	}
	b.Append(true)
	for i, value := range values {
		if err := appendValue(b.FieldBuilder(i), value); err != nil {
			return err
		}
	}
	return nil
}

// appendMap takes an object, or a list of pairs as Arrow's libraries print a map.
func appendMap(b *array.MapBuilder, value any) error {
	const expected = "an object, or a list of key and value pairs"
	pairs, isList := value.([]any)
	if object, ok := value.(map[string]any); ok {
		for _, key := range slices.Sorted(maps.Keys(object)) {
			pairs = append(pairs, []any{key, object[key]})
		}
	} else if !isList {
		return mismatch(value, expected)
	}
	b.Append(true)
	for _, entry := range pairs {
		pair, _ := entry.([]any)
		if object, ok := entry.(map[string]any); ok && len(object) == 2 {
			pair = []any{object["key"], object["value"]}
		}
		if len(pair) != 2 || pair[0] == nil {
			return mismatch(entry, expected)
		}
		if err := appendValue(b.KeyBuilder(), pair[0]); err != nil {
			return err
		}
		if err := appendValue(b.ItemBuilder(), pair[1]); err != nil {
			return err
		}
	}
	return nil
}
