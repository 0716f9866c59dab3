// An estimate of a law's total, which a scan makes on its way. It costs less than counting, and works for any type.
//
// Target-only needs a row's total only to compare a draft's share of it with a random number, and top-p only to choose
// among a few cut-offs. An estimate with a known bound nearly always settles those. If it does not, the row is totalled
// exactly, so no token depends on an estimate.
//
// The estimate and the true total both stray from the sum of the exact powers of two:
//   - Each true weight is rounded to a whole number, which is at most a half for each token.
//   - Each thread's part is cut to a whole number.
//   - An exponent of up to 33 is rounded twice on either side: 6e-6 of the total in all. The steps between a thread's
//     references add 1.4e-6, and the polynomial and rough_exp2 5e-7.
//   - A thread adds up n chunks, where n is at most 6 + vocabulary / 4096, and rescales its sum after every second at
//     most. That is 2.1e-7 for each chunk.
// So the relative errors come to under 1e-5 + 5.2e-11 · vocabulary, and estimate_slack allows 1.5e-5 + 5.8e-11 · vocabulary.
#pragma once

#include "../weights.cuh"

// An exponent, which is a value times the scale, must stay below this for the bound to hold.
constexpr float MaxEstimatedExponent = 0x1p20f;

// can_estimate leaves out scales at which a true weight would overflow or be flushed on its way. The one filter that
// the law may have is top-p.
INLINE bool can_estimate(const Law& law) {
  const Sampling& sampling = law.sampling;
  const bool is_whole = (sampling.top_k == 0) & (sampling.floor == Absent) & (sampling.filter_scale == sampling.scale);
  return is_whole & !is_edited(law) & (law.columns == nullptr) & (sampling.scale >= 0x1p-20f) & (sampling.scale <= 0x1p20f);
}

INLINE bool estimate_holds(float top, float scale) { return fabsf(top * scale) <= MaxEstimatedExponent; }

// Estimate is one thread's sum of 2^(value · scale − reference).
struct Estimate {
  float reference = -2 * MaxEstimatedExponent;
  float sum = 0;

  // raise takes a value that no value to be added exceeds.
  INLINE void raise(float top, float scale) {
    const float raised = fmaxf(top * scale, reference);
    sum *= rough_exp2(reference - raised);
    reference = raised;
  }

  INLINE void add(Values values, float scale) {
    float* v = values.of;
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) v[i] = rough_exp2(__fmaf_rn(v[i], scale, -reference));
    sum += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
  }

  // weight takes the law's top, for which the estimate holds.
  INLINE u64 weight(float top, float scale) const { return u64(sum * rough_exp2(__fmaf_rn(-top, scale, reference)) * 0x1p30f); }
};
