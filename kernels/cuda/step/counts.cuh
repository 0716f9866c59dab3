// The summary of bfloat16 logits from one pass. A weight depends only on the value, and there are few values. So a
// count of each gives the total, top-k and top-p exactly, with one weight for each value instead of each token.
//
// Scaling by 2⁻¹⁰³ leaves a logit within ±255 with 12 bits and a sign, which number its bin. Lower logits share the
// bin of -255, and those within ±2⁻²³ may be rounded. A row for which either matters is left to the other passes.
#pragma once

#include "chunk.cuh"

constexpr u32 CountBins = 8192;
constexpr float CountLimit = 255;
constexpr float CountGrain = 0x1p-23f;
// After the bins comes a word that is not 0 if any value was rounded, and one that pads it.
constexpr u32 RoundedWord = CountBins;
constexpr u32 CountBytes = 4 * (CountBins + 2);

INLINE bool can_count(const Law& law) {
  return law.type == BFloat16 && !law.probs && !law.lenient && !law.sampling.greedy && !is_edited(law) && law.columns == nullptr;
}

// Counter adds one thread's values to the bins in the work area.
struct Counter {
  u32 bins = shared_address(work_area<u32>());
  u32 rounding = 0;

  INLINE void add_pair(u32 pair) {
    constexpr u32 Lowest = 0xc37fc37f;   // -255
    constexpr u32 Down = 0x0c000c00;     // 2⁻¹⁰³
    constexpr u32 MinusUp = 0xf300f300;  // -2¹⁰³
    const u32 clamped = max_bfloat_pair(pair, Lowest);
    const u32 scaled = fma_bfloat_pair(clamped, Down, 0);  // Adding 0 turns -0 into 0.
    rounding |= fma_bfloat_pair(scaled, MinusUp, clamped);
    // Each sign moves down to just above the other 12 bits. A value beyond the limit lands in some bin too.
    const u32 two_bins = (scaled & 0x0fff0fff) | (scaled >> 3 & 0x10001000);
    increment(__dp2a_lo(two_bins, 4u, bins));
    increment(__dp2a_lo(two_bins, 4u << 8, bins));
  }

  INLINE void add(uint4 pairs) {
    add_pair(pairs.x);
    add_pair(pairs.y);
    add_pair(pairs.z);
    add_pair(pairs.w);
  }

  INLINE void add(const Values& values) {
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i += 2) {
      add_pair(__byte_perm(__float_as_uint(values.of[i]), __float_as_uint(values.of[i + 1]), 0x7632));
    }
  }

  INLINE void finish() const {
    if (rounding & 0x7fff7fff) atomicOr(work_area<u32>() + RoundedWord, 1u);
  }
};

// Measure is what a filter adds up from the largest value down: 1 for each token, or its weight.
struct Measure {
  Scales scales;
  bool by_weight;

  INLINE u32 of(float value) const { return by_weight ? __float2uint_rn(scales.logit(value)) : 1; }
};

// Places number the bins by falling value. Each thread has a run of them.
constexpr u32 RunPlaces = CountBins / Threads;

// bin_in_place is its own inverse.
INLINE u32 bin_in_place(u32 place) { return place < CountBins / 2 ? CountBins / 2 - 1 - place : place; }

INLINE float value_in_bin(u32 bin) {
  const u32 bits = (bin & 0xfff) | (bin & 0x1000) << 3;
  return times_subnormal(widen(BFloat16, bits), 0x1p103f);
}

OUTLINE u64 mass_of_own_run(Measure measure) {
  const u32 first_bin = bin_in_place(threadIdx.x * RunPlaces) / RunPlaces * RunPlaces;
  u64 mass = 0;
  ROLLED for (u32 turn = 0; turn < RunPlaces / 4; turn++) {
    // Neighbours start at different places in their runs, and so in different banks.
    const u32 bin = first_bin + (turn + threadIdx.x / 2) % (RunPlaces / 4) * 4;
    const uint4 four = work_area<uint4>()[bin / 4];
    if ((four.x | four.y | four.z | four.w) == 0) continue;
    const u32 counts[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (u32 i = 0; i < 4; i++) mass += u64(counts[i]) * measure.of(value_in_bin(bin + i));
  }
  return mass;
}

// value_at_point returns the value at which the running mass exceeds a point, given the runs' masses.
OUTLINE float value_at_point(Measure measure, RunningSum runs, u64 point) {
  const Crossing run = crossing(runs, point);
  // Every warp goes through that run for itself.
  const u32 bin = bin_in_place(run.thread * RunPlaces + lane() % RunPlaces);
  const u64 mass = lane() < RunPlaces ? u64(work_area<u32>()[bin]) * measure.of(value_in_bin(bin)) : 0;
  const u32 places_before = __popc(__ballot_sync(AllLanes, running_sum(mass) <= run.rest));
  return value_in_bin(bin_in_place(run.thread * RunPlaces + places_before));
}

// Counts finds the filters' cut-offs in the bins. See cutoff_of.
struct Counts {
  bool rounded = work_area<u32>()[RoundedWord] != 0;
  // doubtful is set once a cut-off has fallen among values that may have been rounded.
  bool doubtful = false;

  // weigh_alike reports whether all the values in each bin have the same weight.
  INLINE bool weigh_alike(float top, float least_scale) const {
    const bool within_limit = top <= CountLimit && (-CountLimit - top) * least_scale < LeastExponent;
    return within_limit && (!rounded || CountGrain - top == -CountGrain - top);
  }

  INLINE float noted(float cutoff) {
    doubtful |= rounded && fabsf(cutoff) <= CountGrain;
    return cutoff;
  }

  INLINE float top_k_cutoff(u32 k) {
    const RunningSum runs = block_running_sum(mass_of_own_run({}));
    return runs.total < k ? Absent : noted(value_at_point({}, runs, k - 1));
  }

  INLINE float top_p_cutoff(Scales scales, u64 fraction) {
    noted(scales.cutoff);
    const RunningSum runs = block_running_sum(mass_of_own_run({scales, true}));
    return noted(value_at_point({scales, true}, runs, top_p_point(runs.total, fraction)));
  }

  INLINE u64 total(Scales scales) {
    noted(scales.cutoff);
    return block_sum(mass_of_own_run({scales, true}));
  }
};
