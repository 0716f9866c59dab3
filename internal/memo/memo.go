// Package memo lets a request remember what its settings were compiled to,
// without package kernels exporting a way to reach it.
package memo

import "sync/atomic"

// Cell holds one value. It is safe for concurrent use.
type Cell = atomic.Value

// Holder is embedded in a struct to give it a cell, which copies of the struct share.
// The zero Holder has none.
type Holder struct{ held *Cell }

// New returns a holder with an empty cell.
func New() Holder { return Holder{held: new(Cell)} }

func (h *Holder) cell() *Cell { return h.held }

// Of returns the cell of a struct that embeds a Holder, or nil if it has none.
func Of[T interface{ cell() *Cell }](owner T) *Cell { return owner.cell() }
