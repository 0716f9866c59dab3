// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "commit.cuh"
#include "open.cuh"

__shared__ Decision decision;

// run_rule does what the rule asks until it has decided.
INLINE void run_rule() {
  for (;;) {
    if (threadIdx.x == 0) decision.decide();
    __syncthreads();
    if (decision.request == Request::Summarize) {
      summarize_window(decision.row, grid.window_rows);
    } else if (decision.request == Request::Weigh) {
      Draw draw = open_draw(decision.row, decision.residual);
      weigh_draw(draw);
      const u64 total = block_sum(own_tile_weight(draw.tiles));
      if (threadIdx.x == 0) decision.answer(total);
    } else {
      return;
    }
  }
}

// last_token returns the token after the drafts that stand, or NoToken. Only the team's first block has it.
INLINE int last_token() {
  if (decision.request != Request::Draw) return decision.request == Request::Emit ? decision.token : NoToken;
  Draw draw = open_draw(decision.row, decision.residual);
  if (decision.residual.beta == 0 && !node_at(decision.row).p.tiled) weigh_draw(draw);
  if (team.rank != 0) return NoToken;
  return draw_token(draw, random_bits(slot.seed, round_counter(), decision.row, has_drafts() ? ForToken : ForPlainToken));
}

// share_token is a meeting that gives the first block's token to the whole team.
INLINE int share_token(int token) {
  if (team.rank == 0 && threadIdx.x == 0) team.first->drawn_token = token;
  meet(team);
  return __ldcg(&team.first->drawn_token);
}

// emit lists the drafts that lead to the rule's row, and the token after them. It is for one thread.
INLINE void emit(int token) {
  const Node& last = node_at(decision.row);
  emitted.accepted = last.depth;
  emitted.count = last.depth;
  emitted.finish = last.finish;
  emitted.rows[0] = 0;
  for (u32 row = decision.row; row != 0; row = node_at(row).parent) {
    emitted.tokens[node_at(row).depth - 1] = node_at(row).token;
    emitted.rows[node_at(row).depth] = row;
  }
  if (token == NoToken) return;
  emitted.tokens[emitted.count++] = token;
  emitted.finish = finish_after(token, emitted.count);
}

// decide_round fills in emitted, and returns the round's code. Both count only in the team's first block.
INLINE Code decide_round(const VerifyCall& call, u32 round) {
  run_rule();
  if (decision.request == Request::Fail) return decision.code;
  const bool reports = call.logprobs.present() && slot.report_mode != NoReport;
  int token = last_token();
  if (reports) {
    token = share_token(token);
  } else if (team.rank != 0) {
    return OK;
  }
  // Only a row that changed while it was read has no token to give.
  if (token == NoToken && decision.request != Request::Keep) return BadValue;
  if (threadIdx.x == 0) emit(token);
  __syncthreads();
  if (reports) report_tokens(call, round);
  return OK;
}

INLINE void write_results(const VerifyCall& call, u32 round, Code code) {
  ROLLED for (u32 i = threadIdx.x; i < call.tokens.width; i += Threads) {
    call.tokens.set_integer(round, i, i < emitted.count ? emitted.tokens[i] : NoToken);
    if (call.path.present()) call.path.cell<int>(round, i) = i < emitted.accepted ? emitted.rows[i + 1] - 1 : -1;
  }
  if (threadIdx.x == 0) {
    call.counts.cell<int>(round) = emitted.count;
    if (call.finish.present()) call.finish.cell<int>(round) = emitted.finish;
  }
  write_code(call.errors, round, code);
}

INLINE void verify_round(const VerifyCall& call, u32 round) {
  const Place place = find_place(call, round);
  if (team.rank == 0 && call.logprobs.present()) blank_reports(call, round);
  const Round opened = open_round(call, place);
  const bool has_slot = opened.code == OK && place.slot != NoSlot;
  if (threadIdx.x == 0) {
    current = opened;
    decision = {};
    emitted.count = 0;
    emitted.accepted = 0;
    emitted.finish = has_slot ? node_at(0).finish : NotFinished;
  }
  __syncthreads();
  const Code code = opened.method == Method::Nothing ? opened.code : decide_round(call, round);
  if (team.rank != 0) return;
  write_results(call, round, code);
  // A round that emits tokens has had a meeting, so the other blocks have long since read the slot.
  if (code == OK && emitted.count > 0 && place.commits) commit(grid.slots[place.slot]);
}
