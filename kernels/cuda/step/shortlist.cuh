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

// clear_shortlist is for one thread, before a barrier.
INLINE void clear_shortlist() { shortlist().count = 0; }

// list_tokens_from adds the tokens of the block's share whose rank is at least the one given. Its value is finite.
// They are there after the next barrier.
template <class Rows>
INLINE void list_tokens_from(u64 least_rank) {
  Rows::for_each_value_from(ranked_value(least_rank), [&](float value, u32 token) {
    const u64 rank = rank_of(value, token);
    if (rank < least_rank) return;
    const u32 place = atomicAdd(&shortlist().count, 1u);
    if (place < Threads) shortlist().ranks[place] = rank;
  });
}

INLINE u64 least_rank_of(float value) { return rank_of(flush(value), ~0u); }

// A block posts the length of its list, a number, and then the list.
enum ShortlistNote : u32 { CountNote, NumberNote, FirstEntryNote };

// pool_shortlists is an exchange that gives each block of the crew the tokens that all of them listed. While those are
// on their way, each block works out a number. It returns the sum of the numbers, which saves an exchange.
template <class Number>
INLINE u64 pool_shortlists(Number own_number) {
  if (crew().size == 1) {
    __syncthreads();
    return own_number();
  }
  const Exchange exchange = open_crew_exchange();
  const u32 own_count = shortlist().count;
  Note* own_notes = exchange.place(crew().rank, 0);
  if (threadIdx.x < own_count) exchange.post(own_notes + FirstEntryNote + threadIdx.x, shortlist().ranks[threadIdx.x]);
  if (threadIdx.x == Threads - 1) exchange.post(own_notes + CountNote, own_count);
  const u64 number = own_number();
  if (threadIdx.x == Threads - 1) exchange.post(own_notes + NumberNote, number);
  if (warp() == 0) fetch_words(exchange, CountNote, false);
  __syncthreads();

  // The lists are joined in the order of the blocks. Each thread searches for the one that holds its entry.
  const u32 count = u32(crew_words()[CountNote][lane()]);
  const u32 before = running_sum(count) - count;
  u32 rank = 0;
#pragma unroll
  for (u32 step = MaxCrewBlocks / 2; step > 0; step /= 2) {
    if (__shfl_sync(AllLanes, before, rank + step) <= threadIdx.x) rank += step;
  }
  const u32 entry = threadIdx.x - __shfl_sync(AllLanes, before, rank);
  const u32 total = __reduce_add_sync(AllLanes, count);
  if (threadIdx.x < total) shortlist().ranks[threadIdx.x] = exchange.fetch(exchange.place(rank, FirstEntryNote + entry));
  if (threadIdx.x == 0) shortlist().count = total;
  if (warp() == Threads / 32 - 1) fetch_words(exchange, NumberNote, false);
  __syncthreads();
  return warp_sum(crew_words()[NumberNote][lane()]);
}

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
  if (is_listed()) entries[threadIdx.x] = {shortlist().ranks[threadIdx.x], OneToken + Measure{scales, true}.of(listed_value())};
  __syncthreads();
  // Threads beyond the list take parts of the comparisons.
  const u32 part_bits = count <= Threads / 8 ? 3 : count <= Threads / 4 ? 2 : count <= Threads / 2 ? 1 : 0;
  const u32 parts = 1 << part_bits;
  const u32 own = threadIdx.x >> part_bits;
  const u64 own_rank = own < count ? entries[own].rank : 0;
  u64 through = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x & (parts - 1); i < count && own < count; i += parts) {
    const Entry entry = entries[i];
    through += entry.rank >= own_rank ? entry.amount : 0;
  }
  ROLLED for (u32 distance = parts / 2; distance > 0; distance /= 2) through += __shfl_xor_sync(AllLanes, through, distance);
  if (own < count && (threadIdx.x & (parts - 1)) == 0) {
    shortlist().ranks[through / OneToken - 1] = own_rank;
    bins()[through / OneToken - 1] = through % OneToken;
  }
  __syncthreads();
}

// count_leading is for a warp. It returns how many places of a sorted list, which must have had room, pass a test
// before the first that does not.
template <class Test>
INLINE u32 count_leading(Test passes) {
  constexpr u32 Run = Threads / 32;
  auto count_lanes = [&](u32 place) { return __popc(__ballot_sync(AllLanes, place < shortlist().count && passes(place))); };
  const u32 in_runs = shortlist().count <= 32 ? 0 : Run * count_lanes(lane() * Run + Run - 1);
  return in_runs + count_lanes(in_runs + lane());
}

// listed_at is for a warp. It returns the value at which the sorted weights exceed a point below their total.
INLINE float listed_at(u64 point) {
  return listed_value(count_leading([&](u32 place) { return bins()[place] <= point; }));
}

// listed_weight is the weight of the listed tokens from the scales' cut-off up.
OUTLINE u64 listed_weight(Scales scales) { return block_sum(is_listed() ? Measure{scales, true}.of(listed_value()) : 0); }

// FewListed is the most tokens that one warp draws from.
constexpr u32 FewListed = 64;

// are_few_from takes a cut-off, and reports whether it leaves no more tokens than that.
INLINE bool are_few_from(float cutoff) { return shortlist().count <= FewListed || listed_value(FewListed) < cutoff; }

// list_best is for a crew. It lists at least the count best tokens of the row in order, and all whose rank is at least
// the one that it returns.
template <class Rows>
OUTLINE u64 list_best(u32 count) {
  u64 least_rank = least_rank_of(bound_of_best(count, Rows::own_peak(), -MaxFloat));
  for (;;) {
    __syncthreads();
    if (threadIdx.x == 0) clear_shortlist();
    __syncthreads();
    list_tokens_from<Rows>(least_rank);
    pool_shortlists([] { return u64(0); });
    sort_shortlist({0, 1, Infinity, false});
    if (shortlist().count <= Threads) return least_rank;
    // Ties have filled the list. Those that did fit give a closer bound.
    least_rank = shortlist().ranks[count - 1];
  }
}
