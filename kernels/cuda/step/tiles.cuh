// The pass that totals a law's weights, or a residual's, for each tile. A draw then has one tile to read again.
#pragma once

#include "peaks.cuh"
#include "table.cuh"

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

// A table pays for itself on so many chunks, if at least half of them have weight.
constexpr u32 LeastTableChunks = 4 * Threads;

// is_dense is for a whole block. It guesses from a sample of the peaks whether tables would pay.
INLINE bool is_dense(const Scales& scales, const u16* peaks) {
  const u32 chunks = own_chunks.end - own_chunks.begin;
  if (chunks < LeastTableChunks || !fits_table(main_law, scales)) return false;
  const u32 peak = __ldcg(peaks + own_chunks.begin + chunks / 32 * lane());
  return __popc(__ballot_sync(AllLanes, peak >= peak_of(flush(least_weighed(scales))))) >= 16;
}

// chunk_weight is the slow way, for the few chunks that a table cannot serve.
OUTLINE u64 chunk_weight(u32 chunk, bool special, Scales p, bool subtracts) {
  const Values values = values_of(main_law, Reader(main_law), chunk, special);
  return (subtracts ? residual_weights(values, lone_values(subtracted_law, chunk)) : weights_of(values, p)).sum();
}

// add_from_tables takes all the chunks, and needs no queue.
template <bool subtracts>
OUTLINE void add_from_tables(Scales p, const u16* peaks) {
  float* p_table = work_area<float>();
  float* q_table = p_table + TableEntries;
  fill_table(p_table, p);
  if (subtracts) fill_table(q_table, draw.q);
  __syncthreads();
  Reader p_reader(main_law);
  Reader q_reader(subtracts ? subtracted_law : main_law);
  p_reader.type = q_reader.type = BFloat16;
  const Span q_plain = subtracts ? subtracted_law.plain : main_law.plain;
  const Span plain = {max(main_law.plain.begin, q_plain.begin), min(main_law.plain.end, q_plain.end)};
  const bool reads_peaks = is_edited(main_law) || main_law.lenient;
  const float beta = subtracts ? draw.beta : 0;
  const TileBins tile_bins;
  ROLLED for (u32 chunk = own_chunks.begin + threadIdx.x, end = own_chunks.end; chunk < end; chunk += Threads) {
    const bool special = !plain.holds(chunk) || (reads_peaks && __ldcg(peaks + chunk) & SpecialPeak);
    bool is_found = !special;
    Weights weights = {};
    if (is_found) {
      prefetch(p_reader.first_vector(min(chunk + Threads, end - 1)));
      if (subtracts) prefetch(q_reader.first_vector(min(chunk + Threads, end - 1)));
      const uint4 q_pairs = subtracts ? q_reader.plain_vectors(subtracted_law, chunk).first : uint4{};
      Values p_weights;
      Values q_weights = {};
      is_found = look_up(p_table, p_reader.plain_vectors(main_law, chunk).first, p_weights);
      if (subtracts) is_found &= look_up(q_table, q_pairs, q_weights);
#pragma unroll
      for (u32 i = 0; i < ChunkTokens; i++) {
        weights.of[i] = __float2uint_rn(subtracts ? p_weights.of[i] - beta * q_weights.of[i] : p_weights.of[i]);
      }
    }
    tile_bins.add(chunk, is_found ? weights.sum() : chunk_weight(chunk, special, p, subtracts));
  }
}

OUTLINE void add_weights(Scales scales, const u16* peaks) {
  const Reader reader(main_law);
  const TileBins tile_bins;
  auto foresee = [&](u32 chunk) { prefetch(reader.first_vector(chunk)); };
  for_each_chunk_from(least_weighed(scales), peaks, own_chunks, foresee, [&](u32 chunk, bool special) {
    tile_bins.add(chunk, weights_of(values_of(main_law, reader, chunk, special), scales).sum());
  });
}

// The peaks are p's. If q has an edit in a chunk, that chunk is special in p too.
OUTLINE void add_residual_weights() {
  const Reader p_reader(main_law);
  const Reader q_reader(subtracted_law);
  const TileBins tile_bins;
  auto foresee = [&](u32 chunk) {
    prefetch(p_reader.first_vector(chunk));
    prefetch(q_reader.first_vector(chunk));
  };
  for_each_chunk_from(least_weighed(draw.p), draw.peaks, own_chunks, foresee, [&](u32 chunk, bool special) {
    prefetch(q_reader.first_vector(chunk));
    const Values p = values_of(main_law, p_reader, chunk, special);
    const Values q = values_of(subtracted_law, q_reader, chunk, special || !subtracted_law.plain.holds(chunk));
    tile_bins.add(chunk, residual_weights(p, q).sum());
  });
}

INLINE void clear_bins() {
  __syncthreads();
  bins[threadIdx.x] = 0;
}

// write_tiles ends a pass that has added to the TileBins. It returns the weight of one tile in each thread, or 0.
INLINE u64 write_tiles(u64* tiles) {
  __syncthreads();
  const TileBins tile_bins;
  if (threadIdx.x >= tile_bins.tiles) return 0;
  u64 weight = 0;
#pragma unroll
  for (u32 i = 0; i < 8; i++) weight += i < tile_bins.each ? bins[threadIdx.x * tile_bins.each + i] : 0;
  tiles[own_chunks.begin / TileChunks + threadIdx.x] = weight;
  return weight;
}

// weigh_tiles writes the weights of this block's tiles of the main law.
OUTLINE u64 weigh_tiles(Scales scales, const u16* peaks, u64* tiles) {
  clear_bins();
  if (is_dense(scales, peaks)) {
    add_from_tables<false>(scales, peaks);
  } else {
    add_weights(scales, peaks);
  }
  return write_tiles(tiles);
}

// weigh_draw_tiles does the same for the draw.
INLINE void weigh_draw_tiles() {
  if (draw.beta == 0) {
    weigh_tiles(draw.p, draw.peaks, draw.tiles);
    return;
  }
  clear_bins();
  if (fits_table(subtracted_law, draw.q) && is_dense(draw.p, draw.peaks)) {
    add_from_tables<true>(draw.p, draw.peaks);
  } else {
    add_residual_weights();
  }
  write_tiles(draw.tiles);
}

// own_tile_weight reads the draw's tile that has this thread's number, once the blocks that wrote them have met.
INLINE u64 own_tile_weight() { return threadIdx.x < tiles_in(main_law.width) ? __ldcg(draw.tiles + threadIdx.x) : 0; }
