// A few chains leave most of the card idle, so all their rows are summarised at once, needed or not.
#pragma once

#include "chain.cuh"

// survey summarises a step's target row, or its draft row.
INLINE void survey(const Chains& launch, u32 index, u32 step, bool of_draft) {
  const Walk& w = shared.walk;
  const u64* record = record_of(launch, index);
  begin_job(launch.records, &shared.walk, ChainWords + StepWords, [&](u32 i) { return record[i < ChainWords ? i : i + step * StepWords]; });
  const bool exists = of_draft ? step < w.chain.drafts && has_draft_rows(w.chain) : step <= w.chain.drafts;
  const bool writes = threadIdx.x == 0 && cluster_rank() == 0;
  if (launch.greedy) {
    const u32 token = exists ? argmax(w.steps[0]) : Unsound;
    if (writes) report(launch.results + index * launch.steps + step, token);
  } else if (exists) {
    take_up(w.steps[0], of_draft);
    const Summary summary = summarize();
    Ledger& ledger = launch.ledgers[index];
    if (writes) (of_draft ? ledger.draft : ledger.target)[step] = finding_of(shared.job.p, summary, drafted_value(shared.job.p, w.steps[0].token));
  }
}

// conclude_survey ends a sampled chain from the findings of its survey.
INLINE void conclude_survey(const Chains& launch, u32 index) {
  Walk& w = shared.walk;
  begin_chain(launch, index);
  if (warp() == 0) roll_dice();
  await_previous_kernel();
  if (warp() == 0) {
    const volatile u64* written = reinterpret_cast<const u64*>(&launch.ledgers[index]);
#pragma unroll
    for (u32 i = 0; i < sizeof(Ledger) / 8; i += 32) reinterpret_cast<u64*>(&w.found)[i + lane()] = written[i + lane()];
    __syncwarp();
    const u32 failing = __ballot_sync(AllLanes, !passes(min(lane(), w.chain.drafts)));
    if (lane() == 0) w.reached = __ffs(failing) - 1;
  }
  conclude(launch.results + index);
}
