// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "commit.cuh"
#include "open.cuh"

__shared__ Decision decision;

// start_round opens a round, and clears what the last one left.
OUTLINE void start_round(u32 round) {
  open_round(verifying, round);
  if (threadIdx.x == 0) {
    decision = {};
    emitted.count = 0;
    emitted.accepted = 0;
    emitted.finish = current.node_count > 0 ? node_at(0).finish : NotFinished;
  }
  __syncthreads();
}

// direct is for the first warp. It runs the rule until that asks for something, and opens a window if that is a summary.
OUTLINE void direct() {
  if (lane() == 0) decision.decide();
  __syncwarp();
  if (decision.request == Request::Summarize) open_window(decision.row, grid.window_rows);
}

OUTLINE void weigh_residual() {
  open_draw(decision.row, decision.residual, true);
  weigh_draw();
  const u64 total = block_sum(own_tile_weight());
  if (threadIdx.x != 0) return;
  decision.answer(total);
  current.has_open_residual = true;
}

// run_rule does what the rule asks until it has decided, and the scratch holds the row that is drawn from.
INLINE void run_rule() {
  for (;;) {
    if (warp() == 0) direct();
    __syncthreads();
    const Request request = decision.request;
    if (request != Request::Summarize && request != Request::Weigh && request != Request::Draw) return;
    if (request == Request::Summarize) {
      summarize_window();
      continue;
    }
    if (!has_scratch(decision.row)) summarize_row(decision.row);
    if (request == Request::Draw) return;
    weigh_residual();
  }
}

// last_token returns the token after the drafts that stand, or NoToken. Only the team's first block has it.
OUTLINE int last_token() {
  if (decision.request != Request::Draw) return decision.request == Request::Emit ? decision.token : NoToken;
  const bool weighs = decision.residual.beta == 0 && !node_at(decision.row).p.tiled;
  if (!weighs && team.rank != 0) return NoToken;
  if (decision.residual.beta == 0 || !current.has_open_residual) open_draw(decision.row, decision.residual, weighs);
  if (weighs) weigh_draw();
  if (team.rank != 0) return NoToken;
  return draw_token(random_bits(slot.seed, round_counter(), decision.row, has_drafts() ? ForToken : ForPlainToken));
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
INLINE Code decide_round() {
  if (slot.penalizes) index_seen();
  run_rule();
  if (decision.request == Request::Fail) return decision.code;
  int token = last_token();
  const bool reports = verifying.logprobs.present() && slot.report_mode != NoReport;
  if (reports) {
    token = share_with_team(token);
  } else if (team.rank != 0) {
    return OK;
  }
  // Only a row that changed while it was read has no token to give.
  if (token == NoToken && decision.request != Request::Keep) return BadValue;
  if (threadIdx.x == 0) emit(token);
  __syncthreads();
  if (reports) report_tokens();
  return OK;
}

OUTLINE void write_results(Code code) {
  const VerifyCall& call = verifying;
  const u32 round = current.index;
  // The last warps write the tokens, while the first writes the rest.
  ROLLED for (u32 i = Threads - 1 - threadIdx.x; i < call.tokens.width; i += Threads) {
    call.tokens.set_integer(round, i, i < emitted.count ? emitted.tokens[i] : NoToken);
    if (call.path.present()) call.path.cell<int>(round, i) = i < emitted.accepted ? emitted.rows[i + 1] - 1 : -1;
  }
  if (threadIdx.x == 0) {
    call.counts.cell<int>(round) = emitted.count;
    if (call.finish.present()) call.finish.cell<int>(round) = emitted.finish;
  }
  write_code(call.errors, round, code);
}

INLINE void verify_round(u32 round) {
  if (team.rank == 0 && verifying.logprobs.present()) blank_reports(round);
  start_round(round);
  const Code code = current.method == Method::Nothing ? current.code : decide_round();
  if (team.rank != 0) return;
  write_results(code);
  // A round that emits tokens has had a meeting, so the other blocks have long since read the slot.
  if (emitted.count > 0 && current.stored != nullptr) commit();
}
