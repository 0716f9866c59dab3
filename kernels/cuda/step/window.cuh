// The work that a rule asks of its team is a window of jobs, one for each crew.
//
// A window of summaries has the row that the rule needs, and the rows that follow if first children stand. A large team
// has blocks to spare, and takes a whole chain at once. A team of one block takes its laws one by one, and reads no row
// after a rejection. A window may also be the one job of weighing a residual.
#pragma once

#include "rules.cuh"
#include "weights.cuh"

enum class Task : u16 { P, Q, Residual };

struct alignas(4) Job {
  u16 row;
  Task task;
};

// job_number is that of the job that summarised a node's law for a task. A residual has that of p.
INLINE u32 job_number(const Node& node, Task task) { return task == Task::Q ? node.q_job : node.p_job; }

struct Window {
  // There is a job for each crew from first_crew on. Those that summarise have the numbers from first_job on.
  Job jobs[MaxWindowJobs];
  u32 first_crew, first_job;
  // next_job is the number of the next law that the team summarises.
  u32 next_job;
  // job is this block's.
  Job job;
  // The beta and the total of a residual.
  double beta;
  u64 total;

  INLINE bool has(u32 job) const { return job >= first_job; }
  INLINE bool is_residual() const { return jobs[0].task == Task::Residual; }
};

SHARED(window, Window)

INLINE bool has_job() { return crew().index - window().first_crew < crew().count; }

INLINE Aim aim_of(Job job, Role role) {
  const Node& node = node_at(job.row);
  const Method method = current().method;
  // A rule that has come to a row without children nearly always draws from it.
  const bool is_at_leaf = (crew().count == 1) & (node.first_child == 0);
  const bool takes_token = (role == Role::Drafter) | (method == Method::Race) | is_at_leaf;
  const bool needs_total = node.is_close_call | (method != Method::TargetOnly) | (slot().report_mode != NoReport);
  return role == Role::Draft ? Aim::Total : takes_token ? Aim::Tiles : needs_total ? Aim::Peaks : Aim::Estimate;
}

// first_descendant returns the row that so many first children lead to, or MaxNodes if there is none.
OUTLINE u32 first_descendant(u32 row, u32 steps) {
  ROLLED for (; steps > 0 && row != MaxNodes; steps--) {
    row = node_at(row).first_child != 0 ? node_at(row).first_child : MaxNodes;
  }
  return row;
}

// job_after returns a job of the path from a row down. The path has each row's p, and then its q if the method reads that.
// The job's row is node_count or more if the path is shorter.
INLINE Job job_after(const Outline& round, u32 row, u32 laws) {
  const u32 steps = laws >> round.reads_q;
  const u32 reached = round.is_chain ? row + steps : first_descendant(row, steps);
  return {u16(reached), (laws & round.reads_q) != 0 ? Task::Q : Task::P};
}

INLINE bool is_needed(const Outline& round, Job job) {
  const Node& node = node_at(min(u32(job.row), round.node_count - 1));
  return (job.row < round.node_count) & (node.finish == NotFinished) & ((job.task == Task::P) | (node.first_child != 0));
}

// list_summaries is for the first warp. It fills the window with the jobs from a row down, but for that row's first few,
// and forms their crews. It takes the number of the first job.
template <class Rows>
INLINE void list_summaries(const Outline& round, u32 row, u32 laws_done, u32 first_job, u32 most_jobs) {
  const Job listed = job_after(round, row, laws_done + min(lane(), most_jobs - 1));
  const u32 jobs = min(leading_lanes(is_needed(round, listed)), most_jobs);
  __syncwarp();
  if (lane() < jobs) {
    Node& node = node_at(listed.row);
    window().jobs[lane()] = listed;
    (listed.task == Task::Q ? node.q_job : node.p_job) = first_job + lane();
    if (listed.task == Task::P) node.crew = lane();
  }
  if (lane() != 0) return;
  window().first_crew = 0;
  window().first_job = first_job;
  window().next_job = first_job + jobs;
  form_crews<Rows>(jobs, grid().crew_blocks);
}

// Reached is the last row of a window that the rule would come to, and the draft that it takes there, or 0.
struct Reached {
  // is_own is set in the one lane that has that row.
  bool is_own;
  u32 row, taken;
};

// prepare_window is for a warp, after a window. If that has summarised, the last job of each row prepares it.
INLINE Reached prepare_window(bool has_summarized) {
  const u32 jobs = crew().count;
  const u32 row = window().jobs[min(lane(), jobs - 1)].row;
  const u32 next_row = window().jobs[min(lane() + 1, jobs - 1)].row;
  const bool prepares = has_summarized & (lane() < jobs) & ((lane() + 1 == jobs) | (next_row != row));
  const u32 taken = prepares ? prepare(node_at(row)) : 0;
  __syncwarp();
  // The rule would go down the window's rows one by one, for as long as each takes the next.
  return {lane() == leading_lanes((lane() + 1 < jobs) & ((next_row == row) | (taken == next_row))), row, taken};
}

// list_residual is for one thread. The row's p has been summarised, and its q too unless beta is 0.
// The crew that staged p may still have its weights. Streaming takes all the blocks that it can get.
template <class Rows>
INLINE void list_residual(u32 row, double beta) {
  window().jobs[0] = {u16(row), Task::Residual};
  window().first_crew = Rows::Streams ? 0 : node_at(row).crew;
  window().first_job = window().next_job;
  window().beta = beta;
  form_crews<Rows>(1, MaxCrewBlocks);
}

OUTLINE void open_draw(u32 row) {
  const Node& node = node_at(row);
  draw() = {{node.p.top, slot().target.scale, node.p.cutoff, false}, {}, 0};
  if (window().beta == 0) return;
  subtracted_law() = law_of(row, Role::Draft);
  draw().q = scales_of(subtracted_law(), node.q.top, node.q.cutoff);
  draw().beta = saturate(window().beta);
}

// open_job is for a whole block that has a job, between two barriers. Its parts each have a warp.
template <class Rows>
INLINE void open_job(Role role_of_p) {
  if (warp() > Planners) return;
  const Job job = window().jobs[crew().index - window().first_crew];
  const Role role = (role_of_p == Role::Target) & (job.task == Task::Q) ? Role::Draft : role_of_p;
  if (warp() < LawOpeners) {
    open_law<Rows>(job.row, role);
  } else if (threadIdx.x == 32 * Planners) {
    window().job = job;
    Rows::open_job(node_at(job.row), job.task);
  } else if (job.task != Task::Residual) {
    Rows::plan_summary(law_of(job.row, role), aim_of(job, role));
  } else if (threadIdx.x == 32 * LawOpeners) {
    open_draw(job.row);
  }
}
