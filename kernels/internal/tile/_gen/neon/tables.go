package main

import (
	"encoding/binary"
	"fmt"
)

// The names of the read-only tables.
const (
	// halfBits and wordBits have, for each of 16 lanes, that lane's bit of a mask.
	halfBits = "halfBits"
	wordBits = "wordBits"
	// laneIndices counts from 0 to 15.
	laneIndices = "laneIndices"
	// packOrders has, for each choice of four lanes, the bytes that move those lanes to the front.
	packOrders = "packOrders"
	// packCodes has a number for each lane. The sum over the chosen lanes holds their place
	// in packOrders in its low byte, and above that how many bytes they fill.
	packCodes = "packCodes"
)

func writeTables() {
	var halves, words, indices, codes []byte
	for lane := range 16 {
		halves = binary.LittleEndian.AppendUint16(halves, 1<<lane)
		words = binary.LittleEndian.AppendUint32(words, 1<<lane)
		indices = binary.LittleEndian.AppendUint32(indices, uint32(lane))
	}
	for lane := range 4 {
		codes = binary.LittleEndian.AppendUint32(codes, (4<<8)|(vectorBytes<<lane))
	}
	writeTable(halfBits, halves)
	writeTable(wordBits, words)
	writeTable(laneIndices, indices)
	writeTable(packCodes, codes)

	var orders []byte
	for chosen := range 16 {
		order := make([]byte, 0, vectorBytes)
		for at := range byte(vectorBytes) {
			if lane := at / 4; (chosen>>lane)&1 != 0 {
				order = append(order, at)
			}
		}
		orders = append(orders, order[:vectorBytes]...)
	}
	writeTable(packOrders, orders)
}

func writeTable(name string, data []byte) {
	fmt.Fprintln(&assembly)
	for at := 0; at < len(data); at += 8 {
		fmt.Fprintf(&assembly, "DATA %s<>+%d(SB)/8, $0x%016x\n", name, at, binary.LittleEndian.Uint64(data[at:]))
	}
	fmt.Fprintf(&assembly, "GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", name, len(data))
}
