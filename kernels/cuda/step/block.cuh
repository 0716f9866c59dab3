// What the threads of one block share: running sums, and a work area. Every thread must call each function.
#pragma once

#include "../common/reduce.cuh"
#include "launch.cuh"
#include "shared.cuh"

// The work area belongs to one pass at a time. Each clears the part that it uses, and ends with a barrier.
constexpr u32 WorkBytes = 32 << 10;
SHARED(work_vectors, uint4[WorkBytes / 16])

// bins has a sum for each thread, which any thread may add to.
SHARED(bins, u64[Threads])

SHARED(results_of_warps, u64[Threads / 32])

INLINE u64* warp_result_room() { return results_of_warps(); }

template <class T>
INLINE T* work_area() {
  return reinterpret_cast<T*>(work_vectors());
}

// clear_work_area is for a run of so many threads, which begins at a multiple of that.
template <u32 Clearers = Threads>
INLINE void clear_work_area() {
#pragma unroll
  for (u32 first = 0; first < WorkBytes / 16; first += Clearers) work_area<uint4>()[first + threadIdx.x % Clearers] = {0, 0, 0, 0};
}

INLINE u32 all_bits(uint4 v) { return v.x | v.y | v.z | v.w; }

INLINE void clear_bins() {
  __syncthreads();
  bins()[threadIdx.x] = 0;
}

// quotient divides numbers below 2²⁰ in a tenth of the time that an integer division takes.
INLINE u32 quotient(u32 dividend, u32 divisor) { return u32(__fdividef(dividend + 0.5f, divisor)); }

// uniform_warp is warp, in a form that the compiler knows to be the same in all lanes. A loop that steps from it needs
// none of the instructions that let lanes part and meet again.
INLINE u32 uniform_warp() { return __shfl_sync(AllLanes, warp(), 0); }

// The first warp has the most to do, so side jobs go to the last threads.
INLINE u32 thread_from_last() { return Threads - 1 - threadIdx.x; }
constexpr u32 LastWarp = Threads / 32 - 1;

// leading_lanes returns how many lanes hold before the first that does not.
INLINE u32 leading_lanes(bool holds) {
  const u32 lanes = __ballot_sync(AllLanes, holds);
  return __popc(lanes & ~(lanes + 1));
}

// sum_of_parts is for a warp. It adds up the numbers in each run of 1, 2, 4 or 8 lanes.
template <class T>
INLINE T sum_of_parts(T part, u32 parts) {
#pragma unroll
  for (u32 distance = 1; distance < 8; distance *= 2) {
    const T other = __shfl_xor_sync(AllLanes, part, distance);
    part += distance < parts ? other : 0;
  }
  return part;
}

INLINE u32 block_max_of_words(u32 word) {
  return __reduce_max_sync(AllLanes, u32(warp_results(__reduce_max_sync(AllLanes, word))));
}

INLINE u32 block_min(u32 word) { return ~block_max_of_words(~word); }

SHARED(warp_tops, int[Threads / 32])

// leave_warp_top is for each warp. After the next barrier, block_top_key returns the key of the largest of all their values.
INLINE void leave_warp_top(float own_top) {
  const int key = __reduce_max_sync(AllLanes, key_of(own_top));
  if (lane() == 0) warp_tops()[warp()] = key;
}

INLINE int block_top_key() { return __reduce_max_sync(AllLanes, warp_tops()[lane() % (Threads / 32)]); }

// RunningSum is a thread's place in the sum of one number from each thread.
struct RunningSum {
  u64 before, own, total;
};

OUTLINE RunningSum block_running_sum(u64 own) {
  const u64 through_lane = running_sum(own);
  const u64 of_warp = warp_results(__shfl_sync(AllLanes, through_lane, 31));
  const u64 before_warp = warp_sum(lane() < warp() ? of_warp : 0);
  return {before_warp + through_lane - own, own, warp_sum(of_warp)};
}

// Crossing is the thread at which a running sum first exceeds a point, and how far the point lies into its number.
struct Crossing {
  u32 thread;
  u64 rest;
};

// crossing takes a point below the total.
OUTLINE Crossing crossing(RunningSum sum, u64 point) {
  const u64 rest = point - sum.before;  // It wraps round in the threads after the crossing.
  const u64 found = block_max(rest < sum.own ? rest * Threads + threadIdx.x : 0);
  return {u32(found % Threads), found / Threads};
}
