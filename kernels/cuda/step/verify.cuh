// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "commit.cuh"
#include "open.cuh"
#include "report.cuh"
#include "steering.cuh"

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
  if (shares_token & is_drawer & (threadIdx.x == 32 * LastWarp)) post_drawn<Rows>(decision().row, token);
  // A drawer that lost its token must still report with its crew, whose other blocks cannot know that yet.
  const bool has_token = !shares_token | (is_drawer & (token != NoToken));
  const Emitted reported = emitted_with(has_token ? token : Undrawn);
  if (reported.count > 0) report_tokens<Rows>(reported);
  // The results are written by a block that had no need to wait for the draw, if there is one.
  const bool writes = team_rank() == (progress().crew_of_draw == 0 ? team_size() - 1 : 0);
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
  // Unless there are reports, the block that has the last token writes the results.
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
  verify_round<Rows>(call);
  leave_team(grid());
}
