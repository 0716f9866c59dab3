// A simple round that is greedy. Each block chooses the best token of its share.
#pragma once

#include "following.cuh"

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

// choose_best is for a whole block. The top is +∞ if a value is invalid.
INLINE void choose_best(u32 row) {
  const Span tiles = foreseen_crew().tiles;
  float best = Absent;
  u32 token = 0;
  for_each_own_run(SimpleRow::of(row).share(tiles), [&](u32 first_strip, const Run& chunks) {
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
  if (lane() == 0) post_choice(of_block);
}

// run_greedy_chain is for a chain that has a crew for each of its rows. Only the first block need follow its drafts.
OUTLINE void run_greedy_chain() {
  const u32 rows = placed().rows;
  const Crew own = foreseen_crew();
  // The crews that would take q have nothing to do. Such a block posts nothing, so it may as well come late.
  const bool has_q = placed().has_draft_rows;
  const bool is_first = team_rank() == 0;
  if ((own.index >> has_q >= rows) | ((own.index & has_q) != 0)) return;
  if (is_first) open_simple_round(false);
  choose_best(own.index >> has_q);
  if (!is_first) return;
  fetch_choices(rows, own.size << has_q);
  __syncthreads();
  if (current().method == Method::Nothing) return end_without_rule();

  const u64 choice = team_words()[lane()];
  const u32 draft = node_at(min(lane(), current().node_count - 1)).first_child;
  const bool is_valid = has_mass(ranked_value(choice), false);
  const u32 last = leading_lanes((draft != 0) & is_valid & (ranked_token(choice) == u32(node_at(draft).token)));
  end_with_choice(last, team_words()[last]);
}

OUTLINE void follow_greedily() { follow_drafts(choose_best); }
