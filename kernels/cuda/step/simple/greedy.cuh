// A simple round that is greedy. Each row has a crew, whose blocks post their best tokens, and the team's first block does
// all the rest.
#pragma once

#include "outcome.cuh"

// first_reaching returns where the first token lies that has a run's top, counted from the start of this lane's first chunk.
INLINE u32 first_reaching(const Run& chunks, float top) {
  uint4 chunk = chunks[RunStrips - 1];
  u32 strip = RunStrips - 1;
#pragma unroll
  for (int i = RunStrips - 2; i >= 0; i--) {
    if (top_of(chunks[i]) < top) continue;
    chunk = chunks[i];
    strip = i;
  }
  return strip * StripTokens + __ffs(places_from(values_in(chunk), top)) - 1;
}

// leave_best_of_share is for a whole block. Each warp leaves the rank of its best token, whose value is +∞ if one is invalid.
INLINE void leave_best_of_share(const SimpleRow& read, Span tiles) {
  float best = Absent;
  u32 token = 0;
  for_each_own_run(read.share(tiles), [&](u32 first_strip, const Run& chunks) {
    const float top = top_of(chunks);
    // Only a lane that has the warp's best so far need look for it.
    if ((top <= best) | (key_of(top) != __reduce_max_sync(AllLanes, key_of(fmaxf(top, best))))) return;
    best = top;
    token = first_strip * StripTokens + first_reaching(chunks, top);
  });
  const u64 rank = warp_max(rank_of(flush(best), tiles.begin * TileTokens + lane() * ChunkTokens + token));
  if (lane() == 0) warp_result_room()[warp()] = rank;
}

// end_greedy_round is for a whole block, once team_words has the rank of each row's best token.
INLINE void end_greedy_round() {
  const u64 rank = team_words()[lane()];
  const u32 row = min(lane(), current().node_count - 1);
  const u32 draft = node_at(row).first_child;
  const bool is_valid = has_mass(ranked_value(rank), false);
  const u32 last = leading_lanes((draft != 0) & is_valid & (ranked_token(rank) == u32(node_at(draft).token)));
  const u64 best = team_words()[last];
  const bool has_token = node_at(last).finish == NotFinished;
  Emitted emitted = emitted_at(last, has_token ? int(ranked_token(best)) : NoToken);
  const float top = ranked_value(best);
  if (has_token & !has_mass(top, false)) emitted = failed_with(top == Absent ? NoTokenAllowed : BadValue);
  end_round(verifying(), emitted, 0);
}

OUTLINE void run_greedy_round() {
  const u32 rows = placed().rows;
  const Crew own = foreseen_crew();
  // The crews that would take q have nothing to do. Such a block posts nothing, so it may as well come late.
  const bool has_q = placed().has_draft_rows;
  const bool is_first = team_rank() == 0;
  const Exchange exchange = simple_exchange();
  if ((own.index >> has_q >= rows) | ((own.index & has_q) != 0)) return;
  if (is_first) open_simple_round(false);
  leave_best_of_share(SimpleRow::of(own.index >> has_q), own.tiles);
  __syncthreads();
  if (warp() == LastWarp) {
    const u64 rank = warp_max(warp_result_room()[lane() % (Threads / 32)]);
    if (lane() == 0) exchange.post(board().tops + team_rank(), rank);
  }
  if (!is_first) return;

  ROLLED for (u32 row = uniform_warp(); row < rows; row += Threads / 32) {
    const u64 rank = warp_max(exchange.fetch({lane() < own.size, board().tops + (row << has_q) * own.size + lane()}));
    if (lane() == 0) team_words()[row] = rank;
  }
  __syncthreads();
  if (current().method == Method::Nothing) {
    end_without_rule();
  } else {
    end_greedy_round();
  }
}
