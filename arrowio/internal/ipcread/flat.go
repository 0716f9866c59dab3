package ipcread

import (
	"encoding/binary"
	"errors"
)

var errMetadata = errors.New("the Arrow metadata is damaged: an offset points outside it")

// flat reads a flatbuffer. A read out of bounds gives zeros and sets damaged,
// so a caller looks once, after many reads.
type flat struct {
	data    []byte
	damaged bool
}

// int returns the signed integer of size bytes at a position.
func (f *flat) int(at, size int) int {
	if at < 0 || at > len(f.data)-size {
		f.damaged = true
		return 0
	}
	switch b := f.data[at:]; size {
	case 1:
		return int(int8(b[0]))
	case 2:
		return int(int16(binary.LittleEndian.Uint16(b)))
	case 4:
		return int(int32(binary.LittleEndian.Uint32(b)))
	default:
		return int(binary.LittleEndian.Uint64(b))
	}
}

func (f *flat) follow(at int) int { return at + int(uint32(f.int(at, 4))) }

// tableAt returns the table that the offset at a position points to.
func (f *flat) tableAt(at int) table {
	start := f.follow(at)
	return table{flat: f, start: start, vtable: start - f.int(start, 4), present: true}
}

// table is a flatbuffer table. An absent one has only default fields.
type table struct {
	flat          *flat
	start, vtable int
	present       bool
}

// field returns the position of a field, or 0 if it is absent.
func (t table) field(slot int) int {
	entry := 4 + 2*slot
	if !t.present || entry+2 > int(uint16(t.flat.int(t.vtable, 2))) {
		return 0
	}
	if offset := int(uint16(t.flat.int(t.vtable+entry, 2))); offset != 0 {
		return t.start + offset
	}
	return 0
}

func (t table) int(slot, size, fallback int) int {
	if at := t.field(slot); at != 0 {
		return t.flat.int(at, size)
	}
	return fallback
}

func (t table) bool(slot int) bool { return t.int(slot, 1, 0) != 0 }

func (t table) table(slot int) table {
	if at := t.field(slot); at != 0 {
		return t.flat.tableAt(at)
	}
	return table{flat: t.flat}
}

// vector is a run of equally large elements, all within the flatbuffer.
type vector struct {
	flat                *flat
	start, length, size int
}

func (t table) vector(slot, size int) vector {
	empty := vector{flat: t.flat}
	at := t.field(slot)
	if at == 0 {
		return empty
	}
	at = t.flat.follow(at)
	length := t.flat.int(at, 4)
	if length < 0 || length*size > len(t.flat.data)-at-4 {
		t.flat.damaged = true
		return empty
	}
	return vector{flat: t.flat, start: at + 4, length: length, size: size}
}

func (v vector) table(i int) table { return v.flat.tableAt(v.start + 4*i) }

// int returns the integer of size bytes at an offset in element i.
func (v vector) int(i, offset, size int) int {
	if i >= v.length {
		v.flat.damaged = true
		return 0
	}
	return v.flat.int(v.start+i*v.size+offset, size)
}

func (v vector) bytes() []byte { return v.flat.data[v.start : v.start+v.length] }
