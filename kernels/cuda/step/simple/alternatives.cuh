// The best tokens of a simple row. A warp lists those of two strips, and such lists are then merged.
#pragma once

#include "ending.cuh"
#include "strips.cuh"

INLINE bool wants_alternatives() { return wants_reports(verifying()) & (slot().alternatives > 0); }

// ListingWarp works on lists beside the others. It neither holds nor fetches strips, unless the row is wide.
constexpr u32 ListingWarp = PoolingWarp - 1;

// placed_key is a rank in 32 bits. It takes a value that a bfloat16 holds, and its place among up to 2¹⁶.
INLINE u32 placed_key(float value, u32 place) { return (key_of(flush(value)) + 0x80000000u) | (0xffff - place); }
INLINE float keyed_value(u32 key) { return value_of((key & 0xffff0000) - 0x80000000u); }
INLINE u32 keyed_place(u32 key) { return ~key & 0xffff; }

// A warp has a key for each token of two strips, or for each two strips of a row.
using Keys = u32[2 * ChunkTokens];
static_assert(32 * sizeof(Keys) / sizeof(u32) == MaxSimpleVocab / TwoStripTokens);

// best_keys is for a warp. Lane i gets the i-th largest key, for as many as there are alternatives.
INLINE u32 best_keys(const Keys& keys) {
  u32 own = 0;
  u32 bound = ~0u;
  ROLLED for (u32 i = 0; i < slot().alternatives; i++) {
    // The gap wraps round for the keys that have been taken.
    u32 gap = ~0u;
#pragma unroll
    for (const u32 key : keys) gap = min(gap, bound - key);
    const u32 best = bound - __reduce_min_sync(AllLanes, gap);
    own = lane() == i ? best : own;
    bound = best - 1;
  }
  return own;
}

// A BestList has the ranks of some tokens, best first.
using BestList = u64[MaxSimpleAlternatives];

// list_best is for a warp.
OUTLINE void list_best(u64* list, u32 first_strip, uint4 first, uint4 second) {
  const Values values[] = {values_in(first), values_in(second)};
  Keys keys;
#pragma unroll
  for (u32 i = 0; i < 2 * ChunkTokens; i++) {
    const u32 place = i / ChunkTokens * StripTokens + lane() * ChunkTokens + i % ChunkTokens;
    keys[i] = placed_key(values[i / ChunkTokens].of[i % ChunkTokens], place);
  }
  const u32 key = best_keys(keys);
  if (lane() < slot().alternatives) list[lane()] = rank_of(keyed_value(key), first_strip * StripTokens + keyed_place(key));
}

// merge_lists is for a warp, and up to 32 lists. Lane i gets the i-th best rank, or 0 if there is no list.
OUTLINE u64 merge_lists(const BestList* lists, u32 count) {
  u64 own = 0;
  u32 taken = 0;
  ROLLED for (u32 i = 0; i < slot().alternatives; i++) {
    const u64 head = lane() < count ? lists[lane()][taken] : 0;
    const u64 best = warp_max(head);
    taken += head == best;
    own = lane() == i ? best : own;
  }
  return own;
}

// write_lists is for a warp whose lanes have the row's best ranks.
INLINE void write_lists(Report report, u64 rank, float top) {
  report.blank_lists();
  if (lane() >= slot().alternatives) return;
  const float value = ranked_value(rank);
  const bool is_possible = slot().report_mode == ProcessedReport ? simple_weight(value, top) != 0 : value > Absent;
  if (is_possible) report.set_alternative(lane(), ranked_token(rank), logprob_in_row(value, top));
}
