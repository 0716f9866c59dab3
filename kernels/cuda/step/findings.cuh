// Running a window: each crew does its job, and the team exchanges the findings and records them in the nodes.
#pragma once

#include "draw.cuh"
#include "window.cuh"

INLINE Note* draft_weight_note(u32 row, bool is_q) { return &team().first->draft_weights[team_turn()][2 * row + is_q]; }

template <class Rows>
OUTLINE Findings with_winner(Findings findings) {
  findings.best = race<Rows>(main_law().role == Role::Drafter ? node_at(main_law().row).first_child : 0);
  return findings;
}

// share_own_weight is for the thread of a draft.
INLINE void share_own_weight(bool is_q, u32 weight) {
  Node& node = node_at(own_draft());
  if (team_size() > 1) team_exchange().post(draft_weight_note(own_draft(), is_q), weight);
  (is_q ? node.draft_weight : node.target_weight) = weight;
}

// weigh_own_draft is for that thread, once the main law has been summarised.
template <class Rows>
INLINE void weigh_own_draft(const Findings& findings) {
  const u32 weight = has_mass(findings.top, main_law().probs) ? Rows::weight_of(node_at(own_draft()), findings) : 0;
  share_own_weight(main_law().role == Role::Draft, weight);
}

template <class Rows>
INLINE Findings run_job() {
  if (window().job.task == Task::Residual) return {0, 0, 0, Rows::weigh_draw(), Totalled::ByTile};
  const Findings findings = Rows::summarize();
  if (weighs_own_draft()) weigh_own_draft<Rows>(findings);
  return (current().method == Method::Race) & (findings.weight != 0) ? with_winner<Rows>(findings) : findings;
}

// record is for one thread. It takes the findings of a whole crew.
INLINE void record(Job job, const Findings& findings, bool has_peaks) {
  Node& node = node_at(job.row);
  const float top = current().method == Method::Greedy ? ranked_value(findings.best) : findings.top;
  if (job.task == Task::Residual) {
    window().total = findings.weight;
  } else if (job.task == Task::Q) {
    node.q = {top, findings.cutoff, findings.weight};
  } else {
    node.p = {top, findings.cutoff, findings.weight};
    node.totalled = findings.totalled;
    node.has_peaks = has_peaks;
    node.winner = ranked_token(findings.best);
  }
}

// A block's findings take three notes. The weight's also says how it was totalled, and whether there are peaks.
// All the blocks of a crew have the same range.
enum FindingsNote : u32 { WeightNote, BestNote, RangeNote };
constexpr u32 PeaksFlag = 4;
constexpr u32 FlagBits = 3;

INLINE u64 range_word(float top, float cutoff) { return u64(__float_as_uint(top)) << 32 | __float_as_uint(cutoff); }

// shares_peaks reports whether other blocks may come to read any peaks that this one wrote in its job.
INLINE bool shares_peaks() {
  return (window().job.task == Task::P) & (main_law().role == Role::Target) & (current().method != Method::Greedy);
}

// share_findings is for the last warp of a block that has a job.
template <class Rows>
INLINE void share_findings(const Findings& findings) {
  const bool has_peaks = Rows::has_left_peaks();
  if (team_size() == 1) {
    if (lane() != 0) return;
    team_words()[0] = findings.weight;
    record(window().job, findings, has_peaks);
    return;
  }
  const Exchange exchange = team_exchange();
  const u64 weight = findings.weight << FlagBits | (has_peaks ? PeaksFlag : 0) | u32(findings.totalled);
  const u64 range = range_word(findings.top, findings.cutoff);
  const u64 word = lane() == WeightNote ? weight : lane() == BestNote ? findings.best : range;
  if (has_peaks & shares_peaks()) release_writes();
  if (lane() <= RangeNote) exchange.post(exchange.place(team_rank(), lane()), word);
}

// fetch_findings is for one warp. It puts together what the blocks of a crew found.
// Polling is what an exchange costs, so each method fetches only the notes that it needs.
INLINE void fetch_findings(u32 index) {
  const Exchange exchange = team_exchange();
  const Job job = window().jobs[index];
  const Method method = current().method;
  const bool has_block = lane() < crew().size;
  const u32 block = (window().first_crew + index) * crew().size + lane();
  const Exchange::Wanted best = {has_block, exchange.place(block, BestNote)};
  Findings findings = {};
  bool has_peaks = false;
  if (method != Method::Greedy) {
    const Exchange::Wanted weight = {has_block, exchange.place(block, WeightNote)};
    const Exchange::Wanted range = {lane() == 0, exchange.place(block, RangeNote)};
    const WordPair words = exchange.fetch_pair(weight, range);
    if (has_block) team_words()[block] = words.first >> FlagBits;
    findings.weight = warp_sum(words.first >> FlagBits);
    findings.totalled = Totalled(words.first % PeaksFlag);
    has_peaks = (words.first & PeaksFlag) != 0;
    findings.top = __uint_as_float(words.second >> 32);
    findings.cutoff = __uint_as_float(u32(words.second));
  }
  if ((method == Method::Greedy) | (method == Method::Race)) findings.best = warp_max(exchange.fetch(best));
  if (lane() == 0) record(job, findings, has_peaks);
}

// fetch_draft_weights is for a whole warp.
INLINE void fetch_draft_weights() {
  const bool is_draft = has_own_draft() && node_at(own_draft()).parent != Dropped;
  Node& node = node_at(is_draft ? own_draft() : 0);
  const Node& parent = node_at(node.parent);
  const bool has_p = is_draft & window().has(parent.p_job);
  const bool has_q = is_draft & window().has(parent.q_job);
  const Note* notes = draft_weight_note(own_draft(), false);
  const WordPair weights = team_exchange().fetch_pair({has_p, notes}, {has_q, notes + 1});
  if (has_p) node.target_weight = u32(weights.first);
  if (has_q) node.draft_weight = u32(weights.second);
}

// wait_for_idle_blocks is for one warp. A block without a job posts a note too, so that no other gets two exchanges
// ahead of it.
INLINE void wait_for_idle_blocks() {
  const Exchange exchange = team_exchange();
  const u32 first_busy = window().first_crew * crew().size;
  const u32 busy = crew().count * crew().size;
  if (!has_job() & (lane() == 0)) exchange.post(exchange.place(team_rank(), WeightNote), 0);
  ROLLED for (u32 first = 0; first + busy < team_size(); first += 64) {
    auto wanted = [&](u32 idle) {
      return Exchange::Wanted{idle + busy < team_size(), exchange.place(idle < first_busy ? idle : idle + busy, WeightNote)};
    };
    exchange.fetch_pair(wanted(first + lane()), wanted(first + 32 + lane()));
  }
}

// After a job, the first warps each fetch a crew's findings. The next may draw from the list, the two after it have the
// first drafts, and the last shares the block's findings.
constexpr u32 CrewWarps = Threads / 32 - 4;
constexpr u32 ListWarp = CrewWarps;

INLINE void fetch_window() {
  const u32 own_warp = uniform_warp();
  if (own_warp == LastWarp) {
    wait_for_idle_blocks();
    return;
  }
  const bool has_drafts = __any_sync(AllLanes, has_own_draft());
  const u32 crews = own_warp < CrewWarps ? crew().count : 0;
  ROLLED for (u32 index = own_warp; index < crews; index += CrewWarps) fetch_findings(index);
  if (has_drafts) fetch_draft_weights();
}

// run_window follows the barrier after its jobs were listed. It ends with end_team_exchange.
template <class Rows>
INLINE void run_window(Role role_of_p) {
  if (has_job()) {
    open_job<Rows>(role_of_p);
    __syncthreads();
    open_edits();
    const Findings findings = run_job<Rows>();
    if (warp() == LastWarp) share_findings<Rows>(findings);
    // This draw needs nothing from other blocks, so it fills the wait for them.
    if ((warp() == ListWarp) & (findings.totalled == Totalled::ByList)) draw_from_list(findings.cutoff);
  }
  if (team_size() > 1) fetch_window();
  end_team_exchange();
}
