// A simple round in a launch that streams its rows. Each block counts a row alone, and the whole team weighs the last.
#pragma once

#include "../streamed/table.cuh"
#include "counted_row.cuh"

// own_counted is the row whose counts are in the work area.
SHARED(own_counted, CountedRow)

// The first warps have the least to weigh, so these see to a row's verdict and its report.
enum CountedWarp : u32 { JudgingWarp, FindingWarp, ReportingWarp };

// judge_counted_row is for a whole block, after count_row.
INLINE void judge_counted_row(u32 row, CountedRow counted) {
  const SimpleRow read = SimpleRow::of(row);
  const bool reports = wants_reports(verifying());
  const u64 of_warp = warp_sum(own_total(read, counted));
  if (lane() == 0) warp_result_room()[warp()] = of_warp;
  if (threadIdx.x == 32 * JudgingWarp) {
    outcome().draft_weight = draft_weight(row, counted.top);
    own_counted() = counted;
  }
  if (wants_alternatives() & (warp() == ListingWarp)) choose_strips(read.strips());
  __syncthreads();
  if ((uniform_warp() == JudgingWarp) | (uniform_warp() == ReportingWarp)) {
    const u64 total = warp_sum(lane() < Threads / 32 ? warp_result_room()[lane()] : 0);
    if (threadIdx.x == 32 * JudgingWarp) judge_draft(row, counted.top, outcome().draft_weight, total, true);
    if (reports & (threadIdx.x == 32 * ReportingWarp)) outcome().log_of_total = log_total(total);
  }
  if (wants_alternatives()) list_chosen_strips(read);
  if (!reports | (outcome().draft_weight == 0)) return;
  const u32 rank = rank_in_warp(read, counted, OwnCounts::read(), outcome().draft_value);
  if ((lane() == 0) & (rank != 0)) atomicAdd(&outcome().draft_rank, rank);
}

// report_counted_row is for the ReportingWarp. It leaves out a token that is yet to be drawn.
INLINE void report_counted_row(u32 row, float top) {
  const Report report = {own_round(), row};
  write_lists(report, slot().alternatives > 0 ? merge_lists(lists_of_strips(), slot().alternatives) : 0, top);
  if ((lane() == 0) & (row < last_row().row)) report.set_token(logprob_in_row(outcome().draft_value, top), outcome().draft_rank);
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
  if (warp() == FindingWarp) find_last_row(min(first_row + team_size(), current().node_count), Absent);
  __syncthreads();
  const bool reports = is_judged & (row <= last_row().row) & wants_reports(verifying());
  if (reports & (warp() == ReportingWarp)) report_counted_row(row, counted.top);
  return true;
}

// weigh_without_table is for a warp.
OUTLINE void weigh_without_table(u32 strip) {
  const LastRow last = last_row();
  post_strip(strips_in(0), strip, weights_in(own_chunk_of(SimpleRow::of(last.row), strip), last.top).sum());
}

// weigh_last_row is for a whole team, and takes the work area for a table. The first runs are read while that is being
// filled. The last warps take the first of them, and the first warps the strips that are left over.
INLINE void weigh_last_row(const SimpleRow& read, float top) {
  using Weigher = TableFor<false>;
  const Scales scales = {top, slot().target.scale, Absent, false};
  const bool has_table = is_within_limit(top, scales.scale);
  const u32 whole_strips = read.width / (RunStrips * StripTokens) * RunStrips;
  u32 first_strip = ((LastWarp - uniform_warp()) * team_size() + team_rank()) * RunStrips;
  // The zeros and the loop's break show that no chunk is needed across a call. Else the compiler spills them.
  Run chunks = {};
  if (first_strip < whole_strips) read_whole_strips(read, first_strip, chunks);
  if (has_table) Weigher::fill(work_area<u32>(), scales, false);
  const Weigher table(work_area<u32>(), scales);
  __syncthreads();
  ROLLED while (first_strip < whole_strips) {
    u64 sums[RunStrips];
    bool are_found = has_table;
#pragma unroll
    for (u32 i = 0; i < RunStrips; i++) {
      Weights weights;
      are_found &= table.look_up(chunks[i], weights);
      sums[i] = weights.sum();
    }
    if (__all_sync(AllLanes, are_found)) {
#pragma unroll
      for (u32 i = 0; i < RunStrips; i++) post_strip(strips_in(0), first_strip + i, sums[i]);
    } else {
      ROLLED for (u32 i = 0; i < RunStrips; i++) weigh_without_table(first_strip + i);
    }
    first_strip += Threads / 32 * team_size() * RunStrips;
    if (first_strip >= whole_strips) break;
    read_whole_strips(read, first_strip, chunks);
  }
  const u32 edge_strip = whole_strips + uniform_warp() * team_size() + team_rank();
  if (edge_strip < read.strips()) weigh_without_table(edge_strip);
}

// blank_own_reports is for the ReportingWarp. It takes back any that the block wrote before the round failed.
INLINE void blank_own_reports(u32 first_position) {
  ROLLED for (u32 position = team_rank(); position < verifying().tokens.width; position += team_size()) {
    if (position >= first_position) Report{own_round(), position}.blank();
  }
}

// draw_last_token is for a whole team, which has found the last row among those from one on.
INLINE void draw_last_token(u32 first_row) {
  const LastRow last = last_row();
  const SimpleRow read = SimpleRow::of(last.row);
  const bool draws = ends_with_draw(last.row) & has_mass(last.top, false);
  const bool ends_round = last.row == first_row + team_rank();
  const bool reports = wants_reports(verifying());
  // The table takes the place of the counts. They wait in the block's mail, which no other reads in a simple round.
  uint4* mail = team().first[team_rank()].mail[0].vectors;
  u32 used = 0;
  if (ends_round & reports) {
    const OwnCounts counts = OwnCounts::read();
    counts.put_aside(mail);
    used = counts.used();
    __syncthreads();
  }
  if (draws) weigh_last_row(read, last.top);
  if (verifying().logprobs.present() & (warp() == ReportingWarp)) blank_own_reports(reports ? reported_rows(last) : 0);
  if (!ends_round) return;

  const bool fetches = draws & has_stretch(read);
  WordPair strips = {0, 0};
  if (fetches) strips = fetch_strips(strips_in(0), read, node_at(last.row).first_child, outcome().draft_weight);
  __syncthreads();
  if (fetches) draw_from_strips(last.row, read, last.top, strips);
  const OwnCounts counts = OwnCounts::take_back(mail, used);
  __syncthreads();
  if (draws & reports) {
    const Report report = {own_round(), last.row};
    u32 rank = rank_in_warp(read, own_counted(), counts, outcome().drawn.value);
    if (lane() == 0 && RankSum{&outcome().rank_sum, Threads / 32}.completes(rank)) report.set_rank(rank);
    if (threadIdx.x == 32 * ReportingWarp) report.set_logprob(logprob_in_row(outcome().drawn.value, last.top));
  }
  end_by_row(last, verifying().tokens.width);
}

OUTLINE void end_counted_round(u32 first_row) {
  draw_last_token(first_row);
  depart();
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
  depart();
}
