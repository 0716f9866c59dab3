// The generator of kernels/rules/dice.go: Philox4x32-10, addressed by (round counter, row, purpose).
#pragma once

#include "instructions.cuh"

enum Purpose : u32 { ForAcceptance, ForToken, ForPlainToken };

INLINE u64 random_bits(const Chain& chain, u32 row, Purpose purpose) {
  const u64 key = chain.seed ^ 0x6472616674676174;
  u32 k0 = u32(key), k1 = u32(key >> 32), c0 = u32(chain.counter), c1 = u32(chain.counter >> 32), c2 = row, c3 = purpose;
#pragma unroll 1
  for (int round = 0; round < 10; round++) {
    const u64 first = u64(0xD2511F53) * c0, second = u64(0xCD9E8D57) * c2;
    c0 = u32(second >> 32) ^ c1 ^ k0, c1 = u32(second), c2 = u32(first >> 32) ^ c3 ^ k1, c3 = u32(first);
    k0 += 0x9E3779B9, k1 += 0xBB67AE85;
  }
  return u64(c1) << 32 | c0;
}

INLINE double uniform(u64 bits) { return double(bits >> 11) * 0x1p-53; }
