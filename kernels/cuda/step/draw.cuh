// The ways to take a token: by running sum over a crew's tiles or over its shortlist, and by the race.
//
// Rows is Staged or Streamed, here and in the files that follow.
#pragma once

#include "../common/race.cuh"
#include "shortlist.cuh"

// without_siblings takes from the weight of some tokens that of a draft and of its later siblings, if they are among them.
INLINE u64 without_siblings(u64 weight, u32 first_sibling, Span tokens) {
  ROLLED for (u32 row = first_sibling; row != 0; row = node_at(row).sibling) {
    if (tokens.holds(node_at(row).token)) weight -= min(weight, u64(node_at(row).target_weight));
  }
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

// descend cuts the tokens into parts of a size, and goes on to the part that holds the point. Each lane has the weight of
// one part. In the first step, the point is still the random bits that it is made from.
OUTLINE Descent descend(Descent descent, u64 weight, u32 part_tokens, bool is_first = false) {
  const u32 begin = min(descent.tokens.begin + lane() * part_tokens, descent.tokens.end);
  const Span part = {begin, min(begin + part_tokens, descent.tokens.end)};
  weight = without_siblings(weight, descent.without, part);
  const u64 through = running_sum(weight);
  if (is_first) descent.point = draw_point(__shfl_sync(AllLanes, through, 31), descent.point);
  const u32 passed = __popc(__ballot_sync(AllLanes, through <= descent.point));
  const u32 first_token = descent.tokens.begin + passed % 32 * part_tokens;
  const u32 end_token = passed == 32 ? first_token : min(first_token + part_tokens, descent.tokens.end);
  return {descent.point - __shfl_sync(AllLanes, through - weight, passed % 32), descent.without, {first_token, end_token}};
}

// descend_stage takes the weights of the staged tokens, which are those that are left. It returns the token, or NoToken.
INLINE int descend_stage(Descent descent, const Weights* chunks) {
  const u32 first_token = descent.tokens.begin;
  descent = descend(descent, lane() * StripTokens < descent.tokens.size() ? strip_weights()[lane()] : 0, StripTokens);
  // In a strip, each lane has a chunk. The one that holds the point looks through its own weights.
  const u32 own_chunk = descent.tokens.begin / ChunkTokens + lane();
  Weights weights = chunks[own_chunk - first_token / ChunkTokens];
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
  return int(__reduce_max_sync(AllLanes, rest < own_sum && descent.tokens.size() > 0 ? token + 1 : 0)) - 1;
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

// Few is a lane's part of the first tokens of the sorted list. Those below the cut-off weigh 0.
struct Few {
  u32 tokens[FewListed / 32], weights[FewListed / 32];

  INLINE explicit Few(const Scales& scales) {
#pragma unroll
    for (u32 i = 0; i < FewListed / 32; i++) {
      const u32 place = 32 * i + lane();
      const u64 rank = place < shortlist().count ? shortlist().ranks[place] : rank_of(Absent, 0);
      tokens[i] = ranked_token(rank);
      weights[i] = Measure{scales, true}.of(ranked_value(rank));
    }
  }

  INLINE u64 total() const { return warp_sum(weights[0] + weights[1]); }
};

// draw_from_few is for one warp. It returns the token of a law that was totalled by its list, or NoToken.
OUTLINE int draw_from_few(Summary summary, u64 random, u32 without) {
  Few few(scales_of(main_law(), summary.top, summary.cutoff));
  ROLLED for (u32 row = without; row != 0; row = node_at(row).sibling) {
#pragma unroll
    for (u32 i = 0; i < FewListed / 32; i++) few.weights[i] = few.tokens[i] == u32(node_at(row).token) ? 0 : few.weights[i];
  }
  const u64 point = draw_point(few.total(), random);
  // The list is by value, so each token adds up the weights of those with lower ids.
  u64 before[FewListed / 32] = {};
#pragma unroll
  for (u32 i = 0; i < FewListed / 32; i++) {
    const u32 lanes = 32 - __clz(__ballot_sync(AllLanes, few.weights[i] != 0));
#pragma unroll 4
    for (u32 from = 0; from < lanes; from++) {
      const u32 token = __shfl_sync(AllLanes, few.tokens[i], from);
      const u32 weight = __shfl_sync(AllLanes, few.weights[i], from);
#pragma unroll
      for (u32 k = 0; k < FewListed / 32; k++) before[k] += token < few.tokens[k] ? weight : 0;
    }
  }
  u32 found = 0;
#pragma unroll
  for (u32 i = 0; i < FewListed / 32; i++) found = point - before[i] < few.weights[i] ? few.tokens[i] + 1 : found;
  return int(__reduce_max_sync(AllLanes, found)) - 1;
}

// begin_draw is for one warp, if its crew totalled its tiles or its list for the team's last exchange. It only reads
// what that left, so it can run beside the rule, before anyone knows whether the token is wanted.
template <class Rows>
INLINE void begin_draw(const Node& node, bool is_by_list, u32 without) {
  const u64 random = node.token_bits;
  if (is_by_list) {
    const int token = draw_from_few(node.p, random, without);
    if (lane() == 0) drawing() = {crew().rank == 0, {0, 0, {0, 0}}, token};
    return;
  }
  const u64 weight = lane() < crew().size ? team_words()[crew().index * crew().size + lane()] : 0;
  Descent descent = descend({random, without, {0, grid().tiles * TileTokens}}, weight, crew().tiles_each * TileTokens, true);
  const bool is_drawer = descent.tokens.begin == crew().rank * crew().tiles_each * TileTokens;
  int token = NoToken;
  if (is_drawer && descent.tokens.size() > 0) {
    if constexpr (Rows::Streams) {
      descent = Rows::descend_to_tile(descent);
    } else {
      token = descend_stage(descent, Rows::stage_tile(crew().tiles.begin));
    }
  }
  if (lane() == 0) drawing() = {is_drawer, descent, token};
}

// end_draw is for the whole of the drawer, after a barrier.
template <class Rows>
INLINE int end_draw() {
  if (Rows::Streams && drawing().descent.tokens.size() > 0) {
    const Weights* weights = Rows::stage_tile(drawing().descent.tokens.begin / TileTokens);
    if (warp() == 0) {
      const int token = descend_stage(drawing().descent, weights);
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
