// How one block summarises a simple row. It counts the values, which gives the total and any rank from one pass.
#pragma once

#include "../streamed/counts.cuh"
#include "alternatives.cuh"

struct CountedRow {
  float top;
  // has_rounded is set if some value shares a bin with others near 0.
  bool has_rounded;

  INLINE bool has_total() const { return bins_weigh_alike(top, slot().target.scale, has_rounded); }

  // has_rank takes a value that has weight.
  INLINE bool has_rank(float value) const { return has_total() & (!has_rounded | (fabsf(value) > CountGrain)); }
};

// strip_keys has a key for the top of each two strips, if the row's alternatives are wanted.
INLINE u32* strip_keys() { return reinterpret_cast<u32*>(bins()); }

// leave_strip_key is for a warp.
INLINE void leave_strip_key(u32 first_strip, uint4 first, uint4 second) {
  const uint4 chunks[] = {first, second};
  const u32 key = __reduce_max_sync(AllLanes, placed_key(top_of(chunks), first_strip / 2));
  if (lane() == 0) strip_keys()[first_strip / 2] = key;
}

// count_row is for a whole block, and fills the work area, which is clear. It is a barrier.
INLINE CountedRow count_row(const SimpleRow& read) {
  const bool lists = wants_alternatives();
  Counter counter;
  float top = Absent;
  for_each_own_run(read, [&](u32 first_strip, const Run& chunks) {
    top = fmaxf(top, top_of(chunks));
    if (lists) {
      leave_strip_key(first_strip, chunks[0], chunks[1]);
      leave_strip_key(first_strip + 2, chunks[2], chunks[3]);
    }
    if (top > CountLimit) return;
#pragma unroll
    for (const uint4 chunk : chunks) counter.add(chunk);
  });
  leave_warp_top(top);
  const bool has_rounded = __syncthreads_or(counter.has_rounded());
  return {flush(value_of(block_top_key())), has_rounded};
}

// used_vectors has a bit for each of this thread's vectors of four bins that has counts. Most have none.
INLINE u32 used_vectors() {
  u32 used = 0;
#pragma unroll
  for (u32 i = 0; i < CountBins / 4 / Threads; i++) used |= u32(all_bits(work_area<uint4>()[i * Threads + threadIdx.x]) != 0) << i;
  return used;
}

template <class Visit>
INLINE void for_each_used_vector(u32 used, Visit visit) {
  ROLLED for (; used != 0; used &= used - 1) visit((__ffs(used) - 1) * Threads + threadIdx.x);
}

template <class Visit>
INLINE void for_each_own_bin(u32 used, Visit visit) {
  for_each_used_vector(used, [&](u32 vector) {
    const uint4 four = work_area<uint4>()[vector];
    const u32 counts[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (u32 i = 0; i < 4; i++) visit(value_in_bin(4 * vector + i), counts[i]);
  });
}

// copy_counts copies this thread's counts.
INLINE void copy_counts(uint4* to, const uint4* from, u32 used) {
  for_each_used_vector(used, [&](u32 vector) { to[vector] = from[vector]; });
}

// These two read the row again, if its counts cannot tell.

OUTLINE u64 reread_total(SimpleRow read, float top) {
  u64 total = 0;
  ROLLED for (u32 strip = uniform_warp(); strip < read.strips(); strip += Threads / 32) {
    total += weights_in(own_chunk_of(read, strip), top).sum();
  }
  return total;
}

OUTLINE u32 reread_rank(SimpleRow read, float value) {
  PairRanker ranker(value);
  ROLLED for (u32 strip = uniform_warp(); strip < read.strips(); strip += Threads / 32) ranker.add(own_chunk_of(read, strip));
  return ranker.count();
}

// own_total returns this thread's part of the total, which is 0 if the row has no mass.
INLINE u64 own_total(const SimpleRow& read, CountedRow counted, u32 used) {
  if (!counted.has_total()) return has_mass(counted.top, false) ? reread_total(read, counted.top) : 0;
  u64 total = 0;
  for_each_own_bin(used, [&](float value, u32 count) {
    // An empty bin may lie above the top.
    total += u64(count) * simple_weight(fminf(value, counted.top), counted.top);
  });
  return total;
}

// own_rank returns this thread's part of the rank of a value.
INLINE u32 own_rank(const SimpleRow& read, CountedRow counted, u32 used, float least) {
  if (!counted.has_rank(least)) return reread_rank(read, least);
  u32 rank = 0;
  for_each_own_bin(used, [&](float value, u32 count) { rank += value >= least ? count : 0; });
  return rank;
}

// The best tokens lie in the strips that have the best keys. Each two of those get a list.
SHARED(best_strip_keys, u32[MaxSimpleAlternatives])

INLINE BestList* lists_of_strips() { return reinterpret_cast<BestList*>(shortlist().ranks); }
static_assert(MaxSimpleAlternatives * sizeof(BestList) <= sizeof(Shortlist::ranks));

// choose_strips is for a warp, after count_row. If the row is narrow, some of those chosen lie beyond it.
OUTLINE void choose_strips(u32 strips) {
  Keys keys;
#pragma unroll
  for (u32 i = 0; i < 2 * ChunkTokens; i++) {
    const u32 place = 32 * i + lane();
    keys[i] = 2 * place < strips ? strip_keys()[place] : placed_key(Absent, place);
  }
  const u32 key = best_keys(keys);
  if (lane() < slot().alternatives) best_strip_keys()[lane()] = key;
}

// list_chosen_strips is for a whole block, after the barrier that follows choose_strips. The last warps go first.
INLINE void list_chosen_strips(const SimpleRow& read) {
  ROLLED for (u32 i = LastWarp - uniform_warp(); i < slot().alternatives; i += Threads / 32) {
    const u32 first_strip = 2 * keyed_place(best_strip_keys()[i]);
    uint4 chunks[2];
    read_strips(read, first_strip, chunks);
    list_best(lists_of_strips()[i], first_strip, chunks[0], chunks[1]);
  }
}
