// The pass that totals a law's weights, or a residual's, for each tile. A draw then has one tile to read again.
#pragma once

#include "dense.cuh"

// weigh_tiles makes the main law the draw, and weighs this block's tiles of it. It returns what TileBins::fold does.
OUTLINE u64 weigh_tiles(Scales scales) {
  const Reader reader(main_law());
  const TileBins tile_bins;
  clear_bins();
  if (threadIdx.x == 0) draw() = {scales, {}, 0};
  const bool is_sparse = for_each_queued_chunk(least_weighed(scales), false, may_use_table(scales), [&](u32 chunk, bool special) {
    tile_bins.add(chunk, weights_of(values_of(main_law(), reader, chunk, special), scales).sum());
  });
  if (!is_sparse) add_from_tables<false>(scales);
  return TileBins().fold();
}

// weigh_residual_tiles does the same for a draw whose beta is above 0. The peaks are p's. If q has an edit in a chunk,
// that chunk is special in p too.
OUTLINE u64 weigh_residual_tiles() {
  const Reader p_reader(main_law());
  const Reader q_reader(subtracted_law());
  const TileBins tile_bins;
  const bool may_use_tables = may_use_table(draw().p) & fits_table(subtracted_law(), draw().q);
  clear_bins();
  const bool is_sparse = for_each_queued_chunk(least_weighed(draw().p), true, may_use_tables, [&](u32 chunk, bool special) {
    const Values p = values_of(main_law(), p_reader, chunk, special);
    const Values q = values_of(subtracted_law(), q_reader, chunk, special || !subtracted_law().plain.holds(chunk));
    tile_bins.add(chunk, residual_weights(p, q).sum());
  });
  if (!is_sparse) add_from_tables<true>(draw().p);
  return TileBins().fold();
}
