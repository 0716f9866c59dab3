// Work on a chunk of bfloat16 logits as four pairs, which takes half the instructions of its values.
#pragma once

#include "instructions.cuh"

// pair_of takes a value that a bfloat16 holds, and returns a pair of it.
INLINE u32 pair_of(float value) { return __byte_perm(__float_as_uint(value), 0, 0x3232); }

// PairRanker counts the tokens that reach a finite value, which a bfloat16 holds.
struct PairRanker {
  u32 minus_least;
  u32 two_counts = 0;

  // A negative subnormal counts as 0.
  INLINE explicit PairRanker(float least) : minus_least(least == 0 ? 0x007f007f : pair_of(least) ^ 0x80008000) {}

  INLINE void add(uint4 chunk, bool counts = true) {
    const u32 signs = counts ? 0x80008000 : 0;
    const u32 pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
    for (const u32 pair : pairs) two_counts += (~fma_bfloat_pair(pair, pair_of(1), minus_least) & signs) >> 15;
  }

  INLINE u32 count() const { return (two_counts >> 16) + (two_counts & 0xffff); }
};
