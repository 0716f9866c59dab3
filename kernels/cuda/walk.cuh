// Many chains fill the card, so each goes step by step, and no row after a rejection is read.
#pragma once

#include "chain.cuh"

INLINE void walk_greedily(const Chains& launch, u32 index) {
  const Walk& w = shared.walk;
  begin_chain(launch, index);
  for (u32 step = 0;; step++) {
    const u32 token = argmax(w.steps[step]);
    if (step < w.chain.drafts && token == w.steps[step].token) continue;
    if (threadIdx.x == 0 && cluster_rank() == 0) report(launch.results + index, u64(step) << 32 | token);
    return;
  }
}

// find_step has its first thread write the findings of a step. If it can, half of the cluster tallies each row.
INLINE void find_step(u32 index) {
  Walk& w = shared.walk;
  const Step& step = w.steps[index];
  const u32 sides = index < w.chain.drafts && has_draft_rows(w.chain) ? 2 : 1, half = cluster_blocks() / 2;
  const bool paired = sides == 2 && half > 0 && can_tally(law_of(step, false)) && can_tally(law_of(step, true));
  if (paired) {
    take_up(step, cluster_rank() >= half);
    tally({cluster_rank() & half, half});
  }
#pragma unroll 1
  for (u32 side = 0; side < sides; side++) {
    Summary summary = shared.tallied[side];
    if (!paired || summary.best == Untallied) {
      take_up(step, side);
      summary = paired ? summarize_in_passes() : summarize();
    }
    if (threadIdx.x == 0) record_finding(index, side, finding_of(summary), w.drafted[side][index]);
  }
}

INLINE void walk(const Chains& launch, u32 index) {
  Walk& w = shared.walk;
  begin_chain(launch, index);
  if (warp() == 0) roll_dice();
  if (const u32 step = lane() % MaxSteps, side = lane() / MaxSteps; warp() == 1) w.drafted[side][step] = drafted_value(step, side);
  u32 step = 0;
  for (;; step++) {
    find_step(step);
    if (!__syncthreads_or(threadIdx.x == 0 && passes(step))) break;
  }
  if (threadIdx.x == 0) w.reached = step;
  conclude(launch.results + index);
}
