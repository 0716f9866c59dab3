// The ways to take a token: by running sum over a crew's tiles or over its shortlist, and by the race.
//
// Rows is Staged or Streamed, here and in the files that follow.
#pragma once

#include "../common/race.cuh"
#include "shortlist.cuh"

// without_draft takes from the weight of some tokens that of a draft, if it is among them.
INLINE u64 without_draft(u64 weight, const Node& draft, Span tokens) {
  return weight - min(weight, u64(tokens.holds(draft.token) ? draft.target_weight : 0));
}

// without_siblings does that for a draft and its later siblings.
INLINE u64 without_siblings(u64 weight, u32 first_sibling, Span tokens) {
  ROLLED for (u32 row = first_sibling; row != 0; row = node_at(row).sibling) weight = without_draft(weight, node_at(row), tokens);
  return weight;
}

// A Descent narrows the tokens down to the one whose share of the running sum holds a point. It belongs to one warp.
struct Descent {
  u64 point;
  // without is the first of some siblings that count as weighing 0, or 0.
  u32 without;
  // tokens are those that are left. There are none if nothing has weight, or if the row has changed since it was weighed.
  Span tokens;
};

// part_of cuts some tokens into parts of a size, and returns one of those.
INLINE Span part_of(Span tokens, u32 part_tokens, u32 index) {
  const u32 begin = min(tokens.begin + index * part_tokens, tokens.end);
  return {begin, min(begin + part_tokens, tokens.end)};
}

// descend goes on to the part that holds the point. Each lane has the weight of one part, without the siblings.
INLINE Descent descend(Descent descent, u64 weight, u32 part_tokens) {
  const u64 through = running_sum(weight);
  const u32 passed = __popc(__ballot_sync(AllLanes, through <= descent.point));
  const u64 before = __shfl_sync(AllLanes, through - weight, passed % 32);
  return {descent.point - before, descent.without, part_of(descent.tokens, part_tokens, passed)};
}

// descend_chunks takes a descent that has come to a strip, of which each lane has a chunk. It returns the token, or NoToken.
INLINE int descend_chunks(Descent descent, Weights weights) {
  const u32 own_chunk = descent.tokens.begin / ChunkTokens + lane();
  ROLLED for (u32 row = descent.without; row != 0; row = node_at(row).sibling) {
    const u32 place = node_at(row).token - own_chunk * ChunkTokens;
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = place == i ? 0 : weights.of[i];
  }
  const u64 own_sum = weights.sum();
  const u64 rest = descent.point - (running_sum(own_sum) - own_sum);  // It wraps round in the lanes after that one.
  u32 token = own_chunk * ChunkTokens;
  u64 through = 0;
#pragma unroll
  for (const u32 weight : weights.of) {
    through += weight;
    token += through <= rest;
  }
  return int(__reduce_max_sync(AllLanes, rest < own_sum ? token + 1 : 0)) - 1;
}

// descend_strip is descend_chunks for weights that are staged, and for a descent that may have been lost.
INLINE int descend_strip(Descent descent, const Weights* chunks) {
  return descent.tokens.size() == 0 ? NoToken : descend_chunks(descent, chunks[lane()]);
}

// Drawing is how far a block has come with a draw from its crew's last job.
struct Drawing {
  // One block of the crew is the drawer: the one whose share holds the point, or the first if none does.
  bool is_drawer;
  // A drawer that streams has come to a tile. Any other has the token, or NoToken if that was lost.
  Descent descent;
  int token;
};

SHARED(drawing, Drawing)

// listed_token is for one warp, if a row's law was totalled by its list. It draws as target-only does, from what the
// row's drafts leave.
INLINE int listed_token(const Node& node, float cutoff) {
  const bool has_token = lane() < shortlist().count;
  const u64 rank = has_token ? shortlist().ranks[lane()] : rank_of(Absent, 0);
  const u32 token = ranked_token(rank);
  u32 weight = has_token & (ranked_value(rank) >= cutoff) ? u32(sorted_weight(lane() + 1) - sorted_weight(lane())) : 0;
  ROLLED for (u32 row = node.first_child; row != 0; row = node_at(row).sibling) {
    weight = token == u32(node_at(row).token) ? 0 : weight;
  }
  const u64 point = draw_point(warp_sum(weight), node.token_bits);
  // The list is by value, so each token adds up the weights of those with lower ids.
  constexpr u32 AtOnce = 8;
  const u32 lanes = 32 - __clz(__ballot_sync(AllLanes, weight != 0));
  u64 before = 0;
  ROLLED for (u32 first = 0; first < lanes; first += AtOnce) {
#pragma unroll
    for (u32 i = 0; i < AtOnce; i++) {
      const u32 other_token = __shfl_sync(AllLanes, token, first + i);
      const u32 other_weight = __shfl_sync(AllLanes, weight, first + i);
      before += other_token < token ? other_weight : 0;
    }
  }
  return int(__reduce_max_sync(AllLanes, point - before < weight ? token + 1 : 0)) - 1;
}

// draw_from_list does that for the main law. Every block of the crew has the list, and the first is the drawer.
INLINE void draw_from_list(float cutoff) {
  if (crew().rank != 0) {
    if (lane() == 0) drawing().is_drawer = false;
    return;
  }
  const int token = listed_token(node_at(main_law().row), cutoff);
  if (lane() == 0) drawing() = {true, {0, 0, {0, 0}}, token};
}

// begin_draw is for one warp, if its crew totalled its tiles for the team's last exchange. It only reads
// what that left, so it can run beside the rule, before anyone knows whether the token is wanted.
template <class Rows>
INLINE void begin_draw(const Node& node, u32 without) {
  const u64 random = node.token_bits;
  // The first two steps, to this block and to a part of its share, are taken together.
  const Crew own = crew();
  const Span share = {own.tiles.begin * TileTokens, own.tiles.end * TileTokens};
  const u32 part_tokens = Rows::part_tokens();
  const Span of_block = part_of({0, MaxVocab}, own.tiles_each * TileTokens, lane());
  const Span of_part = part_of(share, part_tokens, lane());
  u64 block_weight = lane() < own.size ? team_words()[own.index * own.size + lane()] : 0;
  u64 part_weight = Rows::own_part_weight();
  ROLLED for (u32 row = without; row != 0; row = node_at(row).sibling) {
    block_weight = without_draft(block_weight, node_at(row), of_block);
    part_weight = without_draft(part_weight, node_at(row), of_part);
  }
  const u64 total = warp_sum(block_weight);
  const u64 point = draw_point(total, random) - warp_sum(lane() < own.rank ? block_weight : 0);
  // The point has wrapped round in the blocks after the drawer.
  const bool is_drawer = total == 0 ? own.rank == 0 : point < __shfl_sync(AllLanes, block_weight, own.rank);
  Descent descent = descend({point, without, share}, part_weight, part_tokens);
  int token = NoToken;
  if (is_drawer) {
    if constexpr (Rows::Streams) {
      descent = Rows::descend_to_tile(descent);
    } else {
      token = descend_strip(descent, staged_weights() + (descent.tokens.begin - share.begin) / ChunkTokens);
    }
  }
  if (lane() == 0) drawing() = {is_drawer, descent, token};
}

// end_draw is for the whole of the drawer, after a barrier.
template <class Rows>
INLINE int end_draw() {
  if (Rows::Streams && drawing().descent.tokens.size() > 0) {
    const Span tile = drawing().descent.tokens;
    const Weights* weights = Rows::stage_tile(tile.begin / TileTokens);
    if (warp() == 0) {
      Descent descent = drawing().descent;
      const u64 weight = without_siblings(own_strip_weight(TileTokens), descent.without, part_of(tile, StripTokens, lane()));
      descent = descend(descent, weight, StripTokens);
      const int token = descend_strip(descent, weights + (descent.tokens.begin - tile.begin) / ChunkTokens);
      if (lane() == 0) drawing().token = token;
    }
    __syncthreads();
  }
  return drawing().token;
}

OUTLINE u64 entrant_rank(u64 weight, u32 entrant) {
  constexpr u64 RaceSalt = 0x696e76617269616e;  // plan.RaceSalt
  return race_rank(weight, slot().seed ^ RaceSalt, slot().length + node_at(main_law().row).depth, entrant);
}

// race is rowop.Race over this block's tiles of the main law. It returns a rank that has the score of the best group,
// and that group's best token. The largest in the crew is the winner's. It is 0 if nothing has weight.
template <class Rows>
OUTLINE u64 race(u32 without) {
  static_assert(TileTokens == RaceGroupTokens, "a tile is a group of the race");
  __syncthreads();
  const u32 own_tile = crew().tiles.begin + threadIdx.x;
  const Span own_tokens = {own_tile * TileTokens, (own_tile + 1) * TileTokens};
  const u64 own_weight = crew().tiles.holds(own_tile) ? without_siblings(Rows::tile_weight(threadIdx.x), without, own_tokens) : 0;
  const u64 best_group = block_max(entrant_rank(own_weight, RaceGroupBit | own_tile));
  if (best_group == 0) return 0;

  const u32 tile = ranked_token(best_group) & ~RaceGroupBit;
  const u32* weights = reinterpret_cast<const u32*>(Rows::stage_tile(tile));
  u64 best = 0;
  ROLLED for (u32 place = threadIdx.x; place < TileTokens; place += Threads) {
    const u32 token = tile * TileTokens + place;
    best = max(best, entrant_rank(without_siblings(weights[place], without, {token, token + 1}), token));
  }
  best = block_max(best);
  return best == 0 ? 0 : rank_of(ranked_value(best_group), ranked_token(best));
}
