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
// It also returns the sum of a number from each, which saves a meeting.
OUTLINE u64 pool_shortlists(u64 number) {
  if (crew.size == 1) return number;
  if (threadIdx.x < 2) own_mail().notes[threadIdx.x] = threadIdx.x == 0 ? shortlist.count : number;
  if (threadIdx.x < shortlist.count) own_mail().words()[threadIdx.x] = shortlist.ranks[threadIdx.x];
  meet(crew);

  const u32 count = lane() < crew.size ? u32(__ldcg(&mail_of(lane()).notes[0])) : 0;
  const u64 other_number = lane() < crew.size ? __ldcg(&mail_of(lane()).notes[1]) : 0;
  // Each warp copies the list of one block, to after those of the blocks before it.
  static_assert(MaxCrewBlocks <= Threads / 32, "each block has a warp");
  const u32 begin = __reduce_add_sync(AllLanes, lane() < warp() ? count : 0);
  const u32 end = min(begin + __shfl_sync(AllLanes, count, warp()), Threads);
  ROLLED for (u32 i = begin + lane(); i < end; i += 32) shortlist.ranks[i] = __ldcg(mail_of(warp()).words() + i - begin);
  const u32 total = __reduce_add_sync(AllLanes, count);
  if (threadIdx.x == 0) shortlist.count = total;
  __syncthreads();
  return warp_sum(other_number);
}

INLINE bool is_listed() { return threadIdx.x < shortlist.count; }
INLINE float listed_value() { return ranked_value(shortlist.ranks[threadIdx.x]); }

// Above is the number and the weight of the listed tokens whose value is above that of this thread's.
struct Above {
  u32 count;
  u64 weight;
};

// listed_above takes a list that left nothing out.
OUTLINE Above listed_above(Scales scales) {
  // One sum holds both, since the weights of a list come to less than 2⁴⁰.
  constexpr u64 OneToken = u64(1) << 40;
  uint2* entries = work_area<uint2>();
  const u32 count = shortlist.count;
  __syncthreads();
  if (is_listed()) entries[threadIdx.x] = {u32(shortlist.ranks[threadIdx.x] >> 32), Measure{scales, true}.of(listed_value())};
  bins[threadIdx.x] = 0;
  __syncthreads();
  // Threads beyond the list take parts of the comparisons.
  const u32 parts = count <= Threads / 8 ? 8 : count <= Threads / 4 ? 4 : count <= Threads / 2 ? 2 : 1;
  const u32 own = threadIdx.x >> (__ffs(parts) - 1);
  if (own < count) {
    u64 above = 0;
#pragma unroll 4
    for (u32 i = threadIdx.x & (parts - 1); i < count; i += parts) {
      const uint2 entry = entries[i];
      if (entry.x > entries[own].x) above += OneToken + entry.y;
    }
    add_to(bins + own, above);
  }
  __syncthreads();
  return {u32(bins[threadIdx.x] / OneToken), bins[threadIdx.x] % OneToken};
}

// lowest_listed returns the lowest value among the threads that keep theirs.
OUTLINE float lowest_listed(bool keeps) {
  return ranked_value(~block_max(keeps && is_listed() ? ~shortlist.ranks[threadIdx.x] : 0));
}

// place_in_shortlist returns how many listed tokens are better than this thread's, or Threads if it has none.
OUTLINE u32 place_in_shortlist() {
  if (!is_listed()) return Threads;
  const u64 own = shortlist.ranks[threadIdx.x];
  const u32 count = min(shortlist.count, Threads);
  u32 better = 0;
  for (u32 i = 0; i < count; i++) better += shortlist.ranks[i] > own;
  return better;
}

// list_best lists at least the count best tokens of the whole row, and all whose rank is at least the one that it
// returns. One block does it all.
OUTLINE u64 list_best(u32 count, const u16* peaks) {
  u64 least_rank = least_rank_of(bound_of_best(count, highest_own_peak(peaks), -MaxFloat));
  for (;;) {
    list_tokens_from(least_rank, peaks, {0, chunks_in(main_law.width)});
    if (shortlist.count <= Threads) return least_rank;
    // Ties have filled the list. Those that did fit give a closer bound.
    least_rank = block_max(place_in_shortlist() == count - 1 ? shortlist.ranks[threadIdx.x] : 0);
  }
}
