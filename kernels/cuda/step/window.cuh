// The work that a rule asks of its team: the summaries of a window of rows, and the weights of a residual.
//
// A window is the row that the rule needs, and the next few that it may come to. A large team has blocks to spare,
// and takes all its rows at once. A team of one block takes them one by one, and reads no row after a rejection.
#pragma once

#include "rules.cuh"
#include "summary.cuh"

struct Job {
  RowScratch* scratch;
  u16 row;
  bool is_q;
};

__shared__ Job window[2 * MaxWindowRows];

INLINE Role role_of_p() { return current.drafting ? Role::Drafter : Role::Target; }

INLINE bool may_be_needed(u32 row, u32 after) {
  if (row >= current.node_count || node_at(row).has_p) return false;
  return current.is_chain ? node_at(row).finish == NotFinished : descends_from(row, after);
}

// open_window is for one warp. It lists the jobs for a row and those after it, and forms the crews.
OUTLINE void open_window(u32 needed_row, u32 most_rows) {
  u32 rows = 0;
  u32 jobs = 0;
  ROLLED for (u32 first = needed_row; first < current.node_count && rows < most_rows; first += 32) {
    const u32 row = first + lane();
    const bool is_wanted = row == needed_row || (most_rows > 1 && may_be_needed(row, needed_row));
    const u32 wanted_lanes = __ballot_sync(AllLanes, is_wanted);
    const bool takes_p = is_wanted && rows + __popc(wanted_lanes & lanes_below()) < most_rows;
    const bool takes_q = takes_p && current.reads_q && node_at(row).first_child != 0 && !node_at(row).has_q;
    const u32 p_lanes = __ballot_sync(AllLanes, takes_p);
    const u32 q_lanes = __ballot_sync(AllLanes, takes_q);
    const u32 job = jobs + __popc(p_lanes & lanes_below()) + __popc(q_lanes & lanes_below());
    if (takes_p) {
      node_at(row).job = current.jobs + job;
      window[job] = {job_scratch(current.jobs + job), u16(row), false};
    }
    if (takes_q) window[job + 1] = {job_scratch(current.jobs + job + 1), u16(row), true};
    rows += __popc(p_lanes);
    jobs += __popc(p_lanes) + __popc(q_lanes);
  }
  if (lane() != 0) return;
  current.has_open_residual = false;
  form_crews(jobs);
}

INLINE Aim aim_of(const Job& job) {
  if (job.is_q) return Aim::Total;
  if (current.drafting) return Aim::Tiles;
  if (current.method == Method::Race) return Aim::Winner;
  // A rule that has come to a row without children draws from it, as a rule.
  return crews.jobs == 1 && node_at(job.row).first_child == 0 ? Aim::Tiles : Aim::Peaks;
}

INLINE bool weighs_drafts() { return current.method != Method::Greedy && (current.method != Method::Race || current.drafting); }

// publish_drafted_values is for the last warps of a block, which have the least else to do.
INLINE void publish_drafted_values(bool is_q) {
  const u32 row = Threads - 1 - threadIdx.x;
  if (row == 0 || row >= current.node_count || node_at(row).parent != main_law.row) return;
  float2& values = team.first->drafted_values[row];
  (is_q ? values.y : values.x) = value_of_token(main_law, node_at(row).token);
}

// read_window copies what the crews have published into the nodes.
OUTLINE void read_window() {
  const u32 row = Threads - 1 - threadIdx.x;
  if (row > 0 && row < current.node_count && node_at(row).parent != Dropped && weighs_drafts()) {
    // A row that was never in a window has the job 0, and its children get values that no rule reads.
    Node& node = node_at(row);
    if (node_at(node.parent).job >= current.jobs) {
      const float2 values = __ldcg(&team.first->drafted_values[row]);
      node.target_value = values.x;
      node.draft_value = values.y;
    }
  }
  ROLLED for (u32 i = warp(); i < crews.jobs; i += Threads / 32) {
    const Job job = window[i];
    const Summary summary = read_summary(job.scratch);
    if (lane() != 0) continue;
    Node& node = node_at(job.row);
    (job.is_q ? node.q : node.p) = summary;
    (job.is_q ? node.has_q : node.has_p) = true;
  }
  __syncthreads();
  // The first warp goes on to the rule, so it needs no other barrier for this.
  if (warp() != 0) return;
  ROLLED for (u32 i = lane(); i < crews.jobs; i += 32) {
    if (!window[i].is_q) prepare(node_at(window[i].row));
  }
  if (lane() == 0) current.jobs += crews.jobs;
  __syncwarp();
}

// summarize_window follows open_window and a barrier. Until the next barrier, only the first warp may read what it found.
OUTLINE void summarize_window() {
  ROLLED for (u32 i = crews.first; i < crews.jobs; i += crews.count) {
    const Job job = window[i];
    open_job(job.row, job.is_q ? Role::Draft : role_of_p(), job.scratch, aim_of(job));
    if (crew.rank == 0 && weighs_drafts()) publish_drafted_values(job.is_q);
    summarize();
  }
  meet(team);
  read_window();
}

INLINE void summarize_row(u32 row) {
  __syncthreads();
  if (warp() == 0) open_window(row, 1);
  __syncthreads();
  summarize_window();
  __syncthreads();
}

// has_scratch reports whether the ring still holds what a row's p published.
INLINE bool has_scratch(u32 row) { return current.jobs - node_at(row).job <= ring_rows(); }

// open_draw opens a row's laws and the draw, for the whole team. If it weighs, the tiles are fresh ones. Else they are
// those of the row's summary, or with beta above 0 those that were weighed last.
OUTLINE void open_draw(u32 row, Residual residual, bool weighs) {
  open_law(row, role_of_p(), team, residual.beta > 0, [&] {
    if (threadIdx.x != SpareThread) return;
    const Node& node = node_at(row);
    RowScratch* scratch = job_scratch(node.job);
    const float beta = residual.beta > 0 ? Decision::saturate(residual.beta) : 0;
    current.draws += weighs;
    u64* tiles = weighs || beta > 0 ? team.first->draw_tiles[current.draws % 2] : scratch->tiles;
    draw = {node.p.scales, node.q.scales, beta, residual.without_children ? node.first_child : 0u, scratch->peaks(), tiles};
  });
}

OUTLINE void weigh_draw() {
  weigh_draw_tiles();
  meet(team);
}
