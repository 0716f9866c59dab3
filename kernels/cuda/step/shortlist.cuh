// The shortlist holds the best tokens of a row, one for each thread. Peaks say where they lie, so it takes few reads.
// It answers top-k and top-p whenever they keep few tokens, and gives the alternatives of log-probabilities.
#pragma once

#include "counts.cuh"
#include "peaks.cuh"

struct Shortlist {
  // count is above Threads if tokens were left out.
  u32 count;
  // ranks are in no order.
  u64 ranks[Threads];
};

__shared__ Shortlist shortlist;

// list_tokens_from lists the tokens of some chunks whose rank is at least the one given. Its value is finite.
OUTLINE void list_tokens_from(u64 least_rank, const u16* peaks, Span chunks) {
  __syncthreads();
  if (threadIdx.x == 0) shortlist.count = 0;
  __syncthreads();
  for_each_value_from(ranked_value(least_rank), peaks, chunks, [&](float value, u32 token) {
    const u64 rank = rank_of(value, token);
    if (rank < least_rank) return;
    const u32 place = atomicAdd(&shortlist.count, 1u);
    if (place < Threads) shortlist.ranks[place] = rank;
  });
  __syncthreads();
}

INLINE u64 least_rank_of(float value) { return rank_of(flush(value), ~0u); }

// pool_shortlists is a meeting that gives each block of the crew the tokens that all of them listed.
OUTLINE void pool_shortlists() {
  if (crew.size == 1) return;
  const u32 turn = crew.turn;
  u64* mail = crew.first[crew.rank].mail[turn];
  if (threadIdx.x == 0) mail[0] = shortlist.count;
  if (threadIdx.x < shortlist.count) mail[1 + threadIdx.x] = shortlist.ranks[threadIdx.x];
  meet(crew);

  const u32 count = lane() < crew.size ? u32(__ldcg(&crew.first[lane()].mail[turn][0])) : 0;
  const u32 end = u32(running_sum(count));
  const u32 total = __shfl_sync(AllLanes, end, 31);
  // Each thread finds the block whose list holds its place.
  u32 source = 0;
  u32 begin = 0;
  ROLLED for (u32 rank = 0; rank < crew.size; rank++) {
    const u32 end_of_block = __shfl_sync(AllLanes, end, rank);
    if (end_of_block > threadIdx.x) continue;
    source = rank + 1;
    begin = end_of_block;
  }
  if (threadIdx.x < total) shortlist.ranks[threadIdx.x] = __ldcg(&crew.first[source].mail[turn][1 + threadIdx.x - begin]);
  if (threadIdx.x == 0) shortlist.count = total;
  __syncthreads();
}

INLINE bool is_listed() { return threadIdx.x < shortlist.count; }
INLINE float listed_value() { return ranked_value(shortlist.ranks[threadIdx.x]); }

// listed_at_point returns the value at which the running mass exceeds a point, which lies below the list's mass.
OUTLINE float listed_at_point(Measure measure, u64 point) {
  uint2* entries = work_area<uint2>();
  const u32 count = shortlist.count;
  const u32 own_order = is_listed() ? u32(shortlist.ranks[threadIdx.x] >> 32) : 0;
  __syncthreads();
  if (is_listed()) entries[threadIdx.x] = {own_order, measure.of(listed_value())};
  __syncthreads();
  u64 above = 0;
  if (is_listed()) {
#pragma unroll 8
    for (u32 i = 0; i < count; i++) {
      const uint2 entry = entries[i];
      above += entry.x > own_order ? entry.y : 0;
    }
  }
  // It is the lowest value with no more than that above it.
  const bool is_kept = is_listed() && above <= point;
  return ranked_value(~block_max(is_kept ? ~shortlist.ranks[threadIdx.x] : 0));
}

// place_in_shortlist returns how many listed tokens are better than this thread's, or Threads if it has none.
INLINE u32 place_in_shortlist() {
  if (!is_listed()) return Threads;
  const u64 own = shortlist.ranks[threadIdx.x];
  const u32 count = min(shortlist.count, Threads);
  u32 better = 0;
  for (u32 i = 0; i < count; i++) better += shortlist.ranks[i] > own;
  return better;
}

// list_best lists at least the count best tokens of the whole row, and returns place_in_shortlist. One block does it all.
INLINE u32 list_best(u32 count, const u16* peaks) {
  u64 least_rank = least_rank_of(bound_of_best(count, highest_own_peak(peaks), -MaxFloat));
  for (;;) {
    list_tokens_from(least_rank, peaks, {0, chunks_in(main_law.width)});
    const u32 place = place_in_shortlist();
    if (shortlist.count <= Threads) return place;
    // Ties have filled the list. Those that did fit give a closer bound.
    least_rank = block_max(place == count - 1 ? shortlist.ranks[threadIdx.x] : 0);
  }
}
