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

// A block posts the length of its list, a number, and then the list.
enum ShortlistNote : u32 { CountNote, NumberNote, FirstEntryNote };

// A warp fetches the first 32 notes of a block at once: the length, the number, and the early entries. They then lie in the work area.
constexpr u32 EarlyEntries = 32 - FirstEntryNote;

INLINE u64& head_word(u32 rank, u32 note) { return work_area<u64>()[33 * rank + note]; }

INLINE void fetch_head(const Exchange& exchange, u32 rank) {
  for (;; let_others_run()) {
    const Note note = load_note(exchange.place(rank, lane()), false);
    // A length that has not come yet says nothing, but its own lane then holds the warp back.
    const u32 count = __shfl_sync(AllLanes, u32(note.word), CountNote);
    const bool is_posted = (lane() < FirstEntryNote) | (lane() - FirstEntryNote < count);
    head_word(rank, lane()) = note.word;
    if (__all_sync(AllLanes, !is_posted | (note.tag == exchange.tag))) return;
  }
}

// join_lists puts the blocks' lists one after another. Lane i has the length of block i's.
INLINE void join_lists(const Exchange& exchange, u32 counts) {
  auto before = [&](u32 rank) { return __reduce_add_sync(AllLanes, lane() < rank ? counts : 0); };
  ROLLED for (u32 rank = uniform_warp(); rank < crew().size; rank += Threads / 32) {
    const u32 place = before(rank) + lane();
    const u32 early = min(__shfl_sync(AllLanes, counts, rank), EarlyEntries);
    if ((lane() < early) & (place < Threads)) shortlist().ranks[place] = head_word(rank, FirstEntryNote + lane());
  }
  // A thread fetches the entry of its own place, if that is a late one.
  u32 long_lists = __ballot_sync(AllLanes, counts > EarlyEntries);
  if (long_lists == 0) return;
  Exchange::Wanted late = {false, nullptr};
  ROLLED for (; long_lists != 0; long_lists &= long_lists - 1) {
    const u32 rank = __ffs(long_lists) - 1;
    const u32 entry = threadIdx.x - before(rank);
    const u32 count = __shfl_sync(AllLanes, counts, rank);
    if (Span{EarlyEntries, count}.holds(entry)) late = {true, exchange.place(rank, FirstEntryNote + entry)};
  }
  const u64 word = exchange.fetch(late);
  if (late.waits) shortlist().ranks[threadIdx.x] = word;
}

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
  ROLLED for (u32 rank = uniform_warp(); rank < crew().size; rank += Threads / 32) fetch_head(exchange, rank);
  __syncthreads();

  const bool has_block = lane() < crew().size;
  const u32 count = has_block ? u32(head_word(lane(), CountNote)) : 0;
  const u32 total = __reduce_add_sync(AllLanes, count);
  const u64 sum = warp_sum(has_block ? head_word(lane(), NumberNote) : 0);
  join_lists(exchange, count);
  if (threadIdx.x == 0) shortlist().count = total;
  __syncthreads();
  return sum;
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
  // Entries of nothing follow the list, so that each turn of the loop can read several without a test.
  constexpr u32 AtOnce = 4;
  const bool is_entry = threadIdx.x < count;
  entries[threadIdx.x] = is_entry ? Entry{shortlist().ranks[threadIdx.x], OneToken + Measure{scales, true}.of(listed_value())} : Entry{0, 0};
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
