// A token's rank in a row that has no peaks. All of the block's share is read again, and two values are compared at once.
#pragma once

#include "counts.cuh"
#include "course.cuh"

// reread_count is for a whole block, and for a main law that has no peaks. It returns how many of this thread's tokens
// reach a finite value of the row.
OUTLINE u32 reread_count(float least) {
  constexpr u32 BatchChunks = 32 * MaxDepth;
  constexpr u32 Ones = 0x3f803f80;
  // A negative subnormal counts as 0.
  const u32 minus_least = least == 0 ? 0x007f007f : pair_of(least) ^ 0x80008000;
  const Law& law = main_law();
  const Span plain = course().plain;
  Reader reader(law);
  reader.type = BFloat16;
  reader.aligned = true;
  u32 two_counts = 0;
  ROLLED for (u32 start = plain.begin + uniform_warp() * BatchChunks; start < plain.end; start += MaxDepth * Threads) {
    const u32 first = min(start, law.plain.end - BatchChunks) + lane();
    Vectors batch[MaxDepth];
    read_batch(reader, law.mask, law.second_mask, first, false, batch);
#pragma unroll
    for (u32 i = 0; i < MaxDepth; i++) {
      const u32 signs = Span{start, plain.end}.holds(first + 32 * i) ? 0x80008000 : 0;
      const u32 pairs[] = {batch[i].first.x, batch[i].first.y, batch[i].first.z, batch[i].first.w};
#pragma unroll
      for (const u32 pair : pairs) two_counts += (~fma_bfloat_pair(pair, Ones, minus_least) & signs) >> 15;
    }
  }
  u32 count = (two_counts >> 16) + (two_counts & 0xffff);
  for_each_outside(plain, own_chunks(), [&](u32 chunk) { count += count_from(elementwise_values(law, chunk), least); });
  return count;
}
