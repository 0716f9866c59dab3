// The tokens of a law that have the largest values.
#pragma once

#include "sweep.cuh"

// Leaders is a warp's best ranks so far, the i-th in lane i, with 0 for none.
struct Leaders {
  u32 wanted;
  u64 rank = 0, last = 0;

  // offer takes one rank, or 0, from each lane.
  INLINE void offer(u64 offered) {
    while (__any_sync(AllLanes, offered > last)) {
      const u64 best = warp_max(offered), above = __shfl_up_sync(AllLanes, rank, 1);
      if (best > rank) rank = lane() > 0 && best > above ? above : best;
      if (offered == best) offered = 0;
      last = __shfl_sync(AllLanes, rank, wanted - 1);
    }
  }

  // absorb offers the lists that other warps have left, which follow this warp's own.
  INLINE void absorb(const u64* lists, u32 count) {
#pragma unroll 1
    for (u32 i = 1; i < count; i++) offer(lists[i * 32 + lane()]);
  }
};

// top reports each value over its token, best first, and -∞ for those that the law lacks.
__device__ __noinline__ void top(u64* results) {
  Leaders leaders = {shared.job.p.top_k};
  sweep(-MaxFloat, [&](float x, u32 token) { leaders.offer(x == Absent ? 0 : rank_of(x, token)); });

  u64 *of_warps = shared.sums, *of_blocks = shared.sums + MaxThreads;
  of_warps[threadIdx.x] = leaders.rank;
  __syncthreads();
  if (warp() == 0) {
    leaders.absorb(of_warps, warps());
    *peer(&of_blocks[cluster_rank() * 32 + lane()], 0) = leaders.rank;
  }
  cluster_sync();
  if (cluster_rank() != 0 || warp() != 0) return;
  leaders.absorb(of_blocks, cluster_blocks());
  const float value = leaders.rank != 0 && lane() < leaders.wanted ? ranked_value(leaders.rank) : Absent;
  if (lane() < TopResults) report(results + lane(), u64(__float_as_uint(value)) << 32 | ranked_token(leaders.rank));
}
