// The pass that totals a law's weights, or a residual's, for each tile. A draw then has one tile to read again.
#pragma once

#include "peaks.cuh"

// Weighing turns values into the weights (p − beta · q)₊ of the main and the subtracted law. Beta is 0 for p alone.
struct Weighing {
  Scales p, q;
  float beta;
};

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

INLINE Weights residual_weights(const Values& p_values, const Values& q_values, const Weighing& weighing) {
  const Values q = unrounded_weights(q_values, weighing.q);
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = residual_weight(weighing.p.logit(p_values.of[i]), q.of[i], weighing.beta);
  return weights;
}

// least_weighed returns a finite value below which nothing has weight.
INLINE float least_weighed(const Scales& scales) {
  if (scales.probs) return fmaxf(scales.top * 0x1p-32f, LeastNormal);
  return fmaxf(scales.cutoff, weightless_below(scales.top, scales.scale));
}

// Each tile has several sums in the work area, since the threads of a warp often add to the same tile.
constexpr u32 TileSums = 8;

INLINE void add_to_tile(u32 chunk, Span own, u64 weight) {
  if (weight != 0) add_to(work_area<u64>() + (chunk - own.begin) / TileChunks * TileSums + lane() % TileSums, weight);
}

OUTLINE void add_weights(Scales scales, const u16* peaks, Span chunks) {
  const Reader reader(main_law);
  for_each_chunk_from(least_weighed(scales), peaks, chunks, [&](u32 chunk, bool special) {
    add_to_tile(chunk, chunks, weights_of(reader.read(main_law, chunk, special), scales).sum());
  });
}

// The peaks are p's. If q has an edit in a chunk, that chunk is special in p too.
OUTLINE void add_residual_weights(Weighing weighing, const u16* peaks, Span chunks) {
  for_each_chunk_from(least_weighed(weighing.p), peaks, chunks, [&](u32 chunk, bool special) {
    const Reader q_reader(subtracted_law);
    const bool q_is_special = special || !subtracted_law.plain.holds(chunk);
    if (!q_is_special) prefetch(q_reader.first_vector(chunk));
    const Values p = Reader(main_law).read(main_law, chunk, special);
    const Values q = q_reader.read(subtracted_law, chunk, q_is_special);
    add_to_tile(chunk, chunks, residual_weights(p, q, weighing).sum());
  });
}

// weigh_own_tiles writes the weights of this block's tiles. It returns that of one tile in each thread, or 0.
OUTLINE u64 weigh_own_tiles(const Group& group, const Weighing& weighing, const u16* peaks, u64* tiles) {
  const Span own = own_tiles(group, main_law.width);
  const Span chunks = own_chunks(group, main_law.width);
  clear_work_area((own.end - own.begin) * TileSums * 8);
  if (weighing.beta == 0) {
    add_weights(weighing.p, peaks, chunks);
  } else {
    add_residual_weights(weighing, peaks, chunks);
  }
  __syncthreads();
  u64 weight = 0;
  if (own.holds(own.begin + threadIdx.x)) {
#pragma unroll
    for (u32 i = 0; i < TileSums; i++) weight += work_area<u64>()[threadIdx.x * TileSums + i];
    tiles[own.begin + threadIdx.x] = weight;
  }
  return weight;
}

// own_tile_weight reads the tile that has this thread's number, once the blocks that wrote them have met.
INLINE u64 own_tile_weight(const u64* tiles) { return threadIdx.x < tiles_in(main_law.width) ? __ldcg(tiles + threadIdx.x) : 0; }
