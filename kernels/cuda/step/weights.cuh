// The weights of a chunk, and what a crew is asked to find out about them.
#pragma once

#include "chunk.cuh"

// Draw is the weights that a token is taken from: (p − beta · q)₊ of the main and the subtracted law, or p if beta is 0.
struct Draw {
  Scales p, q;
  float beta;
};

SHARED(draw, Draw)

// Aim is what a summary is for, beyond the law's cut-off and total.
enum class Aim : u32 {
  // No pass will follow.
  Total,
  // A pass may follow, so the peaks are kept.
  Peaks,
  // The same, but the total may be an estimate.
  Estimate,
  // A token is sure to be taken, so the tiles are weighed too.
  Tiles,
};

// Findings are what a block has found in a job. A law that has no mass has only its top, and a greedy one only its best.
struct Findings {
  float top = 0;
  float cutoff = 0;
  // best is the rank of the best token in the block's share.
  u64 best = 0;
  // The weights of a crew's blocks add up to the law's total. If that is by tile, each is that of the block's share.
  u64 weight = 0;
  Totalled totalled = Totalled::ByTile;
};

// whole_findings are those of a block that knows the total of its whole crew.
INLINE Findings whole_findings(float top, float cutoff, u64 total, Totalled totalled) {
  return {top, cutoff, 0, crew().rank == 0 ? total : 0, totalled};
}

struct alignas(16) Weights {
  u32 of[ChunkTokens];

  INLINE u64 sum() const {
    // Three weights fit in 32 bits.
    return u64(of[0] + of[1] + of[2]) + (of[3] + of[4] + of[5]) + (of[6] + of[7]);
  }
};

// strip_weights are the sums of the weights that a token is about to be taken from.
SHARED(strip_weights, u64[32])

// own_strip_weight gives each lane the weight of a strip, of so many staged tokens.
INLINE u64 own_strip_weight(u32 tokens) { return lane() * StripTokens < tokens ? strip_weights()[lane()] : 0; }

INLINE Weights* staged_weights() { return work_area<Weights>(); }

// stage_weights is for a whole warp.
INLINE void stage_weights(u32 index, const Weights& weights) {
  staged_weights()[index] = weights;
  const u64 strip = warp_sum(weights.sum());
  if (lane() == 0) strip_weights()[index / 32] = strip;
}

INLINE Values unrounded_weights(Values values, const Scales& scales) {
  if (!scales.probs) {
#pragma unroll
    for (float& value : values.of) value = scales.logit(value);
  } else {
#pragma unroll
    for (float& value : values.of) value = scales.prob(value);
  }
  return values;
}

INLINE Weights rounded(const Values& unrounded) {
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = __float2uint_rn(unrounded.of[i]);
  return weights;
}

INLINE Weights weights_of(const Values& values, const Scales& scales) { return rounded(unrounded_weights(values, scales)); }

// Measure is what a filter adds up from the largest value down: 1 for each token, or its weight.
struct Measure {
  Scales scales;
  bool by_weight;

  INLINE u32 of(float value) const { return by_weight ? __float2uint_rn(scales.logit(value)) : 1; }
};
