// The ways in which the threads of a warp or a block combine their numbers. Every thread of the warp or block must call.
#pragma once

#include "instructions.cuh"

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 warp() { return threadIdx.x / 32; }
INLINE u32 warps() { return blockDim.x / 32; }

// warp_sum takes numbers below 2⁵⁴. The instruction adds 32 bits, which hold the sum of 32 halves of 27.
INLINE u64 warp_sum(u64 x) {
  const u32 low = __reduce_add_sync(AllLanes, u32(x) & 0x7ffffff);
  const u32 high = __reduce_add_sync(AllLanes, u32(x >> 27));
  return low + (u64(high) << 27);
}

INLINE u64 warp_max(u64 x) {
  const u32 high = __reduce_max_sync(AllLanes, u32(x >> 32));
  const u32 low = __reduce_max_sync(AllLanes, u32(x >> 32) == high ? u32(x) : 0);
  return u64(high) << 32 | low;
}

// running_sum returns the sum over this lane and those before it.
template <class T>
INLINE T running_sum(T x) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    const T below = __shfl_up_sync(AllLanes, x, distance);
    if (lane() >= distance) x += below;
  }
  return x;
}

// warp_result_room is shared memory with a place for each warp. Each module defines it.
INLINE u64* warp_result_room();

// warp_results returns in lane i what the first lane of warp i gave, or 0 if the block has no such warp.
INLINE u64 warp_results(u64 x) {
  u64* results = warp_result_room();
  __syncthreads();  // Slower warps may still be reading the results of the call before.
  if (lane() == 0) results[warp()] = x;
  __syncthreads();
  return lane() < warps() ? results[lane()] : 0;
}

// block_sum and block_max give the answer to every thread, and are barriers.
INLINE u64 block_sum(u64 x) { return warp_sum(warp_results(warp_sum(x))); }
INLINE u64 block_max(u64 x) { return warp_max(warp_results(warp_max(x))); }

// add_to adds to a sum in shared memory in halves, as that memory has no 64-bit adder.
INLINE void add_to(u64* sum, u64 amount) {
  u32* halves = reinterpret_cast<u32*>(sum);
  const u32 low = u32(amount);
  const bool carries = atomicAdd(halves, low) > ~low;
  const u32 high = u32(amount >> 32) + carries;
  if (high != 0) atomicAdd(halves + 1, high);
}
