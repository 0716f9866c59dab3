// The summary of a law: its best token, its cut-off and its total weight.
#pragma once

#include "select.cuh"
#include "tally.cuh"

// best_of_pairs returns the rank of the best token in this thread's chunks of a 16-bit row.
template <u32 Depth>
INLINE u64 best_of_pairs(const Slice& slice, Type type) {
  float best = Absent;
  Elements holder = {};
  u32 first = 0;
  sweep_pairs<Depth>(slice, {}, type, [&](uint4 v, u32 token) {
    if (const float peak = peak_of_pairs(v, type); peak > best) best = peak, holder.low = v, first = token;
  });
  return rank_of(best, first + decode(holder, type, false, false).first_of(best));
}

// own_best returns the rank of the best token among those that this thread visits.
template <u32 Depth>
INLINE u64 own_best() {
  const Law& law = shared.job.p;
  const Slice slice = slice_of(law);
  u64 rank;
  if (has_pairs(law)) {
    rank = law.type == Float16 ? best_of_pairs<Depth>(slice, Float16) : best_of_pairs<Depth>(slice, BFloat16);
  } else {
    float best = Absent;
    u32 token = 0;
    sweep_chunks(slice, {}, Absent, [&](const Chunk& c, u32 first) {
      if (const float peak = c.peak(); peak > best) best = peak, token = first + c.first_of(peak);
    });
    rank = rank_of(best, token);
  }
  sweep_singles(slice, {}, [&](float x, u32 token) { rank = max(rank, rank_of(x, token)); });
  return rank;
}

// top_k_bound returns a value that k tokens reach, or -∞. If each warp has its share of them among
// its threads' best, the least of all those will do, and it spares the selection most of the row.
INLINE float top_k_bound(u64 best, u32 k) {
  const u32 share = (k - 1) / (warps() * cluster_blocks()) + 1;
  if (share > 32) return Absent;
#pragma unroll 1
  for (u32 taken = 1; taken < share; taken++) {
    if (best == warp_max(best)) best = rank_of(Absent, 0);
  }
  return ranked_value(~cluster_max(~warp_max(best)));
}

INLINE u64 total_weight(const Scales& scales) {
  const Slice slice = slice_of(shared.job.p);
  u64 total = 0;
  sweep_chunks(slice, {}, scales.cutoff, [&](const Chunk& c, u32) {
    if (scales.probs) {
      EACH_OF_CHUNK(i) total += __float2uint_rn(scales.prob(c.x[i]));
    } else {
      EACH_OF_CHUNK(i) total += __float2uint_rn(scales.logit(c.x[i]));
    }
  });
  sweep_singles(slice, {}, [&](float x, u32) { total += scales.weight(x); });
  return cluster_sum(total);
}

// weigh_in_passes serves every law that has weights. It reads the row again, from the cache.
__device__ __noinline__ Summary weigh_in_passes(u64 own, u64 best) {
  const Law& law = shared.job.p;
  const float top = ranked_value(best);
  Scales scales = scales_of(law, top, Absent);
  if (law.kind == Logits) scales.cutoff = fmaxf(min_p_cutoff(top, law.floor), weightless_below(top, law.scale));
  if (law.top_k != 0) scales.cutoff = fmaxf(scales.cutoff, top_k_bound(own, law.top_k));
#pragma unroll 1
  for (int by_weight = law.top_k == 0; by_weight <= (law.top_p != 0); by_weight++) {
    const Selection selection = select(scales, by_weight);
    if (by_weight) return {best, selection.cutoff, selection.kept};
    scales.cutoff = selection.cutoff;
  }
  return {best, scales.cutoff, total_weight(scales)};
}

// summarize_in_passes returns the summary of shared.job.p.
__device__ __noinline__ Summary summarize_in_passes() {
  const u64 own = own_best<2>(), best = cluster_max(own);
  if (shared.job.p.kind == Greedy || fabsf(ranked_value(best)) == Infinity) return {best, Absent, 0};
  return weigh_in_passes(own, best);
}

// summarize does so by the quickest way.
INLINE Summary summarize() {
  if (can_tally(shared.job.p)) {
    tally(whole_cluster());
    if (shared.tallied[0].best != Untallied) return shared.tallied[0];
  }
  return summarize_in_passes();
}
