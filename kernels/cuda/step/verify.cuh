// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "commit.cuh"
#include "findings.cuh"
#include "open.cuh"
#include "report.cuh"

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

// advance is for one thread. It runs the rule until that asks for something.
INLINE Progress advance() {
  if (decision().request != Request::Draw) {
    if (window().is_residual()) decision().answer(window().total);
    decide();
  }
  const Request next = decision().request;
  const u32 drawing_crew = next == Request::Draw ? crew_of_draw() : NoCrew;
  const bool is_done = next == Request::Draw ? drawing_crew != NoCrew : next != Request::Summarize && next != Request::Weigh;
  return {is_done, drawing_crew};
}

// end_following is advance for the commonest case: a rule that reads no q has come to a valid row of the window, and
// takes none of its drafts.
INLINE Progress end_following(const Node& node) {
  const bool draws = current().method == Method::TargetOnly;
  const u32 drawing_crew = draws & can_be_drawn_from(node) ? node.crew : NoCrew;
  decision().request = draws ? Request::Draw : Request::Emit;
  decision().token = node.winner;
  return {bool(!draws | (drawing_crew != NoCrew)), drawing_crew};
}

// consult is for the first warp, after a window. It fills in progress.
INLINE void consult() {
  const u32 jobs = crew().count;
  const u32 row = window().jobs[min(lane(), jobs - 1)].row;
  const u32 next_row = window().jobs[min(lane() + 1, jobs - 1)].row;
  const bool has_summarized = decision().request == Request::Summarize;
  // A row's last job prepares it.
  const bool prepares = has_summarized & (lane() < jobs) & ((lane() + 1 == jobs) | (next_row != row));
  const u32 taken = prepares ? prepare(node_at(row)) : 0;
  __syncwarp();
  // The rule would go down the window's rows one by one, for as long as each takes the next.
  if (lane() != leading_lanes((lane() + 1 < jobs) & ((next_row == row) | (taken == next_row)))) return;
  if (has_summarized) decision().row = row;
  const bool ends = has_summarized & !current().reads_q & node_at(row).is_valid & (taken == 0);
  progress() = ends ? end_following(node_at(row)) : advance();
}

// draw_ahead is for one warp, after a window. It begins the draw that the rule would make from this block's job.
template <class Rows>
INLINE void draw_ahead() {
  if (!has_job() || !current().weighs_drafts) return;
  const Job job = window().job;
  const Node& node = node_at(job.row);
  if (job.task == Task::Q || (job.task == Task::P && node.totalled != Totalled::ByTile)) return;
  // Target-only draws from what its drafts leave.
  const u32 without = current().method == Method::TargetOnly ? node.first_child : 0;
  begin_draw<Rows>(node, without);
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
  const u32 most_jobs = summarizes ? grid().window_jobs : 1;
  list_summaries<Rows>(Outline(current()), row, node_at(row).p_job != 0, window().next_job, most_jobs);
}

// run_rule runs windows until the rule has decided, and a crew has weighed the tiles that it draws from.
template <class Rows>
INLINE void run_rule() {
  for (;;) {
    run_window<Rows>(Role::Target);
    if (warp() == 0) {
      consult();
    } else if (warp() == 1) {
      draw_ahead<Rows>();
    }
    __syncthreads();
    if (progress().is_done) return;
    if (warp() == 0) list_jobs<Rows>();
    __syncthreads();
  }
}

INLINE Emitted failed_with(Code code) { return {code, {}, 0, 0, 0, 0}; }

INLINE Emitted emitted_with(int token) {
  const Request request = decision().request;
  const Node& last = node_at(decision().row);
  const u32 count = last.depth + (token != NoToken);
  const Finish finish = finish_after(token, count);
  if (request == Request::Fail) return failed_with(decision().code);
  // Only a row that changed while it was read has no token to give.
  if ((token == NoToken) & (request != Request::Keep)) return failed_with(BadValue);
  return {OK, token == NoToken ? last.finish : finish, count, last.depth, decision().row, token};
}

// write_tokens is for the last threads.
INLINE void write_tokens(const VerifyCall& call, u32 round, const Emitted& emitted) {
  const Array tokens = call.tokens;
  const Array path = call.path;
  ROLLED for (u32 i = thread_from_last(); i < tokens.width; i += Threads) {
    const u32 row = i < emitted.accepted ? emitted.row_at(i + 1) : 0;
    const int draft = node_at(row).token;
    if (path.present()) path.cell<int>(round, i) = row - 1;
    tokens.set_integer(round, i, row != 0 ? draft : i < emitted.count ? emitted.last_token : NoToken);
  }
}

// write_results gives each kind of result a warp of its own.
INLINE void write_results(const VerifyCall& call, u32 round, const Emitted& emitted) {
  write_tokens(call, round, emitted);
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

// end_with_reports is for the whole team. Only the drawer has a token that was drawn.
template <class Rows>
OUTLINE void end_with_reports(bool is_drawer, int token) {
  const bool shares_token = (decision().request == Request::Draw) & (team_size() > 1);
  if (shares_token & is_drawer & (threadIdx.x == 0)) post_drawn<Rows>(decision().row, token);
  const Emitted reported = emitted_with(shares_token ? Undrawn : token);
  if (reported.count > 0) report_tokens<Rows>(reported);
  // The last block writes the results, since it has the least to do for the reports.
  const bool writes = team_rank() + 1 == team_size();
  if (writes & shares_token) token = fetch_drawn().token;
  // A host that polls must see the code last, and a commit changes the list of seen tokens, which the reports read.
  if ((team_size() > 1) & (grid().host_polls | slot().penalizes)) meet_team();
  if (!writes) return;
  const Emitted emitted = emitted_with(token);
  end_round(verifying(), emitted, emitted.count);
}

template <class Rows>
INLINE void verify_round(const VerifyCall& parameter) {
  VerifyCall& call = verifying();
  open_round<Rows>(parameter, call);
  if (current().method == Method::Nothing) {
    if (team_rank() == 0) end_without_rule();
    return;
  }
  run_rule<Rows>();
  const bool draws = decision().request == Request::Draw;
  // The block that has the last token writes the results.
  const bool writes = draws ? (crew().index == progress().crew_of_draw) && drawing().is_drawer : team_rank() == 0;
  const int token = draws && writes ? end_draw<Rows>() : decision().request == Request::Emit ? decision().token : NoToken;
  if (call.logprobs.present() && slot().report_mode != NoReport) {
    end_with_reports<Rows>(writes, token);
  } else if (writes) {
    end_round(call, emitted_with(token), 0);
  }
}

template <class Rows>
INLINE void verify_step(const VerifyCall& call) {
  verify_round<Rows>(call);
  leave_team(grid());
}
