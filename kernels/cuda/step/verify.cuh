// A verifying round from end to end: open it, run its rule, draw the last token, report, and commit.
#pragma once

#include "open.cuh"
#include "report.cuh"
#include "results.cuh"
#include "simple/counted.cuh"
#include "simple/greedy.cuh"
#include "simple/held.cuh"
#include "simple/listed.cuh"
#include "simple/pooled.cuh"
#include "steering.cuh"

INLINE Emitted emitted_with(int token) {
  const Emitted emitted = emitted_at(decision().row, token);
  return decision().request == Request::Fail ? failed_with(decision().code) : emitted;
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

// The votes here show the compiler that a warp's lanes go the same way, which keeps the code of other rounds short.
INLINE bool is_filtered() { return __any_sync(AllLanes, slot().simplicity == Simplicity::Filtered); }

// run_by_row also leaves the team.
template <class Rows>
INLINE void run_by_row() {
  if constexpr (Rows::Streams) {
    run_counted_round();
  } else if (is_filtered()) {
    run_listed_chain();
  } else {
    run_held_round();
  }
}

// run_simple_round is for those that do not go by row. It reports false if the round is left to the general way.
template <class Rows>
INLINE bool run_simple_round(Way way) {
  if (__any_sync(AllLanes, way == Way::Greedy)) {
    run_greedy_chain();
  } else if (__any_sync(AllLanes, way == Way::Pooled)) {
    return __any_sync(AllLanes, run_pooled_round());
  } else if (!is_filtered()) {
    follow_greedily();
  } else if constexpr (!Rows::Streams) {
    follow_by_lists();
  }
  return true;
}

template <class Rows>
INLINE void run_general_way(const VerifyCall& call) {
  open_round<Rows>(call);
  if (current().method == Method::Nothing) {
    if (team_rank() == 0) end_without_rule();
    return;
  }
  run_rule<Rows>();
  const bool draws = decision().request == Request::Draw;
  // Unless there are reports, the block that has the last token writes the results.
  const bool writes = draws ? crew().index == progress().crew_of_draw && drawing().is_drawer : team_rank() == 0;
  const int token = draws && writes ? end_draw<Rows>() : decision().request == Request::Emit ? decision().token : NoToken;
  if (wants_reports(call)) {
    end_with_reports<Rows>(writes, token);
  } else if (writes) {
    end_round(call, emitted_with(token), 0);
  }
}

template <class Rows>
INLINE void verify_step(const VerifyCall& parameter) {
  VerifyCall& call = verifying();
  const bool has_simple_rows = load_round<Rows::Streams>(parameter, call, own_round());
  const Way offered = ways().of(slot().simplicity);
  const Way way = has_simple_rows ? offered : Way::General;
  if (__any_sync(AllLanes, way == Way::ByRow)) return run_by_row<Rows>();
  const bool has_ended = __any_sync(AllLanes, way != Way::General) && run_simple_round<Rows>(way);
  if (!has_ended) run_general_way<Rows>(call);
  leave_team(grid());
}
