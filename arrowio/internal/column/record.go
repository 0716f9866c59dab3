package column

import (
	"fmt"
	"sync/atomic"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// record is Arrow's own record less its comparison of types by reflection, which is a quarter of the cost of a small one.
type record struct {
	references atomic.Int64
	schema     *arrow.Schema
	arrays     []arrow.Array
	rows       int64
}

// NewRecord makes a record of arrays that have the schema's types and so many
// rows. It takes over the slice, and the caller's references to the arrays.
func NewRecord(schema *arrow.Schema, arrays []arrow.Array, rows int) arrow.Record {
	r := &record{schema: schema, arrays: arrays, rows: int64(rows)}
	r.references.Store(1)
	return r
}

func (r *record) Retain() { r.references.Add(1) }

func (r *record) Release() {
	if r.references.Add(-1) == 0 {
		for _, a := range r.arrays {
			a.Release()
		}
		r.arrays = nil
	}
}

func (r *record) Schema() *arrow.Schema    { return r.schema }
func (r *record) NumRows() int64           { return r.rows }
func (r *record) NumCols() int64           { return int64(len(r.arrays)) }
func (r *record) Columns() []arrow.Array   { return r.arrays }
func (r *record) Column(i int) arrow.Array { return r.arrays[i] }
func (r *record) ColumnName(i int) string  { return r.schema.Field(i).Name }

// stock returns the same columns in Arrow's own record, for the methods that need no speed.
func (r *record) stock() arrow.Record { return array.NewRecord(r.schema, r.arrays, r.rows) }

func (r *record) SetColumn(i int, column arrow.Array) (arrow.Record, error) {
	stock := r.stock()
	defer stock.Release()
	return stock.SetColumn(i, column)
}

func (r *record) NewSlice(i, j int64) arrow.Record {
	stock := r.stock()
	defer stock.Release()
	return stock.NewSlice(i, j)
}

func (r *record) MarshalJSON() ([]byte, error) {
	stock := r.stock()
	defer stock.Release()
	return stock.MarshalJSON()
}

func (r *record) String() string {
	stock := r.stock()
	defer stock.Release()
	return fmt.Sprint(stock)
}
