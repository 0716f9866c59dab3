// The weights of a chunk, and the bins in which they add up to those of tiles.
#pragma once

#include "peaks.cuh"

// Draw is the weights that a token is taken from: (p − beta · q)₊ of the main and the subtracted law, or p if beta is 0.
struct Draw {
  Scales p, q;
  float beta;
  // without is the first of some siblings whose tokens count as weighing 0, or 0. The tiles do not know of that.
  u32 without;
  const u16* peaks;
  u64* tiles;
};

__shared__ Draw draw;

struct Weights {
  u32 of[ChunkTokens];

  INLINE u64 sum() const {
    // Three weights fit in 32 bits.
    return u64(of[0] + of[1] + of[2]) + (of[3] + of[4] + of[5]) + (of[6] + of[7]);
  }
};

INLINE Values unrounded_weights(Values values, const Scales& scales) {
  if (scales.probs) {
#pragma unroll
    for (float& value : values.of) value = scales.prob(value);
  } else {
#pragma unroll
    for (float& value : values.of) value = scales.logit(value);
  }
  return values;
}

INLINE Weights weights_of(const Values& values, const Scales& scales) {
  const Values unrounded = unrounded_weights(values, scales);
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = __float2uint_rn(unrounded.of[i]);
  return weights;
}

INLINE Weights residual_weights(const Values& p_values, const Values& q_values) {
  const Scales p = draw.p;
  const float beta = draw.beta;
  const Values q = unrounded_weights(q_values, Scales(draw.q));
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = residual_weight(p.logit(p_values.of[i]), q.of[i], beta);
  return weights;
}

// least_weighed returns a finite value below which nothing has weight.
INLINE float least_weighed(const Scales& scales) {
  if (scales.probs) return fmaxf(scales.top * 0x1p-32f, LeastNormal);
  return fmaxf(scales.cutoff, weightless_below(scales.top, scales.scale));
}

// TileBins gives each of the block's tiles several bins, since the threads of a warp often add to the same tile.
struct TileBins {
  u32 tiles = (own_chunks.end - own_chunks.begin + TileChunks - 1) / TileChunks;
  u32 each = tiles <= Threads / 8 ? 8 : tiles <= Threads / 4 ? 4 : 1;

  INLINE void add(u32 chunk, u64 weight) const {
    if (weight != 0) add_to(bins + (chunk - own_chunks.begin) / TileChunks * each + (lane() & (each - 1)), weight);
  }
};
