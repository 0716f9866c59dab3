// The two ways to take a token from weighed tiles: by running sum, and by the race. Each picks a tile, and then a
// token of that tile. One block does it all.
#pragma once

#include "../common/race.cuh"
#include "tiles.cuh"

// drawn_tile_weight is that of the tile that has this thread's number, less the tokens that are left out.
INLINE u64 drawn_tile_weight() {
  u64 left_out = 0;
  const u64 weight = own_tile_weight();
  for (u32 row = draw.without; row != 0; row = node_at(row).sibling) {
    const Node& node = node_at(row);
    if (node.token / TileTokens == threadIdx.x) left_out += draw.p.weight(node.target_value);
  }
  return weight - min(weight, left_out);
}

// weights_in_tile returns those of the chunk that has this thread's number in a tile, or zeros.
OUTLINE Weights weights_in_tile(u32 tile) {
  const u32 chunk = tile * TileChunks + threadIdx.x;
  if (threadIdx.x >= TileChunks) return {};
  if (draw.beta != 0) {
    const Values p = lone_values(main_law, chunk);
    return residual_weights(p, lone_values(subtracted_law, chunk));
  }
  Weights weights = weights_of(lone_values(main_law, chunk), Scales(draw.p));
  for (u32 row = draw.without; row != 0; row = node_at(row).sibling) {
    const u32 place = place_of(node_at(row), chunk);
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = place >> i & 1 ? 0 : weights.of[i];
  }
  return weights;
}

// draw_token returns NoToken if nothing has weight, or if the row has changed since its tiles were weighed.
OUTLINE int draw_token(u64 random) {
  const RunningSum tiles = block_running_sum(drawn_tile_weight());
  if (tiles.total == 0) return NoToken;
  const Crossing tile = crossing(tiles, draw_point(tiles.total, random));
  const Weights weights = weights_in_tile(tile.thread);
  const RunningSum chunks = block_running_sum(weights.sum());

  // The token is the one whose share of the running sum holds the rest of the point.
  int token = NoToken;
  u64 before = chunks.before;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) {
    if (tile.rest - before < weights.of[i]) token = tile.thread * TileTokens + threadIdx.x * ChunkTokens + i;
    before += weights.of[i];
  }
  return int(block_max(token + 1)) - 1;
}

OUTLINE u64 entrant_rank(u64 weight, u32 position, u32 entrant) {
  constexpr u64 RaceSalt = 0x696e76617269616e;  // plan.RaceSalt
  return race_rank(weight, slot.seed ^ RaceSalt, position, entrant);
}

// race_token is rowop.Race, for the token that follows the main law's row.
OUTLINE int race_token() {
  static_assert(TileTokens == RaceGroupTokens, "a tile is a group of the race");
  const u32 position = slot.length + node_at(main_law.row).depth;
  const u64 best_group = block_max(entrant_rank(drawn_tile_weight(), position, RaceGroupBit | threadIdx.x));
  if (best_group == 0) return NoToken;
  const u32 tile = ranked_token(best_group) & ~RaceGroupBit;
  const Weights weights = weights_in_tile(tile);
  u64 best = 0;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) {
    best = max(best, entrant_rank(weights.of[i], position, tile * TileTokens + threadIdx.x * ChunkTokens + i));
  }
  best = block_max(best);
  return best == 0 ? NoToken : int(ranked_token(best));
}
