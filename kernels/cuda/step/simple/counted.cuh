// A simple round in a launch that streams its rows. Each block counts a row alone, and the whole team weighs the last.
#pragma once

#include "../streamed/table.cuh"
#include "counted_row.cuh"
#include "ending.cuh"

// own_counted is the row whose counts are in the work area.
SHARED(own_counted, CountedRow)

// judge_counted_row is for a whole block, after count_row.
INLINE void judge_counted_row(u32 row, CountedRow counted) {
  const SimpleRow read = SimpleRow::of(row);
  const bool reports = wants_reports(verifying());
  const u32 used = used_vectors();
  const u64 of_warp = warp_sum(own_total(read, counted, used));
  if (lane() == 0) warp_result_room()[warp()] = of_warp;
  if (reports & (outcome().draft_value != Absent)) add_to_rank(own_rank(read, counted, used, outcome().draft_value));
  if (wants_alternatives() & (warp() == ListingWarp)) choose_strips(read.strips());
  __syncthreads();
  if (wants_alternatives()) list_chosen_strips(read);
  if (warp() != 0) return;
  const u64 total = warp_sum(lane() < Threads / 32 ? warp_result_room()[lane()] : 0);
  if (lane() != 0) return;
  const bool keeps_draft = judge_draft(row, counted.top, draft_weight(row, counted.top), total, true);
  own_counted() = counted;
  if (!reports) return;
  outcome().log_of_total = log_total(total);
  if (keeps_draft) {
    find_logprob(counted.top);
    post_report(row);
  }
  outcome().own_rank = 0;
}

// judge_rows is for a whole team, whose work areas are clear. It takes a row for each block, from one on, and then sets
// last_row. It reports false if the round has no rule to run.
OUTLINE bool judge_rows(u32 first_row) {
  const u32 row = first_row + team_rank();
  const bool has_row = row < placed().rows;
  if (first_row == 0) arrive();
  if (warp() == PreparingWarp) {
    if (has_row) prepare_row(row);
  } else if (first_row == 0) {
    open_simple_round(has_row);
  }
  const CountedRow counted = count_row(has_row ? SimpleRow::of(row) : SimpleRow{nullptr, nullptr, 0});
  if (current().method == Method::Nothing) return false;
  const bool is_judged = row < current().node_count;
  if (is_judged) judge_counted_row(row, counted);
  if (warp() == 1) find_last_row(min(first_row + team_size(), current().node_count));
  __syncthreads();
  if (is_judged & wants_alternatives() & (warp() == LastWarp)) {
    post_alternatives(row, merge_lists(lists_of_strips(), slot().alternatives), counted.top);
  }
  return true;
}

OUTLINE Weights weights_without_table(uint4 chunk, float top) { return weights_in(chunk, top); }

// weigh_last_row is for a whole team, and takes the work area for a table. It begins with the edge, which is slow to read.
INLINE void weigh_last_row(const SimpleRow& read, float top) {
  using Weigher = TableFor<false>;
  const Scales scales = {top, slot().target.scale, Absent, false};
  const bool has_table = is_within_limit(top, scales.scale);
  const Weigher table(work_area<u32>(), scales);
  const u32 runs = (read.strips() + RunStrips - 1) / RunStrips;
  const Exchange strips = strips_in(0);
  if (has_table) Weigher::fill(work_area<u32>(), scales, false);
  __syncthreads();
  ROLLED for (u32 turn = uniform_warp() * team_size() + team_rank(); turn < runs; turn += Threads / 32 * team_size()) {
    const u32 first_strip = (runs - 1 - turn) * RunStrips;
    uint4 chunks[RunStrips];
    read_strips(read, first_strip, chunks);
#pragma unroll
    for (u32 i = 0; i < RunStrips; i++) {
      Weights weights;
      const bool is_found = table.look_up(chunks[i], weights);
      post_strip(strips, first_strip + i, has_table & is_found ? weights : weights_without_table(chunks[i], top));
    }
  }
}

// end_counted_round is for a whole team, which has found the last row among those from one on.
OUTLINE void end_counted_round(u32 first_row) {
  const LastRow last = last_row();
  const SimpleRow read = SimpleRow::of(last.row);
  const bool draws = ends_with_draw(last.row) & has_mass(last.top, false);
  const bool ends_round = last.row == first_row + team_rank();
  // The counts wait in the block's mail, which no other reads in a simple round.
  uint4* mail = team().first[team_rank()].mail[0].vectors;
  u32 used = 0;
  if (ends_round & wants_reports(verifying())) {
    used = used_vectors();
    copy_counts(mail, work_area<uint4>(), used);
    __syncthreads();
  }
  if (draws) weigh_last_row(read, last.top);
  if (!ends_round) return;

  const bool fetches = draws & has_stretch(read);
  WordPair strips = {0, 0};
  if (fetches) strips = fetch_strips(strips_in(0), read, node_at(last.row).first_child, draft_weight(last.row, last.top));
  __syncthreads();
  if (fetches) draw_from_strips(last.row, read, last.top, strips);
  report_other_rows(last.row, last.top, 1);
  copy_counts(work_area<uint4>(), mail, used);
  __syncthreads();
  if (draws & wants_reports(verifying())) {
    add_to_rank(own_rank(read, own_counted(), used, outcome().drawn.value));
    if (threadIdx.x == Threads - 1) find_logprob(last.top);
    __syncthreads();
  }
  end_simple_round(last.row, last.top, 1);
}

OUTLINE void open_next_rows(u32 first_row) {
  const u32 row = first_row + team_rank();
  if ((warp() == 0) & (row < placed().rows)) SimpleRow::of(row).prefetch(ForeseenBytes);
  clear_work_area();
  __syncthreads();
}

// run_counted_round goes on to the next rows only if all the drafts so far are kept.
INLINE void run_counted_round() {
  for (u32 first_row = 0; judge_rows(first_row); first_row += team_size()) {
    if (last_row().row < first_row + team_size()) {
      end_counted_round(first_row);
      return;
    }
    open_next_rows(first_row + team_size());
  }
  end_without_rows();
}
