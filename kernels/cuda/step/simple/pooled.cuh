// A simple round that has q or a filter. Crews count its laws, every block runs the rule, and the whole team weighs the
// strips that the rule asks for. The team's first block draws from those, and writes the results.
#pragma once

#include "pooled_law.cuh"
#include "residual.cuh"

// ask_of_row is what the token rule or target-only asks of the first row that keeps no draft, as far as is known.
INLINE void ask_of_row(u32 row) {
  const Node& node = node_at(row);
  const bool subtracts = current().reads_q & (node.first_child != 0);
  Request request = subtracts ? Request::Weigh : Request::Draw;
  request = node.is_valid ? request : has_summaries(node) ? Request::Fail : Request::Summarize;
  decision().request = node.finish == NotFinished ? request : Request::Keep;
  decision().row = row;
  decision().residual_beta = subtracts & node.is_valid ? double(node.p.total) / double(node.q.total) : 0;
}

// judge_chain is for the first warp, after new summaries. It runs the rule until that asks for something.
INLINE void judge_chain() {
  __syncwarp();
  const u32 taken = lane() < current().node_count ? prepare(node_at(lane())) : 0;
  __syncwarp();
  if (lane() != leading_lanes(taken != 0)) return;
  if (current().method == Method::Block) {
    decide_with_q();
  } else {
    ask_of_row(lane());
  }
  open_residual(decision().row, decision().residual_beta);
}

// open_pooled_round is for the last warps.
INLINE void open_pooled_round() {
  if (warp() == PoolingWarp) {
    const bool has_drafts = placed_tree().last_row > 0;
    ROLLED for (u32 i = lane(); i < 2 * placed().rows; i += 32) draw_random(i, has_drafts);
    if (lane() == 0) decision() = {};
  }
  open_simple_round(false);
}

// next_wave is for one thread.
INLINE void form_wave(u32 first_law, u32 laws) {
  const u32 crews = min(laws - first_law, grid().window_jobs);
  split_team(foreseen_crew(), grid(), crew_size_for(crews, grid().crew_blocks));
}

// summarize_laws is for a whole team, whose work areas are clear. It takes a law for each crew, from one on, and then runs
// the rule. It returns the first law that is left, or 0 if the round has no rule to run.
OUTLINE u32 summarize_laws(u32 first_law) {
  const bool reads_q = placed().has_draft_rows;
  const u32 laws = ((placed().rows - 1) << reads_q) + 1;
  const u32 end = min(first_law + grid().window_jobs, laws);
  const u32 index = first_law + foreseen_crew().index;
  const bool has_law = index < end;
  const ChainLaw law = ChainLaw::of(has_law ? index : 0, reads_q);
  if (warp() >= PoolingWarp) {
    if (warp() == PreparingWarp) {
      prepare_law(law);
    } else if (first_law == 0) {
      open_pooled_round();
    }
  }
  const CountedRow counted = count_row(law.read().share(has_law ? foreseen_crew().tiles : Span{0, 0}));
  if (current().method == Method::Nothing) return 0;
  if (first_law == 0) arrive();
  if (has_law) summarize_law(foreseen_crew(), index, counted);
  // A block that is alone has nothing to judge between a row's p and its q.
  const bool takes_pairs = (team_size() == 1) & reads_q;
  if (uniform_warp() == 0) {
    if (!takes_pairs | (end % 2 == 0) | (end == laws)) {
      fetch_summaries({first_law & ~u32(takes_pairs), end}, reads_q);
      judge_chain();
    }
  } else if ((team_rank() == 0) & (team_size() > 1) & (first_law == 0)) {
    wait_for_arrivals();
  }
  __syncthreads();
  return end;
}

// open_next_laws is for a whole team.
OUTLINE void open_next_laws(u32 first_law) {
  // A pool must be zeros again before any block adds to it.
  if (foreseen_crew().size > 1) meet_team();
  __syncthreads();
  if (threadIdx.x == 0) form_wave(first_law, ((placed().rows - 1) << placed().has_draft_rows) + 1);
  clear_work_area();
  __syncthreads();
}

// answer_rule is for one thread, which has the total of the residual. An empty one is left to the general way.
INLINE void answer_rule(u64 total) {
  if ((total == 0) | (current().method != Method::Block)) {
    decision().request = total == 0 ? Request::Fail : Request::Draw;
    return;
  }
  decision().answer(total);
  decide_with_q();
}

// meet_request is for a whole team. It weighs what the rule asks for, and the first block draws from that.
// It ends with a barrier.
OUTLINE void meet_request() {
  const u32 row = decision().row;
  const bool is_asked_for_total = decision().request == Request::Weigh;
  // The block rule may weigh several rows, each of them once.
  const Exchange strips = {strips_in(0).notes, team().tag + 1 + row};
  weigh_residual(strips);
  const SimpleRow& read = drawn_rows()[0];
  const bool draws = (team_rank() == 0) & has_stretch(read);
  const u32 without = current().method == Method::TargetOnly ? node_at(row).first_child : 0;
  const WordPair weights = draws ? fetch_strips(strips, row, read, without != 0 ? node_at(without).target_weight : 0) : WordPair{0, 0};
  if (threadIdx.x == 0) outcome().drawn.token = NoToken;
  __syncthreads();

  if (is_asked_for_total & (uniform_warp() == 0)) {
    const Exchange exchange = simple_exchange();
    Note* total_note = board().residuals + row;
    const u64 total = team_rank() == 0 ? warp_sum(own_stretch_weight(read)) : exchange.fetch({true, total_note});
    if ((team_rank() == 0) & (lane() == 0)) exchange.post(total_note, total);
    if (lane() == 0) answer_rule(total);
    __syncwarp();
  }
  if (draws) draw_from_residual(row, without, weights);
  __syncthreads();
}

// forget_findings leaves the nodes as load_round did.
OUTLINE void forget_findings() {
  __syncthreads();
  if (threadIdx.x < placed().rows) {
    const int token = node_at(threadIdx.x).token;
    const u32 parent = node_at(threadIdx.x).parent;
    Node& node = new_node(threadIdx.x);
    node.token = token;
    node.parent = parent;
  }
  __syncthreads();
}

// run_pooled_round reports false, in all the blocks of the team, if the round is left to the general way after all.
OUTLINE bool run_pooled_round() {
  u32 next_law = 0;
  while ((next_law = summarize_laws(next_law)) != 0 && decision().request == Request::Summarize) open_next_laws(next_law);
  const bool has_rule = next_law != 0;
  while (has_rule && ((decision().request == Request::Weigh) | (decision().request == Request::Draw))) {
    const u32 row = decision().row;
    meet_request();
    if ((decision().request == Request::Fail) | (decision().row == row)) break;
    if (threadIdx.x == 0) open_residual(decision().row, decision().residual_beta);
    __syncthreads();
  }
  if (!has_rule || decision().request == Request::Fail) {
    forget_findings();
    return false;
  }
  if (team_rank() == 0) end_round(verifying(), emitted_at(decision().row, outcome().drawn.token), 0);
  return true;
}
