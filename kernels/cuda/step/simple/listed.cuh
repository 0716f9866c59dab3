// A simple round that has a filter and no q, in a launch that stages its rows. A row's crew searches for its cut-off as in
// any staged round. The crew's first block then judges the drafts, and draws a token.
#pragma once

#include "../staged.cuh"
#include "following.cuh"
#include "residual.cuh"

// open_listed_law is for the first thread. It sets what a search needs.
INLINE void open_listed_law() {
  main_law().sampling = slot().target;
  main_law().type = BFloat16;
  main_law().has_edits = false;
  crew().tag = team().tag;
  clear_shortlist();
}

static_assert(LinkingWarp > HandFetchers, "the warps that open a round fetch no hands");

// stage_simple_row is for a whole block. It returns the row's top. prepare gives work to the last warps.
template <class Prepare>
INLINE float stage_simple_row(u32 row, Prepare prepare) {
  const Span tiles = foreseen_crew().tiles;
  float top = Absent;
  if (2 * warp() < tiles.size() * TileStrips) {
    uint4 chunks[2];
    read_strips(SimpleRow::of(row), tiles.begin * TileStrips + 2 * warp(), chunks);
    top = top_of(chunks);
    staged_values()[64 * warp() + lane()] = values_in(chunks[0]);
    staged_values()[64 * warp() + 32 + lane()] = values_in(chunks[1]);
  }
  if (threadIdx.x == 0) open_listed_law();
  return pool_staged_top(top, slot().target.top_k != 0, prepare);
}

// draw_beyond_list is for a whole crew, whose filters leave many tokens. It takes the weight of the row's first draft.
// In the first block it returns the total of all tokens but the drafts, and one warp sets the outcome's token.
OUTLINE u64 draw_beyond_list(u32 row, float top, float cutoff, u32 of_draft) {
  const Exchange strips = strips_in(team_rank() - crew().rank);
  const Scales scales = {top, slot().target.scale, cutoff, false};
  ROLLED for (u32 i = threadIdx.x; i < staged_chunks().size(); i += Threads) {
    post_strip(strips, (staged_chunks().begin + i) / 32, weights_of(Values(staged_values()[i]), scales).sum());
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
  return warp_sum(own_stretch_weight(read));
}

INLINE void verify_listed_row() {
  const u32 row = foreseen_crew().index;
  arrive();
  if (row >= placed().rows) return;
  const float top = stage_simple_row(row, [&] {
    if (warp() == PreparingWarp) {
      prepare_row(row);
    } else {
      open_simple_round(false);
    }
  });
  if ((current().method == Method::Nothing) | (row >= current().node_count)) {
    wait_for_arrivals();
    __syncthreads();
    end_without_rows();
    return;
  }

  const bool is_valid = has_mass(top, false);
  Searched searched = is_valid ? Staged::search(top) : Searched{};
  const bool are_few = searched.are_few();
  auto of_draft = [&] { return outcome().draft_value >= searched.cutoff ? draft_weight(row, top) : 0; };
  if (is_valid & !are_few) searched.total = of_draft() + draw_beyond_list(row, top, searched.cutoff, of_draft());
  if (crew().rank != 0) return;

  bool keeps_draft = false;
  if (warp() == 0) {
    keeps_draft = judge_draft(row, top, of_draft(), searched.total, lane() == 0);
  } else if (warp() == 1) {
    find_last_row(row, top);
  } else if ((warp() == 2) & are_few) {
    const int token = listed_token(node_at(row), searched.cutoff);
    if (lane() == 0) outcome().drawn.token = token;
  } else {
    wait_for_arrivals();
  }
  if (__syncthreads_or(keeps_draft) || last_row().row != row) return;
  end_by_row(last_row(), 0);
}

// run_listed_chain is for a chain that has a crew for each of its rows.
OUTLINE void run_listed_chain() {
  verify_listed_row();
  depart();
}

// total_with_drafts takes the total of a row's other tokens.
INLINE u64 total_with_drafts(const Node& node, u64 total) {
  ROLLED for (u32 child = node.first_child; child != 0; child = node_at(child).sibling) total += node_at(child).target_weight;
  return total;
}

// choose_by_list is for a whole crew. Its first block chooses the draft that the row keeps, or else draws a token.
INLINE void choose_by_list(u32 row) {
  const bool has_draft = is_own_draft_of(row);
  const float value = has_draft ? SimpleRow::of(row).value_of(node_at(own_draft()).token) : Absent;
  const float top = stage_simple_row(row, [&] {
    if (warp() != PreparingWarp) return;
    const bool has_drafts = placed_tree().last_row > 0;
    if (lane() < 2) draw_random(2 * row + lane(), has_drafts);
    if (lane() == 0) outcome().drawn.token = NoToken;
  });
  const bool is_valid = has_mass(top, false);
  const Searched searched = is_valid ? Staged::search(top) : Searched{};
  if (has_draft) node_at(own_draft()).target_weight = is_valid & (value >= searched.cutoff) ? simple_weight(value, top) : 0;
  __syncthreads();

  Node& node = node_at(row);
  const bool are_few = searched.are_few();
  u64 total = searched.total;
  if (is_valid & !are_few) {
    const u32 of_first = node.first_child != 0 ? node_at(node.first_child).target_weight : 0;
    total = total_with_drafts(node, draw_beyond_list(row, top, searched.cutoff, of_first));
    __syncthreads();
  }
  if (uniform_warp() != 0) return;
  if (lane() == 0) node.p.total = total;
  __syncwarp();
  const bool is_first = crew().rank == 0;
  const u32 kept = is_valid & is_first ? passing_child(node) : 0;
  int token = kept != 0 ? node_at(kept).token : outcome().drawn.token;
  if (is_first & are_few & (kept == 0)) token = listed_token(node, searched.cutoff);
  if (lane() == 0) post_choice(is_first ? rank_of(top, token) : NoChoice);
}

OUTLINE void follow_by_lists() { follow_drafts(choose_by_list); }
