// How the blocks of a crew put their shortlists together.
#pragma once

#include "shortlist.cuh"

// A block posts the length of its list, a number, and then the list.
enum ShortlistNote : u32 { CountNote, NumberNote, FirstEntryNote };

// The head of a list is its first 32 notes, which a warp fetches at once. Most lists have no entries but those early ones.
constexpr u32 EarlyEntries = 32 - FirstEntryNote;

// The heads lie in the work area, a word further apart than they need, so that a warp can read a note of each at once.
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
