// Plain chains from logits to tokens, without the host in between. The decisions are those of
// kernels/rules, in the same float64 operations; the conformance suite holds the two together.
#pragma once

#include "common/philox.cuh"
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

// begin_chain brings a chain's record into shared memory.
INLINE void begin_chain(const Chains& launch, u32 index) {
  const u64* record = record_of(launch, index);
  begin_job(launch.records, &shared.walk, ChainWords + launch.steps * StepWords, [&](u32 i) { return record[i]; });
}

// roll_dice makes every draw that a sampled chain might need. One warp runs it.
INLINE void roll_dice() {
  Walk& w = shared.walk;
  const u32 step = lane() % MaxSteps;
  const bool accepts = lane() < MaxSteps;
  const u64 bits = random_bits(w.chain.seed, w.chain.counter, step, accepts ? ForAcceptance : w.chain.drafts == 0 ? ForPlainToken : ForToken);
  if (accepts) {
    w.uniforms[step] = uniform(bits);
  } else {
    w.randoms[step] = bits;
  }
  __syncwarp();
}

// passes reports whether a rule that comes to this step goes on to the next. Block goes on while it has weight.
INLINE bool passes(u32 step) {
  const Walk& w = shared.walk;
  const Chain& c = w.chain;
  const Finding &p = w.found.target[step], &q = w.found.draft[step];
  if (step == c.drafts || p.total == 0 || p.weight == 0 || (has_draft_rows(c) && q.total == 0)) return false;
  if (c.rule == BlockRule) return true;
  return c.rule == TokenRule ? w.uniforms[step + 1] < odds(p, q, 1) : w.uniforms[step] < share(p);
}

INLINE Law law_of(const Step& step, bool of_draft) {
  return of_draft ? draft_law(shared.walk.chain, step) : target_law(shared.walk.chain, step);
}

// take_up makes a step's target row, or its draft row, the job.
INLINE void take_up(const Step& step, bool of_draft) {
  __syncthreads();
  if (threadIdx.x == 0) shared.job.p = law_of(step, of_draft);
  __syncthreads();
}

// drafted_value returns the value of a step's draft in its target row, or in its draft row.
INLINE float drafted_value(u32 step, bool of_draft) {
  const Walk& w = shared.walk;
  if (step >= w.chain.drafts || (of_draft && !has_draft_rows(w.chain))) return Absent;
  const Law law = law_of(w.steps[step], of_draft);
  return w.steps[step].token < law.width ? unedited_value(law, w.steps[step].token) : Absent;
}

INLINE bool is_sound(const Summary& s) { return fabsf(ranked_value(s.best)) != Infinity; }

INLINE Finding finding_of(const Summary& s) { return is_sound(s) ? Finding{s.total, ranked_value(s.best), s.cutoff} : Finding{}; }

// record_finding adds the weight of the step's draft.
INLINE void record_finding(u32 step, bool of_draft, Finding f, float drafted) {
  Walk& w = shared.walk;
  f.weight = scales_of(law_of(w.steps[step], of_draft), f.max, f.cutoff).weight(drafted);
  (of_draft ? w.found.draft : w.found.target)[step] = f;
}

// argmax returns the best token of a greedy step.
INLINE u32 argmax(const Step& step) {
  take_up(step, false);
  const Summary s = {cluster_max(own_best<DeepStream>())};
  return is_sound(s) ? ranked_token(s.best) : Unsound;
}

// weigh_steps finds the weight of each step up to the one reached, which is 1 except under the block rule.
INLINE void weigh_steps() {
  Walk& w = shared.walk;
  w.weights[0] = 1;  // The least share is 2⁻⁵⁴, so no weight of so few steps rounds to 0.
#pragma unroll 1
  for (u32 i = 0; i < w.reached; i++) {
    w.weights[i + 1] = w.chain.rule == BlockRule ? odds(w.found.target[i], w.found.draft[i], w.weights[i]) : 1;
  }
}

// prepare_draw makes the job a draw from what the failed draft leaves of a step's p, or from all of p.
INLINE void prepare_draw(u32 step, bool whole) {
  const Walk& w = shared.walk;
  const Finding &p = w.found.target[step], &q = w.found.draft[step];
  Draw& job = shared.job;
  job.p = target_law(w.chain, w.steps[step]), job.p.max = p.max, job.p.cutoff = p.cutoff;
  job.q = {}, job.beta = 0, job.fixed = nullptr, job.fixed_count = 0;
  job.random = w.randoms[step];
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
  const double mass = weight * (double(total) / double(w.found.target[step].total));
  return w.uniforms[step] < mass / (mass + (1 - weight));
}

// conclude walks back from the last step reached to the one that the rule stops at, and draws from it.
INLINE void conclude(u64* result) {
  const Walk& w = shared.walk;
  if (threadIdx.x == 0) weigh_steps();
  __syncthreads();

  u32 step = w.reached;
  bool whole = step == w.chain.drafts;
  bool sound = w.found.target[step].total != 0 && (whole || !has_draft_rows(w.chain) || w.found.draft[step].total != 0);
  while (sound) {
    while (w.uniforms[step] >= w.weights[step]) step--, whole = false;
    if (threadIdx.x == 0) prepare_draw(step, whole);
    __syncthreads();
    const u64 block_sum = weigh_draw(), total = warp_sum(block_sum);
    if (!whole && !stops_at(step, total)) {
      step--;
    } else if (total == 0) {
      sound = !whole, whole = true;  // All of p weighs 0 only if the row was changed meanwhile.
    } else {
      const u32 token = pick_token(block_sum, total);
      if (threadIdx.x == 0 && token != NoToken) report(result, u64(step) << 32 | token);
      return;
    }
  }
  if (threadIdx.x == 0 && cluster_rank() == 0) report(result, Unsound);
}
