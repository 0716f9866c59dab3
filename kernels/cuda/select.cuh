// Top-k and top-p for any row, without sorting it. Each pass spreads the values of a range over
// bins, by count or by weight, and narrows the range to the bin in which the running sum crosses.
#pragma once

#include "sweep.cuh"

constexpr u32 SelectBits = 11, SelectBins = 1 << SelectBits, MostPasses = 4;

// Range is a run of keys, without the low bits that are 0 in every value of the row.
struct Range {
  int low, high;
  u32 grain;
  // The first pass has bins of equal width, over which logits spread well. Later ones have bins of
  // equally many keys, which ends the search within three more.
  bool by_value;
  float top, bins_per_unit;
  u32 shift;

  INLINE float value(int key) const { return value_of(key * (1 << grain)); }
  INLINE u32 span() const { return u32(high) - u32(low); }
  INLINE u32 depth(float x) const { return u32(high) - u32(key_of(x) >> grain); }

  // bin rises as x falls.
  INLINE u32 bin(float x) const {
    return by_value ? min(SelectBins - 1, __float2uint_rz((top - x) * bins_per_unit)) : depth(x) >> shift;
  }

  // keys_before counts the keys in earlier bins. Each step tries 32 places, one in each lane.
  INLINE u32 keys_before(u32 limit) const {
    u32 count = 0;
#pragma unroll 1
    for (int bits = (31 - __clz(span() | 1)) / 5 * 5; bits >= 0; bits -= 5) {
      const u64 tried = count + (u64(lane() + 1) << bits) - 1;
      count += __popc(__ballot_sync(AllLanes, tried <= span() && bin(value(high - u32(tried))) < limit)) << bits;
    }
    return count;
  }

  INLINE void narrow(u32 to_bin) {
    const u32 first = keys_before(to_bin), last = keys_before(to_bin + 1) - 1;
    low = high - last, high -= first;
    by_value = false, shift = max(0, 32 - __clz(span()) - int(SelectBits));
  }
};

INLINE Range range_of(const Law& law, float least, float top) {
  const u32 grain = law.extras || law.type == Float32 ? 0 : law.type == Float16 ? 13 : 16;
  return {(key_of(least) + (1 << grain) - 1) >> grain, key_of(top) >> grain, grain, true, top, __fdividef(SelectBins, top - least), 0};
}

// spread fills the first block's bins with the count or weight of the values in the range.
INLINE void spread(const Range& range, const Scales& scales, bool by_weight) {
  clear_bins(SelectBins * sizeof(u64));
  __syncthreads();
  u32 held_bin = 0;  // Holding back a run of one bin keeps ties from queueing at one address.
  u64 held = 0;
  sweep(range.value(range.low), [&](float x, u32) {
    if (range.depth(x) > range.span()) return;
    const u32 bin = range.bin(x);
    if (bin != held_bin && held != 0) add_to(&shared.sums[held_bin], held), held = 0;
    held_bin = bin, held += by_weight ? __float2uint_rn(unrounded_weight(x, scales.top, scales.scale)) : 1;
  });
  if (held != 0) add_to(&shared.sums[held_bin], held);
  cluster_sync();
#pragma unroll 1
  for (u32 i = threadIdx.x; cluster_rank() != 0 && i < SelectBins; i += blockDim.x) {
    if (shared.sums[i] != 0) add_to(peer(&shared.sums[i], 0), shared.sums[i]);
  }
  cluster_sync();
}

struct Selection {
  float cutoff;
  u64 kept;
};

// select applies top-p if by_weight, and else top-k, to the values from scales.cutoff up.
INLINE Selection select(const Scales& scales, bool by_weight) {
  const Law& law = shared.job.p;
  Range range = range_of(law, scales.cutoff, scales.top);
  u64 point = 0, above = 0;
  auto point_of = [&](u64 total) {
    if (!range.by_value) return point - above;
    return by_weight ? top_p_point(total, law.top_p) : u64(law.top_k - 1);
  };
#pragma unroll 1
  for (u32 pass = 1;; pass++) {
    spread(range, scales, by_weight);
    if (cluster_rank() == 0) {
      const Crossing found = block_crossing(SelectBins, [](u32 bin) { return shared.sums[bin]; }, point_of);
      if (threadIdx.x > 0 && threadIdx.x < cluster_blocks()) *peer(&shared.crossing, threadIdx.x) = found;
    }
    cluster_sync();
    const Crossing found = shared.crossing;
    if (range.by_value && (point = point_of(found.total)) >= found.total) return {scales.cutoff, found.total};
    above += found.before;
    range.narrow(found.bin);
    // The bound is for a row that its owner changes meanwhile, which must not hang the card.
    if (range.low == range.high || pass == MostPasses) return {range.value(range.low), above + found.own};
  }
}
