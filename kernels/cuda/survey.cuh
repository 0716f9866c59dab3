// A few chains leave most of the card idle, so all their rows are summarised at once, needed or not.
#pragma once

#include "chain.cuh"

// begin_step brings a chain into shared memory with one of its steps, as the first.
INLINE void begin_step(const Chains& launch, u32 index, u32 step) {
  const u64* record = record_of(launch, index);
  begin_job(launch.records, &shared.walk, ChainWords + StepWords, [&](u32 i) { return record[i < ChainWords ? i : i + step * StepWords]; });
}

// survey_greedily reports the argmax of a step.
INLINE void survey_greedily(const Chains& launch, u32 index, u32 step) {
  begin_step(launch, index, step);
  const u32 token = step <= shared.walk.chain.drafts ? argmax(shared.walk.steps[0]) : Unsound;
  if (threadIdx.x == 0 && cluster_rank() == 0) report(launch.results + index * launch.steps + step, token);
}

// survey summarises a step's target row, or its draft row.
INLINE void survey(const Chains& launch, u32 index, u32 step, bool of_draft) {
  const Walk& w = shared.walk;
  begin_step(launch, index, step);
  if (of_draft ? step >= w.chain.drafts || !has_draft_rows(w.chain) : step > w.chain.drafts) return;
  take_up(w.steps[0], of_draft);
  const Summary summary = summarize();
  Ledger& ledger = launch.ledgers[index];
  if (threadIdx.x == 0 && cluster_rank() == 0) (of_draft ? ledger.draft : ledger.target)[step] = finding_of(summary);
}

// conclude_survey ends a sampled chain from the findings of its survey.
INLINE void conclude_survey(const Chains& launch, u32 index) {
  Walk& w = shared.walk;
  begin_chain(launch, index);
  const u32 step = lane() % MaxSteps, side = lane() / MaxSteps;
  const float drafted = warp() == 0 ? drafted_value(step, side) : Absent;
  if (warp() == 0) roll_dice();
  await_previous_kernel();
  if (warp() == 0) {
    const volatile Finding& written = (side ? launch.ledgers[index].draft : launch.ledgers[index].target)[step];
    record_finding(step, side, {written.total, written.max, written.cutoff}, drafted);
    __syncwarp();
    const u32 failing = __ballot_sync(AllLanes, !passes(min(lane(), w.chain.drafts)));
    if (lane() == 0) w.reached = __ffs(failing) - 1;
  }
  conclude(launch.results + index);
}
