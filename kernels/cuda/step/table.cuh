// Weights of bfloat16 logits from a table. A row in which most tokens have weight has many more tokens than values,
// and a look-up takes a fifth of the instructions of the polynomial.
//
// The table has each value of a size from 2⁻⁸ up to 255. Its index is the sign, and the low 11 bits, which tell those
// 16 binades apart. Lower values weigh what -255 does, and a chunk that has one closer to 0 is weighed as usual.
#pragma once

#include "counts.cuh"

constexpr u32 TableEntries = 4096;
constexpr u32 LeastTableBits = 0x3b80;  // 2⁻⁸
static_assert(2 * TableEntries * sizeof(float) == WorkBytes, "the work area holds the tables of p and q");

INLINE bool fits_table(const Law& law, const Scales& scales) {
  return law.type == BFloat16 && !law.probs && law.columns == nullptr && is_within_limit(scales.top, scales.scale);
}

// fill_table is for a whole block, between two barriers. The entries are whole numbers.
OUTLINE void fill_table(float* table, Scales scales) {
#pragma unroll 4
  for (u32 index = threadIdx.x; index < TableEntries; index += Threads) {
    const u32 size = LeastTableBits + (index - LeastTableBits) % (TableEntries / 2);
    const float value = widen(BFloat16, index < TableEntries / 2 ? size : size | 0x8000);
    table[index] = rintf(scales.logit(fminf(value, scales.top)));
  }
}

// look_up takes the pairs of a plain chunk. It reports false if the table lacks one of their values.
INLINE bool look_up(const float* table, uint4 pairs, Values& weights) {
  constexpr u32 Lowest = 0xc37fc37f;  // -255
  const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
  u32 all_in_table = 0x80008000;
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    const u32 pair = max_bfloat_pair(words[i], Lowest);
    // Subtracting borrows the sign's bit from a size that is too small.
    all_in_table &= (pair | 0x80008000) - LeastTableBits * 0x10001;
    const u32 indices = (pair & 0x07ff07ff) | (pair >> 4 & 0x08000800);
    const u8* bytes = reinterpret_cast<const u8*>(table);
    weights.of[2 * i] = *reinterpret_cast<const float*>(bytes + __dp2a_lo(indices, 4u, 0u));
    weights.of[2 * i + 1] = *reinterpret_cast<const float*>(bytes + __dp2a_lo(indices, 4u << 8, 0u));
  }
  return all_in_table == 0x80008000;
}
