// Moving many small things at once, where a call to ACL for each would cost more than the work that they are for.
#pragma once
#include "core.h"

namespace draftgate {

// Reads is the argument of a launch that reads one element at each of count addresses. An odd address stands for
// 4 bytes at the one before, and an even one for 2.
struct Reads {
    uint64_t addresses;
    uint64_t results;
    uint64_t count;
};

// A core reads so many elements at a time.
constexpr uint32_t kReadsAtOnce = 64;

DEVICE void ReadElements(Core &core, const Reads &reads, uint64_t first) {
    uint32_t count = static_cast<uint32_t>(Lesser<uint64_t>(kReadsAtOnce, reads.count - first));
    LocalTensor<uint32_t> results = core.out.AllocTensor<uint32_t>();
    for (uint32_t i = 0; i < count; i++) {
        uint64_t address = ReadNumber<uint64_t>(reads.addresses, first + i);
        uint32_t bits = address % 2 == 1 ? ReadNumber<uint32_t>(address - 1) : ReadNumber<uint16_t>(address);
        results.SetValue(i, bits);
    }
    Store(core.out, results, reads.results + first * sizeof(uint32_t), count);
}

DEVICE void CopyPiece(Core &core, const Piece &piece) {
    for (uint64_t done = 0; done < piece.bytes; done += kOutBytes) {
        uint32_t count = static_cast<uint32_t>(Lesser<uint64_t>(kOutBytes, piece.bytes - done) / sizeof(int32_t));
        Integers given = Fetch<int32_t>(core.in, piece.from + done, count);
        Integers leaving = core.out.AllocTensor<int32_t>();
        Adds(leaving, given, 0, count);
        core.in.FreeTensor(given);
        Store(core.out, leaving, piece.to + done, count);
    }
}
}  // namespace draftgate
