// Both the cut-off of a filter and a drawn token are the place where a running sum first exceeds some point. Each is
// found without sorting: spread the candidates over bins, one for each thread, find the bin in which the sum crosses
// the point, and repeat within that bin.
#pragma once

#include "block.cuh"

__shared__ u64 bins[MaxThreads];

struct Crossing {
  u32 bin;
  u64 before;  // the sum of the earlier bins
};

// find_crossing takes the amount in the calling thread's bin. If the total does not exceed the point, which only a row
// that changes between two passes can cause, it returns bin 0.
INLINE Crossing find_crossing(u64 own, u64 point) {
  __shared__ Crossing found;
  if (threadIdx.x == 0) found = {};

  const u64 warp_totals = warp_results(warp_sum(own));
  const u64 before_warp = warp_sum(lane() < warp() ? warp_totals : 0);
  const u64 before = before_warp + running_sum(own) - own;
  if (before <= point && point < before + own) found = {threadIdx.x, before};
  __syncthreads();
  const Crossing crossing = found;
  __syncthreads();
  return crossing;
}
