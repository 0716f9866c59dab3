// The summary of a law: its best token, its cut-off and its total weight.
#pragma once

#include "bins.cuh"
#include "values.cuh"

// Depths number the floats downward from a row's best value, leaving out those that the row cannot hold.
struct Depths {
  int top_key;
  u32 zero_bits;  // how many low bits are 0 in every value of the row

  INLINE u32 of(float x) const { return (u32(top_key) - u32(key_of(x))) >> zero_bits; }
  INLINE float value(u32 depth) const { return value_of(int(u32(top_key) - (depth << zero_bits))); }
};

INLINE Depths depths_of(const Law& law) {
  const bool any_float = law.type == Float32 || law.seen_count + law.own_count > 0;
  return {key_of(law.max), any_float ? 0u : law.type == Float16 ? 13u : 16u};
}

// select_cutoff adds up the values from the largest down to least: their weights for top-p, or else 1 for each.
// It returns the value with which they reach the filter's limit, or least if they never do.
INLINE float select_cutoff(const Law& law, float least, bool top_p) {
  const Depths depths = depths_of(law);
  const int bin_bits = 31 - __clz(blockDim.x);
  // The answer's depth is one of the 2^range_bits from first on. Each pass settles bin_bits more of its bits.
  u32 first = 0;
  int range_bits = 32 - __clz(depths.of(least));
  u64 point = 0;
  for (u32 pass = 0; range_bits > 0; pass++) {
    const int shift = max(0, range_bits - bin_bits);
    bins[threadIdx.x] = 0;
    __syncthreads();
    for_each_value(law, [&](float x, u32) {
      const u32 offset = depths.of(x) - first;  // It wraps round for a value above the range.
      if (x < least || u64(offset) >> range_bits != 0) return;
      add_to(&bins[offset >> shift], top_p ? __float2uint_rn(unrounded_weight(x, law.max, law.filter_scale)) : 1);
    });
    __syncthreads();
    const u64 own = bins[threadIdx.x];
    if (pass == 0) {
      const u64 total = block_sum(own);
      point = top_p ? top_p_point(total, law.top_p) : law.top_k - 1;
      if (point >= total) return least;
    }
    const Crossing crossing = find_crossing(own, point);
    first += crossing.bin << shift;
    point -= crossing.before;
    range_bits = shift;
  }
  return depths.value(first);
}

// find_cutoff returns the highest of the three filters' cut-offs. Values that weigh nothing at either scale
// cannot matter, so the searches leave them out.
INLINE float find_cutoff(const Law& law) {
  const float weightless = weightless_below(law.max, fminf(law.scale, law.filter_scale));
  const float min_p = min_p_cutoff(law.max, law.floor);
  const float top_k = law.top_k == 0 ? weightless : select_cutoff(law, weightless, false);
  const float both = fmaxf(min_p, top_k);
  if (law.top_p == 0) return both;
  const float before_top_p = law.order == TopPLast ? both : law.order == TopPAfterTopK ? top_k : weightless;
  return fmaxf(both, select_cutoff(law, before_top_p, true));
}

// summarize reports Max over Argmax, then Cutoff, then Total. A Max of +∞ makes Argmax the invalid token.
INLINE void summarize() {
  Law law = job.p;
  u64 best = rank_of(Absent, 0);
  for_each_value(law, [&](float x, u32 token) { best = max(best, rank_of(x, token)); });
  best = block_max(best);
  law.max = ranked_value(best);
  law.cutoff = Absent;

  u64 total = 0;
  if (law.kind != Greedy && fabsf(law.max) != Infinity) {
    if (law.kind == Logits) law.cutoff = flush(find_cutoff(law));
    const Scales scales = scales_of(law);
    for_each_value(law, [&](float x, u32) { total += scales.weight(x); });
    total = block_sum(total);
  }
  if (threadIdx.x != 0) return;
  report(job.results, u64(__float_as_uint(law.max)) << 32 | ranked_token(best));
  report(job.results + 1, __float_as_uint(law.cutoff));
  report(job.results + 2, total);
}
