// A simple round that has a filter and no q, in a launch that stages its rows. Each row has a crew, which searches for
// its cut-off as in any staged round. The crew's first block then judges the draft, and draws a token.
#pragma once

#include "../staged.cuh"
#include "ending.cuh"
#include "residual.cuh"

// open_listed_law is for the first thread. It sets what a search needs.
INLINE void open_listed_law() {
  main_law().sampling = slot().target;
  main_law().type = BFloat16;
  main_law().has_edits = false;
  crew().tag = team().tag;
  clear_shortlist();
}

// stage_simple_row is for a whole block, and finishes opening the round. It returns the row's top.
INLINE float stage_simple_row(u32 row) {
  const Span tiles = foreseen_crew().tiles;
  float top = Absent;
  if (2 * warp() < tiles.size() * TileStrips) {
    uint4 chunks[2];
    read_strips(SimpleRow::of(row), tiles.begin * TileStrips + 2 * warp(), chunks);
    top = top_of(chunks);
    staged_values()[64 * warp() + lane()] = values_in(chunks[0]);
    staged_values()[64 * warp() + 32 + lane()] = values_in(chunks[1]);
  }
  if (warp() == PreparingWarp) {
    prepare_row(row);
  } else {
    open_simple_round(false);
  }
  if (threadIdx.x == 0) open_listed_law();
  return pool_staged_top(top, slot().target.top_k != 0);
}

// draw_beyond_list is for a whole crew, whose filters leave many tokens. In its first block it returns the row's total,
// and one warp sets the outcome's token.
OUTLINE u64 draw_beyond_list(u32 row, float top, float cutoff, u32 of_draft) {
  const Exchange strips = strips_in(team_rank() - crew().rank);
  const Scales scales = {top, slot().target.scale, cutoff, false};
  ROLLED for (u32 i = threadIdx.x; i < staged_chunks().size(); i += Threads) {
    post_strip(strips, (staged_chunks().begin + i) / 32, weights_of(Values(staged_values()[i]), scales));
  }
  if (crew().rank != 0) return 0;
  if (threadIdx.x == 0) {
    node_at(row).p = {top, cutoff, 0};
    open_residual(row, 0);
  }
  const SimpleRow read = SimpleRow::of(row);
  const u32 draft = node_at(row).first_child;
  const WordPair weights = has_stretch(read) ? fetch_strips(strips, read, draft, of_draft) : WordPair{0, 0};
  __syncthreads();
  if (has_stretch(read)) draw_from_residual(row, draft, weights);
  return warp_sum(own_stretch_weight(read)) + of_draft;
}

OUTLINE void run_listed_round() {
  const u32 row = foreseen_crew().index;
  arrive();
  if (row >= placed().rows) return;
  const float top = stage_simple_row(row);
  if ((current().method == Method::Nothing) | (row >= current().node_count)) {
    wait_for_arrivals();
    __syncthreads();
    end_without_rows();
    return;
  }

  const bool is_valid = has_mass(top, false);
  Searched searched = {min_p_cutoff(top, slot().target.floor), false, 0};
  if (is_valid & has_search(slot().target)) searched = search_cutoff<Staged>(top, 0);
  const bool are_few = searched.are_few();
  const u32 of_draft = outcome().draft_value >= searched.cutoff ? draft_weight(row, top) : 0;
  if (is_valid & !are_few) searched.total = draw_beyond_list(row, top, searched.cutoff, of_draft);
  if (crew().rank != 0) return;

  if (warp() == 0) {
    if (lane() == 0) judge_draft(row, top, of_draft, searched.total, true);
  } else if (warp() == 1) {
    find_last_row(row);
  } else if ((warp() == 2) & are_few) {
    const int token = listed_token(node_at(row), searched.cutoff);
    if (lane() == 0) outcome().drawn.token = token;
  } else {
    wait_for_arrivals();
  }
  __syncthreads();
  if ((last_row().row != row) | outcome().keeps_draft) return;
  report_other_rows(row, top, crew().size);
  end_simple_round(row, top, crew().size);
}
