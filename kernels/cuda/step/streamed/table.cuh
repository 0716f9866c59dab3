// Weights of bfloat16 logits from a table. A row in which most tokens have weight has many more tokens than values,
// and a look-up takes a fifth of the instructions of the polynomial.
#pragma once

#include "counts.cuh"
#include "tile_bins.cuh"

INLINE bool fits_table(const Law& law, const Scales& scales) {
  return (law.type == BFloat16) & !law.probs & (law.columns == nullptr) & is_within_limit(scales.top, scales.scale);
}

// A Table has the values of the binades below 256 that so many low bits tell apart. Its index is those bits and the sign.
// A chunk that has a value closer to 0 is weighed as usual.
template <u32 Bits>
struct Table {
  static constexpr u32 Sizes = 1 << Bits;
  static constexpr u32 Entries = 2 * Sizes;
  static constexpr u32 LeastSize = 0x4380 - Sizes;

  u32* entries;
  // lowest is a pair of a value without weight, which stands for all that are lower.
  u32 lowest;

  INLINE Table(u32* entries, const Scales& scales) : entries(entries) {
    const float whole = fmaxf(ceilf(least_weighed(scales)) - 1, -CountLimit);
    lowest = pair_of(whole == 0 ? -1 : whole);
  }

  // fill is for a whole block, between two barriers. The entries are whole numbers, as integers or as floats.
  static OUTLINE void fill(u32* entries, Scales scales, bool as_floats) {
    constexpr u32 AtOnce = 4;
    const float least = least_weighed(scales);
    ROLLED for (u32 first = threadIdx.x * AtOnce; first < Entries; first += Threads * AtOnce) {
      const u32 size = LeastSize + (first - LeastSize) % Sizes;
      const u32 bits = first < Sizes ? size : size | 0x8000;
      // A warp has one binade. Most are too low to have weight, or too high to be in the row.
      const float ends[] = {widen(BFloat16, bits & ~(BinadeBins - 1)), widen(BFloat16, bits | (BinadeBins - 1))};
      u32 own[AtOnce] = {0, 0, 0, 0};
      if ((fmaxf(ends[0], ends[1]) >= least) & (fminf(ends[0], ends[1]) <= scales.top)) {
#pragma unroll
        for (u32 i = 0; i < AtOnce; i++) {
          const float weight = scales.logit(fminf(widen(BFloat16, bits + i), scales.top));
          own[i] = as_floats ? __float_as_uint(rintf(weight)) : __float2uint_rn(weight);
        }
      }
      *reinterpret_cast<uint4*>(entries + first) = {own[0], own[1], own[2], own[3]};
    }
  }

  // look_up takes the pairs of a plain chunk. It reports false if the table lacks one of their values.
  INLINE bool look_up(uint4 pairs, Weights& weights) const {
    u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      words[i] = max_bfloat_pair(words[i], lowest);
      // Each sign moves down to just above the other bits.
      const u32 kept = words[i] & (0x8000 | (Sizes - 1)) * 0x10001;
      const u32 indices = __viaddmin_u16x2(kept, (0x8000 | Sizes) * 0x10001, kept);
      const u8* bytes = reinterpret_cast<const u8*>(entries);
      weights.of[2 * i] = *reinterpret_cast<const u32*>(bytes + __dp2a_lo(indices, 4u, 0u));
      weights.of[2 * i + 1] = *reinterpret_cast<const u32*>(bytes + __dp2a_lo(indices, 4u << 8, 0u));
    }
    const u32 least = min_bfloat_sizes(min_bfloat_sizes(words[0], words[1]), min_bfloat_sizes(words[2], words[3]));
    // Subtracting borrows the sign's bit from a size that is too small.
    return (~((least | 0x80008000) - LeastSize * 0x10001) & 0x80008000) == 0;
  }
};

// The work area holds the table of p, or narrower ones of p and q.
template <bool subtracts>
using TableFor = Table<subtracts ? 11 : 12>;
static_assert(TableFor<false>::Entries * sizeof(u32) == WorkBytes);
