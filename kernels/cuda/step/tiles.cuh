// The pass that totals a law's weights, or a residual's, for each tile. A draw then has one tile to read again.
#pragma once

#include "table.cuh"

OUTLINE void add_weights(Scales scales, const u16* peaks) {
  const Reader reader(main_law);
  const TileBins tile_bins;
  for_each_chunk_from(least_weighed(scales), peaks, own_chunks, [&](u32 chunk, bool special) {
    tile_bins.add(chunk, weights_of(values_of(main_law, reader, chunk, special), scales).sum());
  });
}

// The peaks are p's. If q has an edit in a chunk, that chunk is special in p too.
OUTLINE void add_residual_weights() {
  const Reader p_reader(main_law);
  const Reader q_reader(subtracted_law);
  const TileBins tile_bins;
  for_each_chunk_from(least_weighed(draw.p), draw.peaks, own_chunks, [&](u32 chunk, bool special) {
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
    add_from_tables(scales, peaks, false);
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
    add_from_tables(draw.p, draw.peaks, true);
  } else {
    add_residual_weights();
  }
  write_tiles(draw.tiles);
}

// own_tile_weight reads the draw's tile that has this thread's number, once the blocks that wrote them have met.
INLINE u64 own_tile_weight() { return threadIdx.x < tiles_in(main_law.width) ? __ldcg(draw.tiles + threadIdx.x) : 0; }
