// The work that a rule asks of its team: the summaries of a window of rows, and the weights of a residual.
//
// A window is the row that the rule needs, and the next few that it may come to. A large team has blocks to spare,
// and takes all its rows at once. A team of one block takes them one by one, and reads no row after a rejection.
#pragma once

#include "rules.cuh"
#include "summary.cuh"

struct Job {
  u32 row;
  Role role;
};

__shared__ Job window[2 * MaxWindowRows];

INLINE Role role_of_p() { return current.drafting ? Role::Drafter : Role::Target; }

// open_window lists the jobs for a row and those after it, and returns their number.
INLINE u32 open_window(u32 needed_row, u32 most_rows) {
  const u32 row = threadIdx.x;
  const bool may_follow = most_rows > 1 && row < current.node_count && !node_at(row).has_p && descends_from(row, needed_row);
  const bool wants_p = row == needed_row || may_follow;
  const bool wants_q = wants_p && current.reads_q && node_at(row).first_child != 0 && !node_at(row).has_q;
  // One running sum counts both: the rows in its high half, and the jobs in its low half.
  const u64 before = block_running_sum(u64(wants_p) << 32 | (wants_p + wants_q)).before;
  const bool fits = wants_p && before >> 32 < most_rows;
  if (fits) {
    const u32 job = u32(before);
    node_at(row).job = current.jobs + job;
    window[job] = {row, role_of_p()};
    if (wants_q) window[job + 1] = {row, Role::Draft};
  }
  return __syncthreads_count(fits) + __syncthreads_count(fits && wants_q);
}

INLINE void publish_drafted_values(Job job) {
  const u32 row = threadIdx.x;
  if (row == 0 || row >= current.node_count || node_at(row).parent != job.row) return;
  team.first->drafted_values[job.role == Role::Draft][row] = value_of_token(main_law, node_at(row).token);
}

// read_window copies what the crews have published into the nodes.
INLINE void read_window(u32 jobs) {
  const u32 row = threadIdx.x;
  const float target_value = row < current.node_count ? __ldcg(&team.first->drafted_values[0][row]) : 0;
  const float draft_value = row < current.node_count ? __ldcg(&team.first->drafted_values[1][row]) : 0;
  ROLLED for (u32 i = warp(); i < jobs; i += Threads / 32) {
    const Summary summary = read_summary(job_scratch(current.jobs + i), crew.size);
    if (lane() != 0) continue;
    Node& node = node_at(window[i].row);
    if (window[i].role == Role::Draft) {
      node.q = summary;
      node.has_q = true;
    } else {
      node.p = summary;
      node.has_p = true;
    }
  }
  __syncthreads();
  if (row == 0 || row >= current.node_count || node_at(row).parent == Dropped) return;
  const Node& parent = node_at(node_at(row).parent);
  if (parent.has_p && parent.job >= current.jobs) {
    node_at(row).target_value = target_value;
    node_at(row).draft_value = draft_value;
  }
}

OUTLINE void summarize_window(u32 needed_row, u32 most_rows) {
  const u32 jobs = open_window(needed_row, most_rows);
  const Crews crews = form_crews(jobs);
  const bool races = current.method == Method::Race && !current.drafting;
  const bool weighs_drafts = current.method != Method::Greedy && !races;
  ROLLED for (u32 i = crews.first; i < jobs; i += crews.count) {
    const Job job = window[i];
    // A rule that comes to a row without children draws from it, as a rule.
    const bool takes_token = races || current.drafting || (most_rows == 1 && node_at(job.row).first_child == 0);
    open_law(job.row, job.role);
    summarize(job_scratch(current.jobs + i), takes_token, races);
    if (weighs_drafts && crew.rank == crew.size - 1) publish_drafted_values(job);
  }
  meet(team);
  read_window(jobs);
  __syncthreads();
  if (threadIdx.x == 0) current.jobs += jobs;
  __syncthreads();
}

// has_scratch reports whether the ring still holds what a row's p published.
INLINE bool has_scratch(u32 row) { return current.jobs - node_at(row).job <= ring_rows(); }

// open_draw opens a row's laws for a draw. With beta above 0, its tiles are those that weigh_draw wrote last.
OUTLINE Draw open_draw(u32 row, Residual residual) {
  if (!has_scratch(row)) summarize_window(row, 1);
  open_law(row, role_of_p(), residual.beta > 0);
  const Node& node = node_at(row);
  const float beta = residual.beta > 0 ? Decision::saturate(residual.beta) : 0;
  const u64* tiles = beta == 0 && node.p.tiled ? job_scratch(node.job)->tiles : team.first->draw_tiles[current.draws % 2];
  return {{node.p.scales, node.q.scales, beta}, tiles, residual.without_children ? node.first_child : 0u};
}

// weigh_draw has the whole team weigh the tiles of a draw that it has opened.
OUTLINE void weigh_draw(Draw& draw) {
  u64* tiles = team.first->draw_tiles[(current.draws + 1) % 2];
  weigh_own_tiles(team, draw.weighing, job_scratch(node_at(main_law.row).job)->peaks(), tiles);
  if (threadIdx.x == 0) current.draws++;  // Every thread has read it before the barriers of that pass.
  meet(team);
  draw.tiles = tiles;
}
