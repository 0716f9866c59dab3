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

// OwnCounts are those of a thread's bins, in vectors of four. Most are 0.
struct OwnCounts {
  static constexpr u32 Vectors = CountBins / 4 / Threads;
  uint4 vectors[Vectors];

  static INLINE u32 place_of(u32 vector) { return vector * Threads + threadIdx.x; }

  static INLINE OwnCounts read() {
    OwnCounts own;
#pragma unroll
    for (u32 i = 0; i < Vectors; i++) own.vectors[i] = work_area<uint4>()[place_of(i)];
    return own;
  }

  // used has a bit for each vector that has counts.
  INLINE u32 used() const {
    u32 used = 0;
#pragma unroll
    for (u32 i = 0; i < Vectors; i++) used |= u32(all_bits(vectors[i]) != 0) << i;
    return used;
  }

  // put_aside writes those vectors, and take_back reads them again.
  INLINE void put_aside(uint4* place) const {
#pragma unroll
    for (u32 i = 0; i < Vectors; i++) {
      if (all_bits(vectors[i]) != 0) place[place_of(i)] = vectors[i];
    }
  }

  static INLINE OwnCounts take_back(const uint4* place, u32 used) {
    OwnCounts own;
#pragma unroll
    for (u32 i = 0; i < Vectors; i++) own.vectors[i] = used >> i & 1 ? place[place_of(i)] : uint4{0, 0, 0, 0};
    return own;
  }

  INLINE u32 sum_in(Span bins) const {
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < Vectors; i++) {
      const u32 counts[] = {vectors[i].x, vectors[i].y, vectors[i].z, vectors[i].w};
#pragma unroll
      for (u32 k = 0; k < 4; k++) sum += bins.holds(4 * place_of(i) + k) ? counts[k] : 0;
    }
    return sum;
  }
};

// bins_from returns the bins of a value that was counted exactly, and of all higher ones. The negative values follow the
// positive, by size.
INLINE Span bins_from(float least) {
  const u32 size = __float_as_uint(times_subnormal(fabsf(least), 0x1p-103f)) >> 16;
  return least >= 0 ? Span{size, CountBins / 2} : Span{0, CountBins / 2 + size + 1};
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
INLINE u64 own_total(const SimpleRow& read, CountedRow counted) {
  if (!counted.has_total()) return has_mass(counted.top, false) ? reread_total(read, counted.top) : 0;
  u64 total = 0;
  ROLLED for (u32 used = OwnCounts::read().used(); used != 0; used &= used - 1) {
    const u32 place = OwnCounts::place_of(__ffs(used) - 1);
    const uint4 four = work_area<uint4>()[place];
    const u32 counts[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
      // An empty bin may lie above the top.
      total += u64(counts[k]) * simple_weight(fminf(value_in_bin(4 * place + k), counted.top), counted.top);
    }
  }
  return total;
}

// rank_in_warp returns the warp's part of the rank of a value.
INLINE u32 rank_in_warp(const SimpleRow& read, CountedRow counted, const OwnCounts& own, float least) {
  if (!counted.has_rank(least)) return __reduce_add_sync(AllLanes, reread_rank(read, least));
  return __any_sync(AllLanes, own.used() != 0) ? __reduce_add_sync(AllLanes, own.sum_in(bins_from(least))) : 0;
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
