// Weights of bfloat16 logits from a table. A row in which most tokens have weight has many more tokens than values,
// and a look-up takes a fifth of the instructions of the polynomial.
#pragma once

#include "counts.cuh"
#include "tile_bins.cuh"

INLINE bool fits_table(const Law& law, const Scales& scales) {
  return (law.type == BFloat16) & !law.probs & (law.columns == nullptr) & is_within_limit(scales.top, scales.scale);
}

// weightless_pair takes the least value that may have weight, which is within the limit. It returns a pair of a lower one.
INLINE u32 weightless_pair(float least) {
  const float whole = fmaxf(ceilf(least) - 1, -CountLimit);
  return pair_of(whole == 0 ? -1 : whole);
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

  INLINE Table(u32* entries, const Scales& scales) : entries(entries), lowest(weightless_pair(least_weighed(scales))) {}

  // sizes_between takes two values that a bfloat16 holds. It returns the fours of sizes that the positive ones between have.
  static INLINE Span sizes_between(float low, float high) {
    const u32 first = max(int(LeastSize), key_of(low) >> 16);
    const u32 end = max(int(first), (key_of(high) >> 16) + 1);
    return {first / 4, first < end ? (end + 3) / 4 : first / 4};
  }

  // fill is for a whole block, between two barriers. The entries are whole numbers, as integers or as floats.
  // Most are left as they were, being too low to be looked up, or too high to be in the row.
  static INLINE void fill(u32* entries, Scales scales, bool as_floats) {
    const float lowest = widen(BFloat16, weightless_pair(least_weighed(scales)));
    const Span positive = sizes_between(lowest, scales.top);
    const Span negative = sizes_between(-scales.top, -lowest);
    ROLLED for (u32 i = threadIdx.x; i < positive.size() + negative.size(); i += Threads) {
      const bool is_negative = i >= positive.size();
      const u32 size = 4 * (is_negative ? negative.begin + i - positive.size() : positive.begin + i);
      u32 own[4];
#pragma unroll
      for (u32 k = 0; k < 4; k++) {
        const float weight = scales.logit(fminf(widen(BFloat16, (size + k) | is_negative << 15), scales.top));
        own[k] = as_floats ? __float_as_uint(rintf(weight)) : __float2uint_rn(weight);
      }
      *reinterpret_cast<uint4*>(entries + size % Sizes + is_negative * Sizes) = {own[0], own[1], own[2], own[3]};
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
