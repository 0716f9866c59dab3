package arrowio

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

// plan says where the columns of one schema are.
type plan struct {
	schema  *arrow.Schema
	streams Stream
	// used lists the columns that are read, in the order of col.
	used []place
	// unknown names the columns that no stream has, and misplaced those of another stream.
	unknown, misplaced []string
	// foreign lists the unknown columns that fail a round if they are switched on.
	foreign    []foreignColumn
	workspaces sync.Pool
}

// place is a column and its index in the schema.
type place struct {
	col   col
	index int
}

func normalName(name string) string { return strings.ToLower(name) }

var columnsByName = func() map[string]col {
	byName := make(map[string]col, numColumns)
	for c := range numColumns {
		byName[c.String()] = c
	}
	return byName
}()

// ColumnNames lists the input columns of all three streams.
func ColumnNames() []string { return slices.Sorted(maps.Keys(columnsByName)) }

// HasMask reports whether a schema has masks, inline or by reference.
func HasMask(schema *arrow.Schema) bool { return hasAny(schema, colMask, colMaskRef) }

// HasReferences reports whether a schema has a column that points into regions.
func HasReferences(schema *arrow.Schema) bool {
	return hasAny(schema, colLogitsRef, colDraftProbsRef, colDraftLogitsRef, colMaskRef)
}

func hasAny(schema *arrow.Schema, cols ...col) bool {
	return slices.ContainsFunc(schema.Fields(), func(f arrow.Field) bool {
		c, known := columnsByName[normalName(f.Name)]
		return known && slices.Contains(cols, c)
	})
}

func newPlan(schema *arrow.Schema, streams Stream, ignore []string) (*plan, error) {
	p := &plan{schema: schema, streams: streams}
	ignore = append(pandasIndex(schema), ignore...)
	version, err := RecordingVersion(schema)
	if err != nil {
		return nil, err
	}
	// A recording of version 1 was made when foreign settings were ignored, and must give the verdicts that it gave then.
	checksForeign := streams&Drafts != 0 && version != 1
	var errs []error
	for i, field := range schema.Fields() {
		c, known := columnsByName[normalName(field.Name)]
		switch {
		case known && p.has(c):
			errs = append(errs, fmt.Errorf("the column %s comes twice, expected each name once, whatever its letter case", c))
		case known && columns[c].streams&streams != 0:
			p.used = append(p.used, place{c, i})
			_, err := viewOf(c, field)
			errs = append(errs, err)
		case slices.ContainsFunc(ignore, func(name string) bool { return strings.EqualFold(name, field.Name) }):
		case known:
			p.misplaced = append(p.misplaced, field.Name)
		default:
			p.unknown = append(p.unknown, field.Name)
			if checksForeign {
				p.addIfForeign(field, i)
			}
		}
	}
	slices.SortFunc(p.used, func(a, b place) int { return int(a.col) - int(b.col) })
	return p, oneLine(errs)
}

func (p *plan) addIfForeign(field arrow.Field, index int) {
	name := normalName(field.Name)
	setting := foreignSettings[name]
	if setting == nil {
		return
	}
	// A type that cannot be read, such as a union, holds no engine's setting.
	if _, err := column.New(field.Type); err == nil {
		p.foreign = append(p.foreign, foreignColumn{foreignSetting: setting, name: name, index: index})
	}
}

// RecordingVersion returns the format version of the recording that a schema belongs to, or 0 if it
// declares none. A version that this package cannot read is an error, here and for a [Decoder].
func RecordingVersion(schema *arrow.Schema) (int, error) {
	text, isRecording := schema.Metadata().GetValue(recordingVersionKey)
	if !isRecording {
		return 0, nil
	}
	version, err := strconv.Atoi(text)
	if err != nil || version < 1 || version > recordingVersion {
		return 0, fmt.Errorf("the recording has format version %.20q, expected 1 to %d: it may come from a later release",
			text, recordingVersion)
	}
	return version, nil
}

// oneLine is errors.Join without the line breaks.
func oneLine(errs []error) error {
	if err := errors.Join(errs...); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}

func (p *plan) has(cols ...col) bool {
	return slices.ContainsFunc(p.used, func(u place) bool { return slices.Contains(cols, u.col) })
}

// checkRequired names the columns that the streams cannot do without.
func (p *plan) checkRequired() error {
	var missing []string
	for _, choices := range [][]col{{colRequest}, {colRound}, {colDrafts}, {colLogits, colLogitsRef}, {colMask, colMaskRef}} {
		if columns[choices[0]].streams&p.streams != 0 && !p.has(choices...) {
			missing = append(missing, choices[0].String())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	names := make([]string, p.schema.NumFields())
	for i := range names {
		names[i] = p.schema.Field(i).Name
	}
	return fmt.Errorf("the column %s is missing: the input has %s", strings.Join(missing, " and the column "), quoteNames(names))
}

func quoteNames(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%.60q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.60q", names)
}

// pandasIndex names the columns in which pandas saved a frame's index.
func pandasIndex(schema *arrow.Schema) []string {
	names := []string{"__index_level_0__"}
	var pandas struct {
		// An index that is a plain range is an object here, and has no column.
		Columns []any `json:"index_columns"`
	}
	if text, ok := schema.Metadata().GetValue("pandas"); ok && json.Unmarshal([]byte(text), &pandas) == nil {
		for _, entry := range pandas.Columns {
			if name, ok := entry.(string); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

// viewOf lays out the view of a column, if its type will do.
func viewOf(c col, field arrow.Field) (*column.View, error) {
	view, err := column.New(field.Type)
	if err == nil {
		if err := foldTensor(&view, field); err != nil {
			return nil, fmt.Errorf("the column %s %w", c, err)
		}
	}
	if shape := columns[c].shape; err != nil || !shape.accepts(&view) {
		return nil, fmt.Errorf("the column %s has the type %.200q, expected %s", c, field.Type.String(), shape.expected)
	}
	return &view, nil
}

// foldTensor makes a two-dimensional tensor, whose storage is one flat list, read as rows.
func foldTensor(view *column.View, field arrow.Field) error {
	name, _ := field.Metadata.GetValue("ARROW:extension:name")
	text, _ := field.Metadata.GetValue("ARROW:extension:metadata")
	if extension, ok := field.Type.(arrow.ExtensionType); ok {
		name = extension.ExtensionName()
		text = extension.Serialize()
	}
	if name != "arrow.fixed_shape_tensor" {
		return nil
	}
	var tensor struct{ Shape, Permutation []int }
	err := json.Unmarshal([]byte(text), &tensor)
	if err == nil && slices.IsSorted(tensor.Permutation) {
		if len(tensor.Shape) == 1 {
			return nil
		}
		if len(tensor.Shape) == 2 && view.Fold(tensor.Shape[0], tensor.Shape[1]) {
			return nil
		}
	}
	return fmt.Errorf("is a tensor described as %.100q, expected one or two dimensions in row-major order", text)
}
