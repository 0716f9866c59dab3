// The arithmetic of kernels/rowop/arithmetic.go, to the bit. The compiler runs with
// -ftz=true and -fmad=false, so each float operation here is one unfused .rn.ftz instruction.
#pragma once

#include "instructions.cuh"

constexpr float MaxFloat = 0x1.fffffep127f;
constexpr float LeastNormal = 0x1p-126f;
constexpr float LeastExponent = -32;
constexpr float RoundingShift = 0x1.8p23f;

// flush turns subnormals and -0 into +0.
INLINE float flush(float x) { return __fadd_rn(x, 0.0f); }

// unrounded_weight is LogitWeight before it becomes an integer. An absent value gives 1/4, which rounds to 0.
INLINE float unrounded_weight(float x, float top, float scale) {
  const float exponent = fmaxf((x - top) * scale, LeastExponent);
  // The shift leaves the nearest integer in the low bits of the sum.
  const float shifted = __fadd_rn(exponent, RoundingShift);
  const float fraction = exponent - __fsub_rn(shifted, RoundingShift);
  float weight = fraction * 0x1.5bba14p20f + 0x1.3cea88p23f;
  weight = fraction * weight + 0x1.c6b752p25f;
  weight = fraction * weight + 0x1.ebf9bcp27f;
  weight = fraction * weight + 0x1.62e42ap29f;
  weight = fraction * weight + 0x1p30f;
  // Adding that integer to the exponent field multiplies by its power of two.
  return __uint_as_float(__float_as_uint(weight) + (__float_as_uint(shifted) << 23));
}

// weightless_below returns a finite value under which no logit has weight.
INLINE float weightless_below(float top, float scale) { return fmaxf(-MaxFloat, top + __fdiv_rn(LeastExponent, scale)); }

// prob_scale is the power of two that takes a row's largest probability into [2²⁹, 2³⁰).
INLINE float prob_scale(float top) { return __uint_as_float(min(254u, 283 - (__float_as_uint(top) >> 23)) << 23); }

// Scales turn the values of a summarised law into weights, which floats hold exactly.
struct Scales {
  float top, scale, cutoff;
  bool probs;

  INLINE float logit(float x) const { return unrounded_weight(x < cutoff ? Absent : x, top, scale); }
  INLINE float prob(float x) const { return fmaxf(x, 0.0f) * scale; }
  INLINE float unrounded(float x) const { return probs ? prob(x) : logit(x); }
  INLINE u32 weight(float x) const { return __float2uint_rn(unrounded(x)); }
};

// residual_weight takes unrounded weights. The conversion takes a negative difference to 0.
INLINE u32 residual_weight(float p, float q, float beta) { return __float2uint_rn(rintf(p) - beta * rintf(q)); }

// A key is an integer that rises with its float. Both zeros have key 0.
INLINE int key_of(float x) {
  const int bits = __float_as_int(x);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

INLINE float value_of(int key) { return __uint_as_float(key < 0 ? 0x80000000u | -key : key); }

// A rank is above 0, and orders tokens by value, then by falling id. The largest is the best token's.
INLINE u64 rank_of(float x, u32 token) { return u64(key_of(x) + 0x80000000u) << 32 | ~token; }
INLINE float ranked_value(u64 rank) { return value_of(u32(rank >> 32) - 0x80000000u); }
INLINE u32 ranked_token(u64 rank) { return ~u32(rank); }

// min_p_cutoff is top + floor, raised a step where rounding took it too low.
INLINE float min_p_cutoff(float top, float floor) {
  if (floor == Absent) return Absent;
  const float cutoff = flush(top + floor);
  if (cutoff - top >= floor) return cutoff;
  return cutoff == 0 ? LeastNormal : flush(value_of(key_of(cutoff) + 1));
}

// top_p_point is TopPMass less 1: top-p ends with the value at which the running weight exceeds it.
INLINE u64 top_p_point(u64 total, u64 fraction) { return __umul64hi(total, fraction) - (total * fraction == 0); }

// draw_point is DrawPoint: the lowest id whose running weight exceeds it is drawn.
INLINE u64 draw_point(u64 total, u64 random) { return __umul64hi(total, random); }

// Unseen is the count of a token that no penalty applies to.
constexpr int Unseen = -1;

struct Penalties {
  float repetition, inverse_repetition, frequency, presence;
};

// edited is Penalties.Apply, except that an invalid value, +∞, stays so unless it is banned.
INLINE float edited(const Penalties& penalties, float x, int count, float bias) {
  if (x == Absent || bias == Absent) return Absent;
  if (x == Infinity) return x;
  x += bias;
  if (count != Unseen) {
    x *= x > 0 ? penalties.inverse_repetition : penalties.repetition;
    if (fabsf(x) <= LeastNormal) x = 0;
  }
  if (count > 0) x = (x - penalties.frequency * float(count)) - penalties.presence;
  return fmaxf(-MaxFloat, fminf(x, MaxFloat));
}
