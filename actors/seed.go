package actors

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
)

// chooseSeed gives a seed to a request that came without one. With a base it is the first
// 8 bytes of SHA-256(base ‖ id), integers little-endian. Recordings depend on that: it is frozen.
func chooseSeed(base *uint64, id string) uint64 {
	if base == nil {
		var random [8]byte
		_, _ = rand.Read(random[:]) // It never fails.
		return binary.LittleEndian.Uint64(random[:])
	}
	sum := sha256.Sum256(append(binary.LittleEndian.AppendUint64(nil, *base), id...))
	return binary.LittleEndian.Uint64(sum[:])
}
