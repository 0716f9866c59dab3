// The rule steers its team: after each window it is consulted, and what it asks for becomes the next.
#pragma once

#include "findings.cuh"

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
  const bool has_summarized = decision().request == Request::Summarize;
  const Reached reached = prepare_window(has_summarized);
  if (!reached.is_own) return;
  if (has_summarized) decision().row = reached.row;
  const bool ends = has_summarized & !current().reads_q & node_at(reached.row).is_valid & (reached.taken == 0);
  progress() = ends ? end_following(node_at(reached.row)) : advance();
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

// run_rule takes a first window that has been listed. It runs windows until the rule has decided, and a crew has
// weighed the tiles that it draws from.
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
