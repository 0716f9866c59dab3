// Advances a slot past the tokens of a round, as kernels.Request.Commit does. One block does it all.
#pragma once

#include "block.cuh"
#include "emitted.cuh"
#include "seen.cuh"

// Newcomer is an emitted token that the seen list lacks, and the entry before which it belongs.
struct Newcomer {
  int token;
  u32 place;
};

// Merging is what count_tokens keeps in the work area.
struct Merging {
  int tokens[Threads];
  // The newcomers are in any order. first_place is the least of theirs.
  u32 count, first_place;
  Newcomer newcomers[Threads];
};

// make_room moves each entry of the seen list up by the number of newcomers that belong before it.
// It works down from the end, and each batch is read before any of it is written.
INLINE void make_room(const Newcomer* newcomers, u32 count, u32 first_place) {
  constexpr u32 Batch = 4;
  TokenCount* seen = slot().seen.at;
  for (int end = slot().seen.count; end > int(first_place); end -= Batch * Threads) {
    TokenCount entries[Batch];
#pragma unroll
    for (u32 i = 0; i < Batch; i++) {
      const int place = end - 1 - int(i * Threads + threadIdx.x);
      entries[i] = place >= int(first_place) ? seen[place] : TokenCount{};
    }
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < Batch; i++) {
      const int place = end - 1 - int(i * Threads + threadIdx.x);
      if (place < int(first_place)) continue;
      u32 before = 0;
      ROLLED for (u32 k = 0; k < count; k++) before += newcomers[k].place <= u32(place);
      seen[place + before] = entries[i];
    }
  }
  __syncthreads();
}

// count_tokens merges the emitted tokens into the seen list, and returns its new length.
// Each distinct token is the business of the thread at its first position.
OUTLINE u32 count_tokens(Emitted emitted) {
  const int token = threadIdx.x < emitted.count ? emitted.token_at(threadIdx.x) : NoToken;
  Merging& merging = *work_area<Merging>();
  const int* tokens = merging.tokens;
  __syncthreads();
  merging.tokens[threadIdx.x] = token;
  if (threadIdx.x == Threads - 1) {
    merging.count = 0;
    merging.first_place = ~0u;
  }
  __syncthreads();
  bool is_first = token != NoToken;
  int times = 0;
  ROLLED for (u32 i = 0; i < emitted.count; i++) {
    times += tokens[i] == token;
    is_first &= tokens[i] != token || i >= threadIdx.x;
  }
  TokenCount* seen = slot().seen.at;
  const List<TokenCount> near = seen_near(is_first ? token : 0);
  const u32 place = is_first ? u32(near.at - seen) + first_from(near, token) : 0;
  const bool is_new = is_first && (place == slot().seen.count || seen[place].token != token);
  if (is_new) {
    merging.newcomers[atomicAdd(&merging.count, 1)] = {token, place};
    atomicMin(&merging.first_place, place);
  }
  // The others read only the entries' tokens.
  if (is_first && !is_new) seen[place].count += times;
  __syncthreads();
  const u32 count = merging.count;
  if (count == 0) return slot().seen.count;

  const Newcomer* newcomers = merging.newcomers;
  make_room(newcomers, count, merging.first_place);
  if (is_new) {
    u32 before = 0;
    ROLLED for (u32 k = 0; k < count; k++) before += newcomers[k].token < token;
    seen[place + before] = {token, times};
  }
  return slot().seen.count + count;
}

OUTLINE void shift_recent(Emitted emitted) {
  const u32 back = threadIdx.x;
  if (back >= MaxWordTokens) return;
  const bool is_new = back < emitted.count;
  current().stored->recent[back] = is_new ? emitted.token_at(emitted.count - 1 - back) : slot().recent[back - emitted.count];
}

// advance_slot steps the slot's counters, and gives it the new length of its seen list.
INLINE void advance_slot(const Emitted& emitted, u32 seen_count) {
  if (threadIdx.x != 32 * (LastWarp - 2)) return;
  Slot& stored = *current().stored;
  const bool has_drafts = current().node_count > 1;
  const u64 counter = round_counter(has_drafts) + current().weighs_drafts;
  const u32 length = slot().length + emitted.count;
  stored.seen.count = seen_count;
  stored.length = length;
  stored.finish = emitted.finish;
  (has_drafts ? stored.draft_rounds : stored.plain_rounds) = counter;
}

INLINE void commit(const Emitted& emitted) {
  const u32 seen_count = slot().penalizes ? count_tokens(emitted) : 0;
  if (slot().words.count > 0) shift_recent(emitted);
  advance_slot(emitted, seen_count);
}
