// The bins in which the weights of chunks add up to those of tiles.
#pragma once

#include "queue.cuh"

INLINE Weights residual_weights(const Values& p_values, const Values& q_values) {
  const Scales p = draw().p;
  const float beta = draw().beta;
  const Values q = unrounded_weights(q_values, Scales(draw().q));
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = residual_weight(p.logit(p_values.of[i]), q.of[i], beta);
  return weights;
}

// drawn_weights returns the draw's weights in any chunk.
OUTLINE Weights drawn_weights(u32 chunk) {
  const Law& p = main_law();
  const Law& q = subtracted_law();
  const bool subtracts = draw().beta != 0;
  const bool is_plain = p.plain.holds(chunk) & !is_edited(p);
  if (!subtracts) return weights_of(values_of(p, Reader(p), chunk, !is_plain), draw().p);
  prefetch_chunk(q, chunk);
  const Values p_values = values_of(p, Reader(p), chunk, !is_plain);
  return residual_weights(p_values, values_of(q, Reader(q), chunk, !is_plain | !q.plain.holds(chunk)));
}

// least_weighed returns a finite value below which nothing has weight.
INLINE float least_weighed(const Scales& scales) {
  if (scales.probs) return fmaxf(scales.top * 0x1p-32f, LeastNormal);
  return fmaxf(scales.cutoff, weightless_below(scales.top, scales.scale));
}

// TileBins gives each of the block's tiles several bins, since the threads of a warp often add to the same tile.
struct TileBins {
  u32 tiles, each;

  INLINE TileBins() : tiles(crew().tiles.size()), each(tiles <= Threads / 8 ? 8 : tiles <= Threads / 4 ? 4 : 1) {}

  INLINE u64* first_of(u32 chunk) const { return bins() + (chunk - own_chunks().begin) / TileChunks * each; }

  INLINE void add(u32 chunk, u64 weight) const {
    if (weight != 0) add_to(first_of(chunk) + (lane() & (each - 1)), weight);
  }

  // fold ends a pass, and returns the block's total. After the next barrier, bin i has the weight of the block's tile i.
  INLINE u64 fold() const {
    __syncthreads();
    u64 weight = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++) weight += threadIdx.x < tiles && i < each ? bins()[threadIdx.x * each + i] : 0;
    const u64 total = block_sum(weight);
    bins()[threadIdx.x] = weight;
    return total;
  }
};
