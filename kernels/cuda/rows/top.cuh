// What log-probabilities need of a row: its best tokens, and a token's rank.
#pragma once

#include "bins.cuh"
#include "values.cuh"

// Leaders are the best tokens that a warp has met so far. Lane i holds the rank of the i-th, or 0 if there is none.
struct Leaders {
  u32 count;
  u64 rank = 0;
  u64 last = 0;  // the rank that a token must beat to join them

  // offer takes one rank, or 0, from each lane. Once the list has filled, most offers end at the first vote.
  INLINE void offer(u64 offered) {
    while (__any_sync(AllLanes, offered > last)) {
      // Insert the best offer: the lanes that it beats each take over from the lane before.
      const u64 best = warp_max(offered);
      const u64 above = __shfl_up_sync(AllLanes, rank, 1);
      if (best > rank) rank = lane() > 0 && best > above ? above : best;
      if (offered == best) offered = 0;
      last = __shfl_sync(AllLanes, rank, count - 1);
    }
  }
};

// top reports each value over its token, best first, and -∞ for those that the law lacks.
INLINE void top() {
  const Law law = job.p;
  Leaders leaders = {job.top_count};
  for_each_value(law, [&](float x, u32 token) { leaders.offer(x == Absent ? 0 : rank_of(x, token)); });

  // The first warp merges the lists of the others into its own.
  bins[threadIdx.x] = leaders.rank;
  __syncthreads();
  if (warp() != 0) return;
  for (u32 other = 1; other < warps(); other++) leaders.offer(bins[other * 32 + lane()]);

  const float value = leaders.rank == 0 ? Absent : ranked_value(leaders.rank);
  if (lane() < leaders.count) report(job.results + lane(), u64(__float_as_uint(value)) << 32 | ranked_token(leaders.rank));
}

// count_from_least reports how many tokens have a value of at least job.least.
INLINE void count_from_least() {
  const Law law = job.p;
  const float least = job.least;
  u32 count = 0;
  for_each_value(law, [&](float x, u32) { count += x >= least; });
  const u64 total = block_sum(count);
  if (threadIdx.x == 0) report(job.results, total);
}
