// The summary of bfloat16 logits in one pass. A weight depends only on the value, and there are few
// values, so a count of each gives the total, top-k and top-p exactly, with one weight per value.
//
// Scaling by 2⁻¹⁰³ leaves a logit within ±255 with 12 bits and a sign, which number its bin. Lower
// logits share the bin of -255. A row for which that matters, or that has a logit so near 0 that the
// scaling rounds it, is left to the general passes.
#pragma once

#include "sweep.cuh"

struct Summary {
  u64 best;  // a rank
  float cutoff;
  u64 total;
};

constexpr float TallyLimit = 255;

struct Tally {
  u32 top = absent_word(BFloat16), rounded = 0;

  INLINE void add(u32 pair) {
    constexpr u32 Lowest = 0xc37fc37f, Down = 0x0c000c00, MinusUp = 0xf300f300;  // -255, 2⁻¹⁰³, -2¹⁰³
    top = max_bfloat_pair(top, pair);
    const u32 clamped = max_bfloat_pair(pair, Lowest);
    const u32 scaled = fma_bfloat_pair(clamped, Down, 0);  // Adding 0 turns -0 into 0.
    rounded |= fma_bfloat_pair(scaled, MinusUp, clamped);
    const u32 offsets = (scaled << 2 & 0x3ffc3ffc) | (scaled >> 1 & 0x40004000);
    u8* bins = reinterpret_cast<u8*>(shared.counts);
    atomicAdd(reinterpret_cast<u32*>(bins + (offsets & 0xffff)), 1);
    atomicAdd(reinterpret_cast<u32*>(bins + (offsets >> 16)), 1);
  }

  // peak is +∞ if the counts are not to be trusted.
  INLINE float peak() const {
    if (rounded & 0x7fff7fff) return Infinity;
    return nan_to_infinity(widen(BFloat16, max_bfloat_pair(top, top << 16 | top >> 16)));
  }
};

// Places number the bins by falling value.
INLINE u32 count_in_place(u32 place) { return shared.counts[place < MaxBins / 2 ? MaxBins / 2 - 1 - place : place]; }

INLINE float value_in_place(u32 place) {
  const u32 bits = place < MaxBins / 2 ? MaxBins / 2 - 1 - place : 0x8000 + place - MaxBins / 2;
  return times_subnormal(widen(BFloat16, bits), 0x1p103f);
}

// place_of takes a value that has a bin, or a lower one.
INLINE u32 place_of(float x) {
  const u32 bits = __float_as_uint(times_subnormal(fmaxf(x, -TallyLimit), 0x1p-103f)) >> 16;
  return bits & 0x8000 ? MaxBins / 2 + (bits & 0x7fff) : MaxBins / 2 - 1 - bits;
}

// merge_counts adds every block's counts to those of the first.
INLINE void merge_counts() {
  if (cluster_blocks() == 1) return;
  u32* merged = peer(shared.counts, 0);
#pragma unroll 1
  for (u32 i = threadIdx.x; cluster_rank() != 0 && i < MaxBins / 4; i += blockDim.x) {
    const uint4 four = reinterpret_cast<const uint4*>(shared.counts)[i];
    if (four.x) atomicAdd(merged + 4 * i, four.x);
    if (four.y) atomicAdd(merged + 4 * i + 1, four.y);
    if (four.z) atomicAdd(merged + 4 * i + 2, four.z);
    if (four.w) atomicAdd(merged + 4 * i + 3, four.w);
  }
  cluster_barrier();
}

// weigh_counts returns this thread's share of the weight in its block's bins.
INLINE u64 weigh_counts(const Scales& scales) {
  u64 total = 0;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < MaxBins; i += 4 * blockDim.x) {
    u32 counts[4];
#pragma unroll
    for (u32 j = 0; j < 4; j++) counts[j] = count_in_place(i + j * blockDim.x);
#pragma unroll
    for (u32 j = 0; j < 4; j++) {
      if (counts[j]) total += u64(counts[j]) * scales.weight(value_in_place(i + j * blockDim.x));
    }
  }
  return total;
}

// filter_counts applies top-k and top-p to the merged counts.
INLINE void filter_counts(const Law& law, Scales scales, Summary& summary) {
  const u32 first = place_of(scales.top);
  u32 places = MaxBins - first;
  if (law.top_k != 0) {
    const u64 point = law.top_k - 1;
    Crossing kth = block_crossing(places, [&](u32 i) { return u64(count_in_place(first + i)); }, [&](u64) { return point; });
    if (kth.total > point) {
      places = kth.bin + 1;
      scales.cutoff = fmaxf(scales.cutoff, value_in_place(first + kth.bin));
    }
  }
  auto weigh = [&](u32 i) {
    const u32 count = count_in_place(first + i);
    return count ? u64(count) * scales.weight(value_in_place(first + i)) : 0;
  };
  Crossing last = block_crossing(places, weigh, [&](u64 total) { return law.top_p ? top_p_point(total, law.top_p) : total; });
  summary.cutoff = law.top_p ? value_in_place(first + last.bin) : scales.cutoff;
  summary.total = law.top_p ? last.before + last.own : last.total;
}

INLINE bool can_tally(const Law& law) {
  return law.type == BFloat16 && law.kind == Logits && (!law.extras || law.extras->seen_count + law.extras->own_count == 0);
}

// tally reports whether it could summarise the law. If so, the cluster's first block has the summary.
INLINE bool tally(Exchange& exchange, Summary& summary) {
  const Law& law = shared.job.p;
  const Slice slice = slice_of(law);
  Tally t;
  clear_bins(sizeof shared.counts);
  __syncthreads();
  sweep_pairs(slice, [&](uint4 pairs, u32) { t.add(pairs.x), t.add(pairs.y), t.add(pairs.z), t.add(pairs.w); });
  sweep_singles(slice, {}, [&](float x, u32) { t.add(__float_as_uint(x) >> 16 | 0xff800000); });

  summary.best = exchange.max(rank_of(t.peak(), 0));
  const float top = ranked_value(summary.best);
  if (top == Absent) return true;
  if (!(top <= TallyLimit && (-TallyLimit - top) * law.scale < LeastExponent)) return false;

  const Scales scales = {top, law.scale, min_p_cutoff(top, law.floor), false};
  if (law.top_k == 0 && law.top_p == 0) {
    summary.cutoff = scales.cutoff;
    summary.total = exchange.sum(weigh_counts(scales));
    return true;
  }
  merge_counts();
  if (cluster_rank() == 0) filter_counts(law, scales, summary);
  return true;
}
