// A token's rank in a row that has no peaks. All of the block's share is read again, and two values are compared at once.
#pragma once

#include "counts.cuh"
#include "course.cuh"

// reread_count is for a whole block, and for a main law that has no peaks. It returns how many of this thread's tokens
// reach a finite value of the row.
OUTLINE u32 reread_count(float least) {
  constexpr u32 BatchChunks = 32 * MaxDepth;
  const Law& law = main_law();
  const Span plain = course().plain;
  Reader reader(law);
  reader.type = BFloat16;
  reader.aligned = true;
  PairRanker ranker(least);
  ROLLED for (u32 start = plain.begin + uniform_warp() * BatchChunks; start < plain.end; start += MaxDepth * Threads) {
    const u32 first = min(start, law.plain.end - BatchChunks) + lane();
    Vectors batch[MaxDepth];
    read_batch(reader, law.mask, law.second_mask, first, false, batch);
#pragma unroll
    for (u32 i = 0; i < MaxDepth; i++) ranker.add(batch[i].first, Span{start, plain.end}.holds(first + 32 * i));
  }
  u32 count = ranker.count();
  for_each_outside(plain, own_chunks(), [&](u32 chunk) { count += count_from(elementwise_values(law, chunk), least); });
  return count;
}
