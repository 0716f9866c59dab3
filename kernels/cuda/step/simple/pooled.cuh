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

// summarize_laws is for a whole team, whose work areas are clear. It takes a law for each crew, from one on, and then runs
// the rule. It returns the first law that is left, or 0 if the round has no rule to run.
OUTLINE u32 summarize_laws(u32 first_law) {
  const u32 laws = ChainLaw::count();
  const u32 end = min(first_law + grid().window_jobs, laws);
  const u32 index = first_law + foreseen_crew().index;
  const bool has_law = index < end;
  const ChainLaw law = ChainLaw::of(has_law ? index : 0);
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
  if (has_law) summarize_law(index, counted);
  // A block that is alone has nothing to judge between a row's p and its q.
  const bool takes_pairs = (team_size() == 1) & placed().has_draft_rows;
  if (uniform_warp() == 0) {
    if (!takes_pairs | (end % 2 == 0) | (end == laws)) {
      fetch_summaries({first_law & ~u32(takes_pairs), end});
      judge_chain();
    }
  } else if ((team_rank() == 0) & (team_size() > 1) & (first_law == 0)) {
    wait_for_arrivals();
  }
  __syncthreads();
  return end;
}

// open_next_laws is for a whole team. If few laws are left, their crews are larger.
OUTLINE void open_next_laws(u32 first_law) {
  // A pool must be zeros again before any block adds to it.
  if (foreseen_crew().size > 1) meet_team();
  __syncthreads();
  const u32 crews = min(ChainLaw::count() - first_law, grid().window_jobs);
  if ((threadIdx.x == 0) & (team_size() > 1)) split_team(foreseen_crew(), grid(), crew_size_for(crews, grid().crew_blocks));
  clear_work_area();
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
  const WordPair weights = draws ? fetch_strips(strips, row, read, of_draft) : WordPair{0, 0};
  if (threadIdx.x == 0) outcome().drawn.token = NoToken;
  __syncthreads();

  if (asks_for_total & (uniform_warp() == 0)) {
    answer_rule(row);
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

// run_pooled_round reports false, in all the blocks of the team, if it gives up.
OUTLINE bool run_pooled_round() {
  u32 next_law = summarize_laws(0);
  while (next_law != 0 && decision().request == Request::Summarize) {
    open_next_laws(next_law);
    next_law = summarize_laws(next_law);
  }
  const bool has_rule = next_law != 0;
  while (has_rule && ((decision().request == Request::Weigh) | (decision().request == Request::Draw))) {
    const u32 row = decision().row;
    meet_request();
    if (decision().row == row) break;
    if (threadIdx.x == 0) open_residual(decision().row, decision().residual_beta);
    __syncthreads();
  }
  if (!has_rule || decision().request == Request::Fail) {
    forget_findings();
    return false;
  }
  const int token = decision().request == Request::Draw ? outcome().drawn.token : NoToken;
  if (team_rank() == 0) end_round(verifying(), emitted_at(decision().row, token), 0);
  return true;
}
