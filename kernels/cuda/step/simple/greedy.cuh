// A simple round that is greedy. Each row that is read has a crew, whose blocks post their best tokens. The team's first
// block ends the round.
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

// post_best_of_share is for a whole block. It posts the rank of its best token, whose value is +∞ if one is invalid.
INLINE void post_best_of_share(const SimpleRow& read, Span tiles) {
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
  __syncthreads();
  if (warp() != LastWarp) return;
  const u64 of_block = warp_max(warp_result_room()[lane() % (Threads / 32)]);
  const Exchange exchange = team_exchange();
  if (lane() == 0) exchange.post(exchange.place(team_rank(), 0), of_block);
}

// fetch_bests is for a whole block. It gives team_words the ranks that some crews have posted, which lie so many blocks apart.
INLINE void fetch_bests(u32 crews, u32 blocks_apart) {
  const Exchange exchange = team_exchange();
  ROLLED for (u32 i = uniform_warp(); i < crews; i += Threads / 32) {
    const u64 rank = warp_max(exchange.fetch({lane() < foreseen_crew().size, exchange.place(i * blocks_apart + lane(), 0)}));
    if (lane() == 0) team_words()[i] = rank;
  }
}

// end_greedy_round is for a whole block. It takes the row that the drafts lead to, and the rank of its best token.
INLINE void end_greedy_round(u32 last, u64 best) {
  const bool has_token = node_at(last).finish == NotFinished;
  Emitted emitted = emitted_at(last, has_token ? int(ranked_token(best)) : NoToken);
  const float top = ranked_value(best);
  if (has_token & !has_mass(top, false)) emitted = failed_with(top == Absent ? NoTokenAllowed : BadValue);
  end_round(verifying(), emitted, 0);
}

// A chain has a crew for each of its rows.
OUTLINE void run_greedy_chain() {
  const u32 rows = placed().rows;
  const Crew own = foreseen_crew();
  // The crews that would take q have nothing to do. Such a block posts nothing, so it may as well come late.
  const bool has_q = placed().has_draft_rows;
  const bool is_first = team_rank() == 0;
  if ((own.index >> has_q >= rows) | ((own.index & has_q) != 0)) return;
  if (is_first) open_simple_round(false);
  post_best_of_share(SimpleRow::of(own.index >> has_q), own.tiles);
  if (!is_first) return;
  fetch_bests(rows, own.size << has_q);
  __syncthreads();
  if (current().method == Method::Nothing) return end_without_rule();

  const u64 rank = team_words()[lane()];
  const u32 draft = node_at(min(lane(), current().node_count - 1)).first_child;
  const bool is_valid = has_mass(ranked_value(rank), false);
  const u32 last = leading_lanes((draft != 0) & is_valid & (ranked_token(rank) == u32(node_at(draft).token)));
  end_greedy_round(last, team_words()[last]);
}

// Followed is the last row of a window that the drafts lead to, the rank of its best token, and the draft that has it, or 0.
struct Followed {
  u32 row;
  u64 best;
  u32 taken;
};

// follow_window is for a whole team. Its crews read a row, and those that first children lead to from there.
INLINE Followed follow_window(u32 first_row) {
  const u32 crews = grid().window_jobs;
  const u32 row = first_descendant(first_row, min(lane(), crews - 1));
  const u32 own_row = __shfl_sync(AllLanes, row, foreseen_crew().index);
  post_best_of_share(own_row != MaxNodes ? SimpleRow::of(own_row) : SimpleRow{nullptr, nullptr, 0}, foreseen_crew().tiles);
  fetch_bests(crews, foreseen_crew().size);
  end_team_exchange();

  const u64 rank = team_words()[lane()];
  const bool is_valid = (lane() < crews) & (row != MaxNodes) & has_mass(ranked_value(rank), false);
  const u32 first_child = is_valid ? node_at(row).first_child : 0;
  const u32 taken = sibling_with(first_child, ranked_token(rank));
  const u32 last = leading_lanes((lane() + 1 < crews) & (taken != 0) & (taken == first_child));
  return {__shfl_sync(AllLanes, row, last), team_words()[last], __shfl_sync(AllLanes, taken, last)};
}

// A tree takes another window whenever the drafts lead out of one, so all its blocks follow them.
OUTLINE void run_greedy_tree() {
  if (foreseen_crew().index >= grid().window_jobs) return;
  grow_tree(placed().rows, placed().padded_width, false);
  if (warp() == CheckingWarp) check_own_round(verifying());
  Followed followed = {};
  do {
    followed = follow_window(followed.taken);
  } while (followed.taken != 0);
  if (team_rank() != 0) return;
  if (current().method == Method::Nothing) return end_without_rule();
  end_greedy_round(followed.row, followed.best);
}
