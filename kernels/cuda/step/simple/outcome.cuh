// What a row of a simple round comes to, and how the rows tell each other. A row keeps its draft or not, whatever the
// others do. The first that keeps none is the round's last, and its block draws a token and ends the round.
#pragma once

#include "../open.cuh"
#include "../results.cuh"
#include "row.cuh"

// Outcome is that of the block's row.
struct Outcome {
  float draft_value;
  u32 draft_weight;
  ValuedToken drawn;
  double log_of_total;
  // The block's warps add up their parts of ranks in these. The second is the word of a RankSum.
  u32 draft_rank, rank_sum;
};

SHARED(outcome, Outcome)

// LastRow is the first row that keeps no draft.
struct LastRow {
  u32 row;
  float top;
};

SHARED(last_row, LastRow)

INLINE Board& board() { return team().first->board; }
INLINE Exchange simple_exchange() { return {nullptr, team().tag}; }

// arrive is for a whole block. It tells the team that the block has read the slot and the tag, which may then change.
INLINE void arrive() {
  if (threadIdx.x == 0) simple_exchange().post(board().arrivals + team_rank(), 0);
}

// A host that polls may take its rows back once it sees the code, so every other block must have left by then.
INLINE bool notes_departures() { return grid().host_polls & (team_size() > 1); }

INLINE void post_departure() {
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (verifying().logprobs.present()) release_writes();
  simple_exchange().post(board().departures + team_rank(), 0);
}

// depart is the last thing that a whole block does, once it has read all that it will and written its reports.
INLINE void depart() {
  if (notes_departures()) post_departure();
  leave_team(grid());
  end_thread();
}

// wait_for_departures is for the whole block that is about to write the code.
INLINE void wait_for_departures() {
  if (!notes_departures()) return;
  const bool waits = threadIdx.x < team_size() && threadIdx.x != team_rank();
  simple_exchange().fetch({waits, board().departures + threadIdx.x}, verifying().logprobs.present());
}

// The last warps finish opening the round, beside the first pass over a row.
enum SideWarp : u32 { PoolingWarp = LastWarp - 3, LinkingWarp, CheckingWarp, PreparingWarp };
constexpr u32 FirstWaitingWarp = PoolingWarp - MaxTeamBlocks / 32;

// wait_for_arrivals is for a whole block, of which only a few warps wait.
INLINE void wait_for_arrivals() {
  const u32 block = threadIdx.x - 32 * FirstWaitingWarp;
  if (block - lane() < team_size()) simple_exchange().fetch({block < team_size(), board().arrivals + block});
}

// open_simple_round is for a whole block. One that may end the round, or is the team's first, must wait for all to arrive.
INLINE void open_simple_round(bool waits) {
  if (warp() == LinkingWarp) {
    link_short_chain(placed_tree().last_row);
  } else if (warp() == CheckingWarp) {
    check_own_round(verifying());
  } else if (waits) {
    wait_for_arrivals();
  }
}

// prepare_row is for the PreparingWarp.
INLINE void prepare_row(u32 row) {
  const float value = row + 1 < placed().rows ? SimpleRow::of(row).value_of(node_at(row + 1).token) : Absent;
  const bool has_drafts = placed_tree().last_row > 0;
  if (lane() < 2) draw_random(2 * row + lane(), has_drafts);
  if (lane() != 0) return;
  outcome().draft_value = value;
  outcome().drawn = {NoToken, 0};
  outcome().draft_weight = 0;
  outcome().draft_rank = 0;
  outcome().rank_sum = 0;
}

// is_own_draft_of reports whether this thread has a draft that was made at a row. It needs no links, unless there is a tree.
INLINE bool is_own_draft_of(u32 row) { return own_draft() - 1 < placed().rows - 1 && node_at(own_draft()).parent == row; }

// draft_weight returns that of the draft of the block's row, or 0 if it has none.
INLINE u32 draft_weight(u32 row, float top) {
  return (node_at(row).first_child != 0) & has_mass(top, false) ? simple_weight(outcome().draft_value, top) : 0;
}

// judge_draft is the rule for a row, whose total is 0 if it has no mass. It reports whether the draft is kept.
INLINE bool judge_draft(u32 row, float top, u32 of_draft, u64 total, bool posts) {
  const bool keeps = total != 0 && passes(node_at(row).uniform, double(of_draft), double(total));
  if (posts) simple_exchange().post(board().verdicts + row, u64(__float_as_uint(top)) << 32 | keeps);
  return keeps;
}

// find_last_row is for a warp. It looks among so many rows. If all keep their drafts, it gives that number and the top
// that it was given. The rows after the last may never post.
INLINE void find_last_row(u32 rows, float next_top) {
  const u64 tag = team().tag;
  for (const Note* at = board().verdicts + lane();; let_others_run()) {
    const Note note = lane() < rows ? load_note(at, false) : Note{u64(__float_as_uint(next_top)) << 32, tag};
    const u32 keeping = leading_lanes((note.tag == tag) & (u32(note.word) != 0));
    if (!__shfl_sync(AllLanes, note.tag == tag, keeping % 32)) continue;
    if (lane() == keeping % 32) last_row() = {keeping, __uint_as_float(note.word >> 32)};
    return;
  }
}
