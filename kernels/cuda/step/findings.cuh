// Running a window: each crew does its job, and the team exchanges the findings and records them in the nodes.
#pragma once

#include "draw.cuh"
#include "window.cuh"

INLINE Note* draft_weight_note(u32 row, bool is_q) { return &team().first->draft_weights[team_turn()][2 * row + is_q]; }

INLINE bool owns(u32 token) { return crew().tiles.holds(token / TileTokens); }

// weighs_own_draft reports whether a row is a draft of the main law, whose token is in this block's share.
INLINE bool weighs_own_draft(u32 row) {
  if (row - 1 >= current().node_count - 1) return false;
  return current().weighs_drafts & (node_at(row).parent == main_law().row) & owns(node_at(row).token);
}

template <class Rows>
OUTLINE Findings with_winner(Findings findings) {
  findings.best = race<Rows>(current().drafting ? node_at(main_law().row).first_child : 0);
  return findings;
}

// summarize_job also sees to the weights of the row's drafts.
template <class Rows>
INLINE Findings summarize_job() {
  const u32 row = thread_from_last();
  // A scan leaves nothing in the cache, so a draft's value is read beside it.
  if (Rows::Streams && weighs_own_draft(row)) node_at(row).value = value_of_token(node_at(row).token);
  Findings findings = Rows::summarize();
  if (weighs_own_draft(row)) {
    const bool is_q = window().job.task == Task::Q;
    const u32 weight = has_mass(findings.top, main_law().probs) ? Rows::weight_of(node_at(row), findings) : 0;
    (is_q ? node_at(row).draft_weight : node_at(row).target_weight) = weight;
    if (team_size() > 1) team_exchange().post(draft_weight_note(row, is_q), weight);
  }
  return current().method == Method::Race && findings.weight != 0 ? with_winner<Rows>(findings) : findings;
}

// Each record function is for one thread, and takes a part of the findings of a whole crew.

INLINE Summary& summary_of(Job job) { return job.task == Task::Q ? node_at(job.row).q : node_at(job.row).p; }

INLINE void record_weight(Job job, u64 total, Totalled totalled) {
  (job.task == Task::Residual ? window().total : summary_of(job).total) = total;
  if (job.task == Task::P) node_at(job.row).totalled = totalled;
}

INLINE void record_best(Job job, u64 best) {
  node_at(job.row).winner = ranked_token(best);
  if (current().method == Method::Greedy) node_at(job.row).p.top = ranked_value(best);
}

INLINE void record_range(Job job, float top, float cutoff) {
  summary_of(job).top = top;
  summary_of(job).cutoff = cutoff;
}

// Polling is what an exchange costs, so each method fetches only the findings that it needs.
INLINE bool needs_weight() { return current().method != Method::Greedy; }
INLINE bool needs_best() { return current().method == Method::Greedy || current().method == Method::Race; }
INLINE bool needs_range() { return needs_weight() && !window().is_residual(); }

INLINE void record_own(const Findings& findings) {
  team_words()[0] = findings.weight;
  record_weight(window().job, findings.weight, findings.totalled);
  if (needs_best()) record_best(window().job, findings.best);
  if (needs_range()) record_range(window().job, findings.top, findings.cutoff);
}

// A block's findings take three notes. The weight's also says how it was totalled.
enum FindingsNote : u32 { WeightNote, BestNote, RangeNote };
constexpr u32 TotalledBits = 2;

// post_findings is for the first warp.
INLINE void post_findings(const Exchange& exchange, const Findings& findings, bool releases) {
  const u64 weight = findings.weight << TotalledBits | u32(findings.totalled);
  const u64 range = u64(__float_as_uint(findings.top)) << 32 | __float_as_uint(findings.cutoff);
  if (lane() > RangeNote) return;
  if (releases) release_writes();
  exchange.post(exchange.place(team_rank(), lane()), lane() == WeightNote ? weight : lane() == BestNote ? findings.best : range);
}

// fetch_findings is for one warp. It puts together what the blocks of a crew found, but for the range.
INLINE void fetch_findings(const Exchange& exchange, u32 index, bool acquires) {
  const Job job = window().jobs[index];
  const bool has_block = lane() < crew().size;
  const u32 block = (window().first_crew + index) * crew().size + lane();
  if (needs_weight()) {
    const u64 word = has_block ? exchange.fetch(exchange.place(block, WeightNote), acquires) : 0;
    const u64 weight = word >> TotalledBits;
    if (has_block) team_words()[block] = weight;
    const u64 total = warp_sum(weight);
    if (lane() == 0) record_weight(job, total, Totalled(word % (1 << TotalledBits)));
  }
  if (needs_best()) {
    const u64 best = warp_max(has_block ? exchange.fetch(exchange.place(block, BestNote)) : 0);
    if (lane() == 0) record_best(job, best);
  }
}

// fetch_range is for one thread. All the blocks of a crew have the same.
INLINE void fetch_range(const Exchange& exchange, u32 crew_index) {
  const u64 word = exchange.fetch(exchange.place(crew_index * crew().size, RangeNote));
  record_range(window().jobs[crew_index], __uint_as_float(word >> 32), __uint_as_float(u32(word)));
}

// fetch_draft_weights has a thread for each draft's weight in p, and one for that in q. They lie in the last warps.
INLINE void fetch_draft_weights(const Exchange& exchange) {
  const u32 own_job = window().first_job + crew().index;
  ROLLED for (u32 i = 2 + thread_from_last(); i < 2 * current().node_count; i += Threads) {
    Node& node = node_at(i / 2);
    const bool is_q = i % 2 == 1;
    if (node.parent == Dropped) continue;
    const u32 job = is_q ? node_at(node.parent).q_job : node_at(node.parent).p_job;
    if (!window().has(job) || (job == own_job && owns(node.token))) continue;
    (is_q ? node.draft_weight : node.target_weight) = u32(exchange.fetch(draft_weight_note(i / 2, is_q)));
  }
}

template <class Rows>
INLINE void exchange_findings(const Findings& findings) {
  // Any block may read a target row's peaks later.
  const bool shares_peaks = Rows::Streams && !current().drafting && current().method != Method::Greedy;
  const Exchange exchange = team_exchange();
  if (warp() == 0) {
    post_findings(exchange, findings, shares_peaks && has_job() && window().job.task == Task::P && Rows::has_left_peaks());
  }
  ROLLED for (u32 index = warp(); index < crew().count; index += Threads / 32) {
    fetch_findings(exchange, index, shares_peaks && !window().is_residual());
  }
  if (warp() == Threads / 32 - 2 && lane() < crew().count && needs_range()) fetch_range(exchange, lane());
  // Blocks without a job must be waited for too.
  const u32 block = threadIdx.x - (Threads - MaxTeamBlocks);
  const bool is_idle = block - window().first_crew * crew().size >= crew().count * crew().size;
  if (block < team_size() && is_idle) exchange.fetch(exchange.place(block, WeightNote));
  if (current().weighs_drafts) fetch_draft_weights(exchange);
}

// run_window follows the barrier after its jobs were listed. It ends with end_team_exchange.
template <class Rows>
INLINE void run_window() {
  Findings findings = {};
  if (has_job()) {
    open_job<Rows>();
    __syncthreads();
    open_edits();
    if (window().job.task != Task::Residual) {
      findings = summarize_job<Rows>();
    } else {
      findings = {0, 0, 0, Rows::weigh_draw(), Totalled::ByTile};
    }
  }
  if (team_size() > 1) {
    exchange_findings<Rows>(findings);
  } else if (threadIdx.x == 0) {
    record_own(findings);
  }
  end_team_exchange();
}
