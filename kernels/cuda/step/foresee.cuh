// While a round is being opened, each block asks the card's cache for the start of what it will read first.
#pragma once

#include "team.cuh"

// ForeseenBytes is about what memory can deliver to each block while a round is being opened.
constexpr u32 ForeseenBytes = 48 << 10;
// EarlyBytes is less, since the loads of the slot and the drafts would wait behind more.
constexpr u32 EarlyBytes = 16 << 10;

// foresee_share is for one warp. It asks for the start of the block's share of its first row, or of that row's mask.
INLINE void foresee_share(Row ahead, bool of_mask, u32 most_bytes) {
  const Span tiles = foreseen_crew().tiles;
  const u32 shift = of_mask ? 2 : element_shift(Type(ahead.type));
  const u32 tile_bytes = of_mask ? TileTokens / 8 : TileTokens << shift;
  const u32 first = tiles.begin * tile_bytes;
  const u32 end = min(tiles.end * tile_bytes, min(ahead.width, MaxVocab) << shift);
  if (first < end) prefetch_bytes(ahead.at + first, min(end - first, most_bytes));
}
