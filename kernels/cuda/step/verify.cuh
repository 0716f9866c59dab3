// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "commit.cuh"
#include "findings.cuh"
#include "open.cuh"
#include "report.cuh"

// draw_randoms is for all warps but the first. It gives each node its two draws.
// No rule reads them before its first window has ended.
INLINE void draw_randoms() {
  ROLLED for (u32 i = thread_from_last(); i < 2 * current().node_count; i += Threads - 32) {
    const bool is_for_token = i % 2 == 1;
    const Purpose purpose = !is_for_token ? ForAcceptance : has_drafts() ? ForToken : ForPlainToken;
    const u64 bits = random_bits(slot().seed, round_counter(), i / 2, purpose);
    if (is_for_token) {
      node_at(i / 2).token_bits = bits;
    } else {
      node_at(i / 2).uniform = uniform(bits);
    }
  }
}

// NoCrew is the crew of a draw whose tiles none has weighed.
constexpr u32 NoCrew = ~0u;

INLINE bool can_be_drawn_from(const Node& node) {
  return (node.totalled == Totalled::ByTile) | (node.totalled == Totalled::ByList);
}

// crew_of_draw returns the crew that weighed the tiles of the rule's draw in the last window.
INLINE u32 crew_of_draw() {
  const Node& node = node_at(decision().row);
  const double beta = decision().residual_beta;
  if (window().is_residual()) {
    return (window().jobs[0].row == decision().row) & (window().beta == beta) ? window().first_crew : NoCrew;
  }
  return (beta == 0) & can_be_drawn_from(node) & window().has(node.p_job) ? node.crew : NoCrew;
}

// Progress is what the team does after a window.
struct Progress {
  bool is_done;
  // If the rule has ended with a draw, this crew makes it.
  u32 crew_of_draw;
};

SHARED(progress, Progress)

// consult is for the first warp, after a window. It runs the rule until that asks for something.
INLINE void consult() {
  const Request request = decision().request;
  const u32 jobs = crew().count;
  if (request == Request::Summarize) {
    const u32 row = window().jobs[min(lane(), jobs - 1)].row;
    const u32 next_row = __shfl_down_sync(AllLanes, row, 1);
    // A row's last job prepares it.
    if (lane() < jobs && (lane() + 1 == jobs || next_row != row)) prepare(node_at(row));
    __syncwarp();
    // The rule would go down the window's rows one by one, for as long as each takes the next.
    const bool takes_next = lane() + 1 < jobs && (next_row == row || node_at(row).taken == next_row);
    const u32 reached = __shfl_sync(AllLanes, row, leading_lanes(takes_next));
    if (lane() == 0) decision().row = reached;
  }
  __syncwarp();
  if (lane() != 0) return;
  if (request != Request::Draw) {
    if (window().is_residual()) decision().answer(window().total);
    decide();
  }
  const Request next = decision().request;
  const u32 drawing_crew = next == Request::Draw ? crew_of_draw() : NoCrew;
  const bool is_done = next == Request::Draw ? drawing_crew != NoCrew : next != Request::Summarize && next != Request::Weigh;
  progress() = {is_done, drawing_crew};
}

// draw_ahead is for one warp, after a window. It begins the draw that the rule would make from this block's job.
template <class Rows>
INLINE void draw_ahead() {
  if (!has_job() || !current().weighs_drafts) return;
  const Job job = window().job;
  const Node& node = node_at(job.row);
  if (job.task == Task::Q || (job.task == Task::P && !can_be_drawn_from(node))) return;
  // Target-only draws from what its drafts leave.
  const u32 without = current().method == Method::TargetOnly ? node.first_child : 0;
  begin_draw<Rows>(node, (job.task == Task::P) & (node.totalled == Totalled::ByList), without);
}

// list_jobs is for the first warp. It fills the window with what the rule's request needs.
template <class Rows>
INLINE void list_jobs() {
  const u32 row = decision().row;
  const bool summarizes = decision().request == Request::Summarize;
  if (!summarizes) {
    const bool can_weigh = Rows::can_weigh(node_at(row));
    __syncwarp();
    if (can_weigh) {
      if (lane() == 0) list_residual<Rows>(row, decision().residual_beta);
      return;
    }
    if (lane() == 0) node_at(row).p_job = 0;
    __syncwarp();
  }
  list_summaries<Rows>(row, summarizes ? grid().window_jobs : 1);
}

// run_rule runs windows until the rule has decided, and a crew has weighed the tiles that it draws from.
template <class Rows>
INLINE void run_rule() {
  if (slot().penalizes) index_seen();
  if (warp() != 0 && current().weighs_drafts) draw_randoms();
  do {
    if (warp() == 0) list_jobs<Rows>();
    __syncthreads();
    run_window<Rows>();
    if (warp() == 0) {
      consult();
    } else if (warp() == 1) {
      draw_ahead<Rows>();
    }
    __syncthreads();
  } while (!progress().is_done);
}

// share_token is an exchange that gives every block the token of the one that has it.
OUTLINE int share_token(bool has_token, int token) {
  meet_team(has_token ? u32(token) : 0, false);
  return int(block_max(threadIdx.x < team_size() ? team_words()[threadIdx.x] : 0));
}

INLINE Emitted failed_with(Code code) { return {code, {}, 0, 0, 0, 0}; }

INLINE Emitted emitted_with(int token) {
  if (decision().request == Request::Fail) return failed_with(decision().code);
  // Only a row that changed while it was read has no token to give.
  if (token == NoToken && decision().request != Request::Keep) return failed_with(BadValue);
  const Node& last = node_at(decision().row);
  const u32 count = last.depth + (token != NoToken);
  return {OK, token == NoToken ? last.finish : finish_after(token, count), count, last.depth, decision().row, token};
}

INLINE void write_results(const VerifyCall& call, u32 round, const Emitted& emitted) {
  // Each kind of result has a warp of its own.
  ROLLED for (u32 i = thread_from_last(); i < call.tokens.width; i += Threads) {
    const u32 row = i < emitted.accepted ? emitted.row_at(i + 1) : 0;
    call.tokens.set_integer(round, i, row != 0 ? node_at(row).token : i < emitted.count ? emitted.last_token : NoToken);
    if (call.path.present()) call.path.cell<int>(round, i) = row - 1;
  }
  if (threadIdx.x == 64) {
    call.counts.cell<int>(round) = emitted.count;
    if (call.finish.present()) call.finish.cell<int>(round) = emitted.finish;
  }
  write_code(call.grid, call.errors, round, emitted.code);
}

// end_round is for the block that writes the results. So many tokens have had their log-probabilities reported.
INLINE void end_round(const VerifyCall& call, Emitted emitted, u32 reported) {
  if (call.logprobs.present()) blank_reports_from(reported);
  write_results(call, own_round(), emitted);
  // A round that emits tokens has had an exchange, so the other blocks have long since read the slot.
  if (emitted.count > 0 && current().stored != nullptr) commit(emitted);
}

// end_without_rule is for a round that has an error, or whose output has ended.
OUTLINE void end_without_rule() {
  end_round(verifying(), {current().code, current().node_count > 0 ? node_at(0).finish : NotFinished, 0, 0, 0, NoToken}, 0);
}

// end_with_reports is for the whole team.
template <class Rows>
OUTLINE void end_with_reports(bool writes, int token) {
  if (decision().request == Request::Draw && team_size() > 1) token = share_token(writes, token);
  if (const Emitted emitted = emitted_with(token); emitted.count > 0) report_tokens<Rows>(emitted);
  const Emitted emitted = emitted_with(token);
  if (writes) end_round(verifying(), emitted, emitted.count);
}

template <class Rows>
INLINE void verify_round(const VerifyCall& call) {
  // Every rule begins by asking for the root's summaries.
  if (threadIdx.x == 0) decision() = {};
  open_round(call, own_round());
  if (current().method == Method::Nothing) {
    if (team_rank() == 0) end_without_rule();
    return;
  }
  run_rule<Rows>();
  const bool draws = decision().request == Request::Draw;
  // The block that has the last token writes the results.
  const bool writes = draws ? crew().index == progress().crew_of_draw && drawing().is_drawer : team_rank() == 0;
  const int token = draws && writes ? end_draw<Rows>() : decision().request == Request::Emit ? decision().token : NoToken;
  if (call.logprobs.present() && slot().report_mode != NoReport) {
    end_with_reports<Rows>(writes, token);
  } else if (writes) {
    end_round(call, emitted_with(token), 0);
  }
}

template <class Rows>
INLINE void verify_step(const VerifyCall& call) {
  join_team(call, verifying());
  verify_round<Rows>(call);
  leave_team(call.grid);
}
