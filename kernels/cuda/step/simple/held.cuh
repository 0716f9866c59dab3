// A simple round in a launch that stages its rows. Each row has a crew, whose threads hold its chunks in their registers.
#pragma once

#include "alternatives.cuh"

static_assert(MaxStagedTiles * TileTokens == Threads / 32 * TwoStripTokens, "each warp holds two strips at most");

using Held = uint4[2];

SHARED(crew_top, float)

// pool_held_tops is for one warp, after the barrier that follows leave_warp_top.
INLINE void pool_held_tops(const Crew& own) {
  const Exchange exchange = simple_exchange();
  Note* notes = board().tops + own.index * own.size;
  const int key = block_top_key();
  if (lane() == 0) exchange.post(notes + own.rank, key + 0x80000000u);
  const u32 best = __reduce_max_sync(AllLanes, u32(exchange.fetch({lane() < own.size, notes + lane()})));
  if (lane() == 0) crew_top() = flush(value_of(best - 0x80000000u));
}

// weigh_held is for a warp. A row without mass weighs nothing.
INLINE void weigh_held(const Exchange& strips, u32 first_strip, const Held& chunks, float top) {
  uint4 chunk = chunks[0];
  ROLLED for (u32 i = 0; i < 2; i++) {
    post_strip(strips, first_strip + i, has_mass(top, false) ? weights_in(chunk, top).sum() : 0);
    chunk = chunks[1];
  }
}

// The work area has a list for each warp that holds strips, and then one for each block of the crew.
INLINE BestList* lists_of_warps() { return work_area<BestList>(); }
INLINE BestList* lists_of_blocks() { return lists_of_warps() + Threads / 32; }

INLINE Note* best_notes(u32 block) { return team().first[block].mail[0].notes; }

INLINE void post_own_best(const Crew& own) {
  const u64 rank = merge_lists(lists_of_warps(), own.tiles.size() * TileStrips / 2);
  if (lane() < slot().alternatives) simple_exchange().post(best_notes(team_rank()) + lane(), rank);
}

// pool_best returns what merge_lists does, for the whole row.
INLINE u64 pool_best(u32 first_block, u32 blocks) {
  const Note* notes = best_notes(first_block + min(lane(), blocks - 1));
  static_assert(MaxSimpleAlternatives % 2 == 0);
  ROLLED for (u32 i = 0; i < slot().alternatives; i += 2) {
    const WordPair ranks = simple_exchange().fetch_pair({true, notes + i}, {i + 1 < slot().alternatives, notes + i + 1});
    lists_of_blocks()[lane()][i] = ranks.first;
    lists_of_blocks()[lane()][i + 1] = ranks.second;
  }
  return merge_lists(lists_of_blocks(), blocks);
}

// judge_held_row is for the first two warps, once the strips have been fetched. It sets last_row. A row that keeps its draft
// must learn how the round ends, since one that fails has no reports.
INLINE void judge_held_row(u32 row, const SimpleRow& read, float top, bool is_first) {
  const u32 of_draft = outcome().draft_weight;
  const u64 total = warp_sum(own_stretch_weight(read)) + of_draft;
  if (uniform_warp() == 0) {
    const bool keeps_draft = judge_draft(row, top, of_draft, total, is_first & (lane() == 0));
    find_last_row(keeps_draft ? current().node_count : row, top);
  } else if (wants_reports(verifying()) & is_first & (lane() == 0)) {
    outcome().log_of_total = log_total(total);
  }
}

// report_held_row is for a whole crew. Each of its blocks adds to the rank even if the row turns out to have no report,
// since they may disagree about that if the row is changing.
INLINE void report_held_row(const Crew& own, const Held& chunks, bool holds, u64 best) {
  const Report report = {own_round(), own.index};
  const LastRow last = last_row();
  const bool is_reported = own.index < reported_rows(last);
  const float value = own.index < last.row ? outcome().draft_value : outcome().drawn.value;
  if (holds) {
    u32 rank = __reduce_add_sync(AllLanes, count_reaching(chunks, value));
    const RankSum of_block = {&outcome().rank_sum, own.tiles.size() * TileStrips / 2};
    const u32 blocks_with_tiles = quotient(grid().tiles + own.tiles_each - 1, own.tiles_each);
    const RankSum of_crew = {board().rank_sums + own.index, blocks_with_tiles};
    if (lane() == 0 && of_block.completes(rank) && of_crew.completes(rank)) {
      report.set_rank(is_reported ? int(rank) : NoRank);
      *of_crew.word = 0;
    }
  }
  if (own.rank != 0) return;
  if (threadIdx.x == 32 * PoolingWarp) report.set_logprob(is_reported ? logprob_in_row(value, crew_top()) : Absent);
  if (warp() == ListingWarp) write_lists(report, is_reported ? best : rank_of(Absent, 0), crew_top());
}

INLINE void verify_held_row() {
  const Crew own = foreseen_crew();
  const u32 row = own.index;
  const bool is_first = own.rank == 0;
  arrive();
  if (row >= placed().rows) return;
  const SimpleRow read = SimpleRow::of(row);
  const u32 first_strip = own.tiles.begin * TileStrips + 2 * warp();
  const bool holds = first_strip < own.tiles.end * TileStrips;
  Held chunks;
  if (holds) read_strips(read, first_strip, chunks);
  leave_warp_top(holds ? top_of(chunks) : Absent);
  __syncthreads();

  const bool lists = wants_alternatives();
  if (lists & holds) list_best(lists_of_warps()[warp()], first_strip, chunks[0], chunks[1]);
  if (warp() == PoolingWarp) {
    pool_held_tops(own);
  } else if (warp() == PreparingWarp) {
    prepare_row(row);
  } else {
    open_simple_round(is_first);
  }
  __syncthreads();
  if ((current().method == Method::Nothing) | (row >= current().node_count)) {
    end_without_rows();
    return;
  }

  const float top = crew_top();
  const u32 first_block = row * own.size;
  if (holds) weigh_held(strips_in(first_block), first_strip, chunks, top);
  if (lists & (warp() == ListingWarp)) post_own_best(own);
  // For a rank, every block needs the token. Each draws it for itself, which saves an exchange.
  const bool reports = wants_reports(verifying());
  if (!is_first & !reports) return;
  WordPair strips = {0, 0};
  if (has_stretch(read)) {
    const u32 of_draft = draft_weight(row, top);
    if (threadIdx.x == Threads - 1) outcome().draft_weight = of_draft;
    strips = fetch_strips(strips_in(first_block), read, node_at(row).first_child, of_draft);
  }
  __syncthreads();

  if (has_stretch(read)) draw_from_strips(row, read, top, strips);
  const u64 best = lists & is_first & (warp() == ListingWarp) ? pool_best(first_block, own.size) : 0;
  if (uniform_warp() < 2) judge_held_row(row, read, top, is_first);
  __syncthreads();

  if (reports) report_held_row(own, chunks, holds, best);
  if (is_first & (last_row().row == row)) end_by_row(last_row(), reports ? current().node_count : 0);
}

OUTLINE void run_held_round() {
  verify_held_row();
  depart();
}
