// Plain chains from logits to tokens, without the host in between. The decisions are those of
// kernels/rules, in the same float64 operations; the conformance suite holds the two together.
#pragma once

#include "dice.cuh"
#include "draw.cuh"

constexpr u32 ChainWords = sizeof(Chain) / 8, StepWords = sizeof(Step) / 8;

INLINE const u64* record_of(const Chains& launch, u32 index) {
  return launch.records.words() + u64(index) * (ChainWords + launch.steps * StepWords);
}

INLINE bool has_draft_rows(const Chain& c) { return c.rule >= TokenRule; }

INLINE Law target_law(const Chain& c, const Step& step) {
  const Kind kind = c.rule == GreedyRule ? Greedy : Logits;
  return {step.values, step.mask, nullptr, c.top_p, c.width, step.mask_words, c.top_k, c.scale, c.floor, 0, 0, c.type, kind, false};
}

INLINE Law draft_law(const Chain& c, const Step& step) {
  return {step.draft_values, nullptr, nullptr, 0, c.draft_width, AnyWords, 0, c.draft_scale, Absent, 0, 0, c.draft_type, c.draft_kind, false};
}

INLINE double share(const Finding& f) { return double(f.weight) / double(f.total); }

// odds is min(1, weight · p/q) for a draft that p allows.
INLINE double odds(const Finding& p, const Finding& q, double weight) {
  return q.weight == 0 ? 1 : fmin(1.0, weight * share(p) / share(q));
}

// passes reports whether a rule that comes to this step goes on to the next. Block goes on while it has weight.
__device__ __noinline__ bool passes(u32 step, Finding p, Finding q) {
  const Chain& c = shared.walk.chain;
  if (p.total == 0 || p.weight == 0 || (has_draft_rows(c) && q.total == 0)) return false;
  if (c.rule == GreedyRule || c.rule == BlockRule) return true;
  return c.rule == TokenRule ? uniform(c, step + 1) < odds(p, q, 1) : uniform(c, step) < share(p);
}

// finding_of treats a greedy law as one of weight 1, all on its argmax.
INLINE Finding finding_of(const Summary& s, u32 token) {
  const Law& law = shared.job.p;
  const float top = ranked_value(s.best);
  if (fabsf(top) == Infinity) return {};
  if (law.kind == Greedy) return {1, top, 0, ranked_token(s.best) == token};
  return {s.total, top, s.cutoff, token < law.width ? scales_of(law, top, s.cutoff).weight(unedited_value(law, token)) : 0};
}

INLINE Finding written(const volatile Finding& f) { return {f.total, f.max, f.cutoff, f.weight}; }

// mark_failure tells later steps if the rule cannot pass this one. Of its two rows, the later to end finds out.
INLINE void mark_failure(Ledger& ledger, u64 serial, u32 step) {
  if (has_draft_rows(shared.walk.chain)) {
    __threadfence();
    if (atomicExch(&ledger.arrived[step], serial) != serial) return;
    __threadfence();
  }
  if (!passes(step, written(ledger.target[step]), written(ledger.draft[step]))) atomicMax(&ledger.stop, serial << 8 | (255 - step));
}

// survey summarises a step's target row, or its draft row.
INLINE void survey(const Chains& launch, u32 index, u32 step, bool of_draft) {
  Walk& w = shared.walk;
  Ledger& ledger = launch.ledgers[index];
  // The blocks of a cluster might see different marks. Clusters only run where all rows start at once anyway.
  const bool lazy = cluster_blocks() == 1;
  if (threadIdx.x == 32) w.stop = lazy ? *static_cast<volatile u64*>(&ledger.stop) : 0;
  const u64* record = record_of(launch, index);
  begin_job(&w, ChainWords + StepWords, [&](u32 i) { return record[i < ChainWords ? i : i + step * StepWords]; });

  const Chain& c = w.chain;
  const bool exists = of_draft ? step < c.drafts && has_draft_rows(c) : step <= c.drafts;
  u64 result = Unsound;
  if (exists && w.stop <= (launch.serial << 8 | (255 - step))) {
    if (threadIdx.x == 0) shared.job.p = of_draft ? draft_law(c, w.steps[0]) : target_law(c, w.steps[0]);
    __syncthreads();
    const Summary summary = summarize();
    if (threadIdx.x != 0 || cluster_rank() != 0) return;
    const Finding finding = finding_of(summary, w.steps[0].token);
    (of_draft ? ledger.draft : ledger.target)[step] = finding;
    if (lazy && step < c.drafts) mark_failure(ledger, launch.serial, step);
    if (finding.total != 0) result = ranked_token(summary.best);
  }
  if (launch.greedy && threadIdx.x == 0 && cluster_rank() == 0) report(launch.results + index * launch.steps + step, result);
}

// weigh_chain finds the last step that the rule comes to, and the weight of each up to there. One warp runs it.
INLINE void weigh_chain(const Ledger& ledger) {
  Walk& w = shared.walk;
  const u32 step = min(lane(), w.chain.drafts);
  const Finding p = written(ledger.target[step]), q = written(ledger.draft[step]);
  const u32 reached = __ffs(__ballot_sync(AllLanes, step == w.chain.drafts || !passes(step, p, q))) - 1;
  const bool block = w.chain.rule == BlockRule;
  double weight = 1;  // The least share is 2⁻⁵⁴, so no weight of so few steps rounds to 0.
#pragma unroll 1
  for (u32 i = 0; block && i < reached; i++) {
    const double next = __shfl_sync(AllLanes, odds(p, q, weight), i);
    if (step > i) weight = next;
  }
  if (lane() > reached) return;
  w.target[step] = p, w.draft[step] = q, w.weights[step] = weight, w.uniforms[step] = block ? uniform(w.chain, step) : 0;
  if (lane() == 0) w.reached = reached;
}

// prepare_draw makes the job a draw from what the failed draft leaves of a step's p, or from all of p.
INLINE void prepare_draw(u32 step, bool whole) {
  const Walk& w = shared.walk;
  const Finding &p = w.target[step], &q = w.draft[step];
  Draw& job = shared.job;
  job.p = target_law(w.chain, w.steps[step]), job.p.max = p.max, job.p.cutoff = p.cutoff;
  job.q = {}, job.beta = 0, job.fixed = nullptr, job.fixed_count = 0;
  job.random = random_bits(w.chain, step, w.chain.drafts == 0 ? ForPlainToken : ForToken);
  if (whole) return;
  if (has_draft_rows(w.chain)) {
    job.q = draft_law(w.chain, w.steps[step]), job.q.max = q.max, job.q.cutoff = q.cutoff;
    job.beta = float(fmax(double(LeastNormal), fmin(double(p.total) / (w.weights[step] * double(q.total)), double(MaxFloat))));
  } else {
    job.few_fixed[0] = {int(w.steps[step].token), 0}, job.fixed_count = 1;
  }
}

// stops_at is the block rule's test of a step whose residual has this total.
INLINE bool stops_at(u32 step, u64 total) {
  const Walk& w = shared.walk;
  const double weight = w.weights[step];
  if (weight == 1 || step == w.chain.drafts) return true;
  const double mass = weight * (double(total) / double(w.target[step].total));
  return w.uniforms[step] < mass / (mass + (1 - weight));
}

// conclude walks back from the last step reached to the one that the rule stops at, and draws from it.
INLINE void conclude(const Chains& launch, u32 index) {
  Walk& w = shared.walk;
  const u64* record = record_of(launch, index);
  begin_job(&w, ChainWords + launch.steps * StepWords, [&](u32 i) { return record[i]; });
  await_previous_kernel();
  if (warp() == 0) weigh_chain(launch.ledgers[index]);
  __syncthreads();

  u32 step = w.reached;
  bool whole = step == w.chain.drafts;
  bool sound = w.target[step].total != 0 && (whole || !has_draft_rows(w.chain) || w.draft[step].total != 0);
  for (u32 turn = 0; sound; turn++) {
    while (w.uniforms[step] >= w.weights[step]) step--, whole = false;
    if (threadIdx.x == 0) prepare_draw(step, whole);
    __syncthreads();
    const u64 block_sum = weigh_draw(turn), total = warp_sum(block_sum);
    if (!whole && !stops_at(step, total)) {
      step--;
    } else if (total == 0) {
      sound = !whole, whole = true;  // All of p weighs 0 only if the row was changed meanwhile.
    } else {
      const u32 token = pick_token(block_sum, total);
      if (threadIdx.x == 0 && token != NoToken) report(launch.results + index, u64(step) << 32 | token);
      return;
    }
  }
  if (threadIdx.x == 0 && cluster_rank() == 0) report(launch.results + index, Unsound);
}
