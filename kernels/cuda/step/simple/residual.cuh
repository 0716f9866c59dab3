// How a simple round weighs the strips of a residual, or of p under a filter, and draws from them.
#pragma once

#include "../streamed/queue.cuh"
#include "strips.cuh"

// drawn_rows are those of p and q in the draw. The second is empty if beta is 0.
SHARED(drawn_rows, SimpleRow[2])

// open_residual is for one thread, once the rule has asked for a row's residual, or to draw from it.
INLINE void open_residual(u32 row, double beta) {
  const Node& node = node_at(row);
  const SimpleRow q = SimpleRow::of_q(row);
  drawn_rows()[0] = SimpleRow::of(row);
  drawn_rows()[1] = {q.values, nullptr, beta == 0 ? 0 : q.width};
  draw() = {{node.p.top, slot().target.scale, node.p.cutoff, false},
            {node.q.top, slot().draft.scale, node.q.cutoff, false},
            beta == 0 ? 0 : saturate(beta)};
}

// weights_of_strip is for a warp. It returns the draw's weights of this lane's chunk.
OUTLINE Weights weights_of_strip(u32 strip) {
  const SimpleRow p_row = drawn_rows()[0];
  const SimpleRow q_row = drawn_rows()[1];
  const u32 chunk = 32 * strip + lane();
  auto load = [&](const SimpleRow& row) {
    return chunk < row.width / ChunkTokens ? load_from_row(reinterpret_cast<const uint4*>(row.values) + chunk) : absent_chunk();
  };
  auto is_edge = [&](const SimpleRow& row) { return row.width - chunk * ChunkTokens - 1 < ChunkTokens - 1; };
  uint4 p = load(p_row);
  uint4 q = load(q_row);
  p = keep_pairs(p, chunk < p_row.width / ChunkTokens ? mask_bits(p_row.mask, chunk) : 0, absent_word(BFloat16));
  if (is_edge(p_row) | is_edge(q_row)) {
    if (is_edge(p_row)) p = edge_chunk(p_row, chunk);
    if (is_edge(q_row)) q = edge_chunk(q_row, chunk);
  }
  const Scales of_p = {draw().p.top, draw().p.scale, draw().p.cutoff, false};
  if (!__any_sync(AllLanes, top_of(p) >= of_p.cutoff)) return {};
  Values weights = unrounded_weights(values_in(p), of_p);
  if (draw().beta != 0) {
    const Values subtracted = unrounded_weights(values_in(q), {draw().q.top, draw().q.scale, draw().q.cutoff, false});
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = rintf(weights.of[i]) - draw().beta * rintf(subtracted.of[i]);
  }
  return rounded(weights);
}

// weigh_every_strip is for a whole team, whose warps take the strips in turn.
INLINE void weigh_every_strip(const Exchange& strips) {
  const u32 stride = Threads / 32 * team_size();
  const u32 end = drawn_rows()[0].strips();
  ROLLED for (u32 strip = uniform_warp() * team_size() + team_rank(); strip < end; strip += stride) {
    // The warp's next strip has four lines in each row.
    const SimpleRow& ahead = drawn_rows()[lane() / 4 % 2];
    const u32 token = (strip + stride) * StripTokens + lane() % 4 * (StripTokens / 4);
    if ((token < ahead.width) & (lane() < 8)) prefetch(ahead.values + 2 * token);
    post_strip(strips, strip, weights_of_strip(strip).sum());
  }
}

// weigh_few_strips is for a whole team, and a filter that leaves most strips without weight. Each block first looks
// through its share of p, and then weighs those that reach the cut-off.
OUTLINE void weigh_few_strips(Exchange strips) {
  u16* reaching = work_area<u16>();
  Crew own;
  split_team(own, grid(), team_size());
  const SimpleRow row = drawn_rows()[0];
  const SimpleRow share = row.share(own.tiles);
  const float cutoff = draw().p.cutoff;
  if (threadIdx.x == 0) queue_length() = 0;
  __syncthreads();
  for_each_own_run(share, [&](u32 first_strip, const Run& chunks) {
    u32 places = 0;
#pragma unroll
    for (u32 i = 0; i < RunStrips; i++) places |= u32(top_of(chunks[i]) >= cutoff) << i;
    places = __reduce_or_sync(AllLanes, places);
    if (lane() >= RunStrips) return;
    const u32 strip = own.tiles.begin * TileStrips + first_strip + lane();
    if ((places >> lane() & 1) == 0) {
      strips.post(strips.notes + strip, 0);
      return;
    }
    reaching[atomicAdd(&queue_length(), 1)] = strip;
    const SimpleRow& q = drawn_rows()[1];
#pragma unroll
    for (u32 token = 0; token < StripTokens; token += StripTokens / 4) {
      if (strip * StripTokens + token < q.width) prefetch(q.values + 2 * (strip * StripTokens + token));
    }
  });
  __syncthreads();
  ROLLED for (u32 i = uniform_warp(); i < queue_length(); i += Threads / 32) {
    post_strip(strips, reaching[i], weights_of_strip(reaching[i]).sum());
  }
}

// Looking through a share first pays if each warp has more than so many strips.
constexpr u32 FewStrips = 3;

INLINE void weigh_residual(const Exchange& strips) {
  const bool is_long = drawn_rows()[0].width > FewStrips * Threads * ChunkTokens * team_size();
  if (is_long & (draw().p.cutoff != Absent)) {
    weigh_few_strips(strips);
  } else {
    weigh_every_strip(strips);
  }
}

// draw_from_residual is draw_from_strips for the draw that is open.
INLINE void draw_from_residual(u32 row, u32 without, WordPair strips) {
  descend_to_strip(node_at(row), without, drawn_rows()[0], strips, [](Descent descent) {
    const int token = descend_chunks(descent, weights_of_strip(descent.tokens.begin / StripTokens));
    if (lane() == 0) outcome().drawn.token = token;
  });
}
