// The random numbers of kernels/rules: Philox4x32-10, addressed by (round counter, row, purpose).
#pragma once

#include "types.cuh"

// The purpose of a draw is the last word of its counter.
enum Purpose : u32 { ForAcceptance, ForToken, ForPlainToken, ForDraft };

// philox returns the four random words that a key gives at a counter.
INLINE uint4 philox(u64 key, uint4 counter) {
  u32 key_low = u32(key);
  u32 key_high = u32(key >> 32);
#pragma unroll
  for (int round = 0; round < 10; round++) {
    const u64 first = u64(0xD2511F53) * counter.x;
    const u64 second = u64(0xCD9E8D57) * counter.z;
    counter = {u32(second >> 32) ^ counter.y ^ key_low, u32(second), u32(first >> 32) ^ counter.w ^ key_high, u32(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

INLINE u64 random_bits(u64 seed, u64 round_counter, u32 row, u32 purpose) {
  // The salt keeps these draws apart from those of a drafter that uses Philox with the same seed.
  constexpr u64 Salt = 0x6472616674676174;
  const uint4 words = philox(seed ^ Salt, {u32(round_counter), u32(round_counter >> 32), row, purpose});
  return u64(words.y) << 32 | words.x;
}

// uniform turns random bits into a number in [0, 1).
INLINE double uniform(u64 bits) { return double(bits >> 11) * 0x1p-53; }
