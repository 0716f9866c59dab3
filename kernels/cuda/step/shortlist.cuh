// The shortlist holds the best tokens of a row, one for each thread.
// It answers top-k and top-p whenever they keep few tokens, and gives the alternatives of log-probabilities.
#pragma once

#include "bound.cuh"
#include "exchange.cuh"
#include "weights.cuh"

struct Shortlist {
  // count is above Threads if tokens were left out.
  u32 count;
  u64 ranks[Threads];
};

SHARED(shortlist, Shortlist)

INLINE bool has_room() { return shortlist().count <= Threads; }

// clear_shortlist is for one thread, before a barrier.
INLINE void clear_shortlist() { shortlist().count = 0; }

// list_tokens_from adds those of a chunk's tokens whose rank is at least the one given. Its value is finite.
// They are there after the next barrier.
INLINE void list_tokens_from(u64 least_rank, const Values& values, u32 chunk) {
  if (largest_of(values) < ranked_value(least_rank)) return;
  u64 ranks[ChunkTokens];
  u32 count = 0;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) {
    ranks[i] = rank_of(flush(values.of[i]), chunk * ChunkTokens + i);
    count += ranks[i] >= least_rank;
  }
  u32 place = atomicAdd(&shortlist().count, count);
#pragma unroll
  for (const u64 rank : ranks) {
    if ((rank >= least_rank) & (place < Threads)) shortlist().ranks[place] = rank;
    place += rank >= least_rank;
  }
}

INLINE u64 least_rank_of(float value) { return rank_of(flush(value), ~0u); }

INLINE bool is_listed() { return threadIdx.x < shortlist().count; }
INLINE float listed_value(u32 place = threadIdx.x) { return ranked_value(shortlist().ranks[place]); }

// sort_shortlist puts the best token first. Each bin then has the weight of a token and of those before it.
INLINE void sort_shortlist(Scales scales) {
  // One sum holds the number and the weight of the better tokens, since the weights of a list come to less than 2⁴⁰.
  constexpr u64 OneToken = u64(1) << 40;
  struct alignas(16) Entry {
    u64 rank, amount;
  };
  Entry* entries = work_area<Entry>();
  const u32 count = min(shortlist().count, Threads);
  // Entries of nothing follow the list, so that each turn of the loop can read several without a test.
  constexpr u32 AtOnce = 4;
  Entry own_entry = {0, 0};
  if (is_listed()) own_entry = {shortlist().ranks[threadIdx.x], OneToken + Measure{scales, true}.of(listed_value())};
  entries[threadIdx.x] = own_entry;
  __syncthreads();
  // Threads beyond the list take parts of the comparisons.
  const u32 part_bits = count <= Threads / 8 ? 3 : count <= Threads / 4 ? 2 : count <= Threads / 2 ? 1 : 0;
  const u32 parts = 1 << part_bits;
  if (32 * warp() >> part_bits < count) {
    const u32 own = threadIdx.x >> part_bits;
    const u32 part = threadIdx.x & (parts - 1);
    const u64 own_rank = entries[own].rank;
    u64 through = 0;
    ROLLED for (u32 first = 0; first < count; first += AtOnce * parts) {
#pragma unroll
      for (u32 i = 0; i < AtOnce; i++) {
        const Entry entry = entries[first + i * parts + part];
        through += entry.rank >= own_rank ? entry.amount : 0;
      }
    }
    through = sum_of_parts(through, parts);
    if ((own < count) & (part == 0)) {
      shortlist().ranks[through / OneToken - 1] = own_rank;
      bins()[through / OneToken - 1] = through % OneToken;
    }
  }
  __syncthreads();
}

// sorted_weight returns that of the first few tokens of the sorted list.
INLINE u64 sorted_weight(u32 count) { return count > 0 ? bins()[count - 1] : 0; }

// listed_at is for a whole block. It returns the value at which the sorted weights exceed a point below their total.
INLINE float listed_at(u64 point) { return listed_value(__syncthreads_count(is_listed() && bins()[threadIdx.x] <= point)); }

// listed_weight is the weight of the listed tokens from the scales' cut-off up.
OUTLINE u64 listed_weight(Scales scales) { return block_sum(is_listed() ? Measure{scales, true}.of(listed_value()) : 0); }

// FewListed is the most tokens that one warp draws from.
constexpr u32 FewListed = 32;

// are_few_from takes a cut-off, and reports whether it leaves no more tokens than that.
INLINE bool are_few_from(float cutoff) { return shortlist().count <= FewListed || listed_value(FewListed) < cutoff; }
