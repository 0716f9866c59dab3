// A simple round whose laws are counted by crews. Every block runs the rule, and the whole team weighs the strips that
// the rule asks for. The team's first block draws from those, and writes the results.
//
// Such a round gives up at a law that is invalid or cannot be counted, or if it would end at an empty residual.
// It then runs the general way.
#pragma once

#include "pooled_law.cuh"
#include "residual.cuh"

// ask_of_row is what the token rule or target-only asks of the first row that is not known to keep its draft.
INLINE void ask_of_row(u32 row) {
  const Node& node = node_at(row);
  const bool subtracts = current().reads_q & (node.first_child != 0);
  Request request = subtracts ? Request::Weigh : Request::Draw;
  request = node.is_valid ? request : has_summaries(node) ? Request::Fail : Request::Summarize;
  decision().request = node.finish == NotFinished ? request : Request::Keep;
  decision().row = row;
  decision().residual_beta = subtracts & node.is_valid ? double(node.p.total) / double(node.q.total) : 0;
}

// judge_window is for the first warp, after new summaries. It runs the rule until that asks for something.
INLINE void judge_window() {
  const Reached reached = prepare_window(true);
  if (!reached.is_own) return;
  if (current().method == Method::Block) {
    decide_with_q();
  } else {
    ask_of_row(reached.taken != 0 ? reached.taken : reached.row);
  }
  open_residual(decision().row, decision().residual_beta);
}

// A pooled round lists its windows as any other does. Its crews are those of foreseen_crew, and crew keeps its size for the
// general way.
struct Pooled {
  static constexpr bool Streams = false;
};

// open_pooled_round is for a whole block. Its jobs are for the last warps.
INLINE void open_pooled_round() {
  const u32 thread = 32 * (PoolingWarp + 1) - 1 - threadIdx.x;
  if (warp() == LinkingWarp) {
    list_first_window<Pooled>(verifying());
  } else if (warp() == PreparingWarp) {
    check_own_round(verifying());
    if (lane() == 0) decision() = {};
  } else if ((thread & ~31) < 2 * placed().rows) {
    const bool has_drafts = placed_tree().last_row > 0;
    ROLLED for (u32 i = thread; i < 2 * placed().rows; i += 32 * (PoolingWarp + 1)) draw_random(i, has_drafts);
  }
  __syncwarp();
}

// first_job is the block's in the first window, if it has one there. It does not wait for that to be listed.
INLINE Job first_job() {
  return job_after({placed().rows, placed().is_short_chain, placed().has_draft_rows}, 0, foreseen_crew().index);
}

// fetch_pooled_window is for a whole block. In the first window, the team's first block also waits for all to arrive.
INLINE void fetch_pooled_window(bool is_first) {
  if (uniform_warp() == 0) {
    fetch_summaries();
    return;
  }
  if (__any_sync(AllLanes, has_own_draft())) fetch_draft_weights();
  if (is_first & (team_rank() == 0)) wait_for_arrivals();
}

// summarize_window is for a whole team, whose work areas are clear. It runs the rule too, and ends with a barrier.
// It reports false if the round has no rule to run.
OUTLINE bool summarize_window(bool is_first) {
  const u32 index = foreseen_crew().index;
  const Job job = is_first ? first_job() : window().jobs[index % MaxWindowJobs];
  const bool may_have_job = is_first ? (index < grid().window_jobs) & (job.row < placed().rows) : index < crew().count;
  if (may_have_job) open_pooled_law(job);
  if (is_first) open_pooled_round();
  const CountedRow counted = count_row(may_have_job ? row_of(job).share(foreseen_crew().tiles) : SimpleRow{nullptr, nullptr, 0});
  if (current().method == Method::Nothing) return false;
  if (is_first) arrive();
  if (index < crew().count) summarize_law(job, counted);
  if (team_size() > 1) fetch_pooled_window(is_first);
  __syncthreads();
  // A block that is alone has nothing to judge between a row's p and its q.
  if ((team_size() == 1) && lacks_q(node_at(job.row))) return true;
  if (uniform_warp() == 0) judge_window();
  __syncthreads();
  return true;
}

// open_next_window is for a whole team. If few laws are left, their crews are larger.
OUTLINE void open_next_window() {
  // A pool must be zeros again before any block adds to it.
  if (foreseen_crew().size > 1) meet_team();
  __syncthreads();
  if (uniform_warp() == 0) {
    const u32 row = decision().row;
    list_summaries<Pooled>(Outline(current()), row, node_at(row).p_job != 0, window().next_job, grid().window_jobs);
    if ((lane() == 0) & (team_size() > 1)) split_team(foreseen_crew(), grid(), crew_size_for(crew().count, grid().crew_blocks));
  } else if (warp() >= 8) {
    clear_work_area<256>();
  }
  __syncthreads();
}

// answer_rule is for the first warp of each block. The team's first has the total of the residual, and tells the others.
INLINE void answer_rule(u32 row) {
  const Exchange exchange = simple_exchange();
  Note* note = board().residuals + row;
  const u64 total = team_rank() == 0 ? warp_sum(own_stretch_weight(drawn_rows()[0])) : exchange.fetch({true, note});
  if (lane() != 0) return;
  if (team_rank() == 0) exchange.post(note, total);
  if (current().method == Method::Block) {
    decision().answer(total);
    decide_with_q();
  } else {
    decision().request = Request::Draw;
  }
  if ((total == 0) & (decision().row == row)) decision().request = Request::Fail;
}

// meet_request is for a whole team. It weighs what the rule asks for, and the first block draws from that while the rule
// goes on. It ends with a barrier.
OUTLINE void meet_request() {
  const u32 row = decision().row;
  const bool asks_for_total = decision().request == Request::Weigh;
  // The block rule may weigh several rows, each of them once.
  const Exchange strips = {strips_in(0).notes, team().tag + 1 + row};
  weigh_residual(strips);
  const SimpleRow& read = drawn_rows()[0];
  const bool draws = (team_rank() == 0) & has_stretch(read);
  const u32 without = current().method == Method::TargetOnly ? node_at(row).first_child : 0;
  const u32 of_draft = without != 0 ? node_at(without).target_weight : 0;
  const WordPair weights = draws ? fetch_strips(strips, read, without, of_draft) : WordPair{0, 0};
  if (threadIdx.x == 0) outcome().drawn.token = NoToken;
  __syncthreads();

  if (asks_for_total & (uniform_warp() == 0)) {
    answer_rule(row);
    __syncwarp();
  }
  if (draws) draw_from_residual(row, without, weights);
  __syncthreads();
}

// give_up is for a whole team. The general way takes some of the same notes, so it needs a new tag.
OUTLINE void give_up() {
  meet_team();
  reload_nodes(verifying());
  __syncthreads();
}

// run_pooled_round reports false, in all the blocks of the team, if it gives up.
OUTLINE bool run_pooled_round() {
  if (!placed().is_short_chain) grow_tree(placed().rows, placed().padded_width, false);
  const bool has_rule = summarize_window(true);
  while (has_rule && decision().request == Request::Summarize) {
    open_next_window();
    summarize_window(false);
  }
  while (has_rule && ((decision().request == Request::Weigh) | (decision().request == Request::Draw))) {
    const u32 row = decision().row;
    meet_request();
    if (decision().row == row) break;
    if (threadIdx.x == 0) open_residual(decision().row, decision().residual_beta);
    __syncthreads();
  }
  if (!has_rule || decision().request == Request::Fail) {
    give_up();
    return false;
  }
  const int token = decision().request == Request::Draw ? outcome().drawn.token : NoToken;
  if (team_rank() == 0) end_round(verifying(), emitted_at(decision().row, token), 0);
  return true;
}
