// The arithmetic of kernels/rowop/arithmetic.go, to the bit. The compiler runs with
// -ftz=true and -fmad=false, so each float operation here is one unfused .rn.ftz instruction.
#pragma once

#include "instructions.cuh"

#define Infinity __uint_as_float(0x7f800000u)
#define Absent __uint_as_float(0xff800000u)

constexpr float MaxFloat = 0x1.fffffep127f, LeastNormal = 0x1p-126f;
constexpr float LeastExponent = -32, RoundingShift = 0x1.8p23f;
constexpr int Unseen = -1;

INLINE float flush(float x) { return __fadd_rn(x, 0.0f); }

// unrounded_weight is LogitWeight before it becomes an integer. An absent value gives 1/4.
INLINE float unrounded_weight(float x, float top, float scale) {
  float t = fmaxf((x - top) * scale, LeastExponent);
  float shifted = __fadd_rn(t, RoundingShift);
  float f = t - __fsub_rn(shifted, RoundingShift);
  float w = f * 0x1.5bba14p20f + 0x1.3cea88p23f;
  w = f * w + 0x1.c6b752p25f;
  w = f * w + 0x1.ebf9bcp27f;
  w = f * w + 0x1.62e42ap29f;
  w = f * w + 0x1p30f;
  return __uint_as_float(__float_as_uint(w) + (__float_as_uint(shifted) << 23));
}

// Scales turn the values of a summarised law into weights, which floats hold exactly.
struct Scales {
  float top, scale, cutoff;
  bool probs;

  INLINE float logit(float x) const { return unrounded_weight(x < cutoff ? Absent : x, top, scale); }
  INLINE float prob(float x) const { return fmaxf(x, 0.0f) * scale; }
  INLINE u32 weight(float x) const { return __float2uint_rn(probs ? prob(x) : logit(x)); }
};

INLINE Scales scales_of(const Law& law, float top, float cutoff) {
  if (law.kind != Probs) return {top, law.scale, cutoff, false};
  return {top, __uint_as_float(min(254u, 283 - (__float_as_uint(top) >> 23)) << 23), cutoff, true};
}

// residual_weight takes unrounded weights.
INLINE u32 residual_weight(float p, float q, float beta) {
  return __float2uint_rn(rintf(p) - beta * rintf(q));  // The conversion takes negatives to 0.
}

// A key is an integer that rises with its float. Both zeros have key 0.
INLINE int key_of(float x) {
  int bits = __float_as_int(x);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

INLINE float value_of(int key) { return __uint_as_float(key < 0 ? 0x80000000u | -key : key); }

// A rank is above 0, and orders tokens by value, then by falling id.
INLINE u64 rank_of(float x, u32 token) { return u64(key_of(x) + 0x80000000u) << 32 | ~token; }
INLINE float ranked_value(u64 rank) { return value_of(u32(rank >> 32) - 0x80000000u); }
INLINE u32 ranked_token(u64 rank) { return ~u32(rank); }

INLINE float min_p_cutoff(float top, float floor) {
  if (floor == Absent) return Absent;
  float cutoff = flush(top + floor);
  if (cutoff - top >= floor) return cutoff;
  return cutoff == 0 ? LeastNormal : flush(value_of(key_of(cutoff) + 1));
}

// top_p_point is TopPMass less 1: top-p ends with the value at which the running weight exceeds it.
INLINE u64 top_p_point(u64 total, u64 fraction) {
  return __umul64hi(total, fraction) - (total * fraction == 0);
}

// edited is Penalties.Apply, except that an invalid value, +∞, stays so unless it is banned.
INLINE float edited(const Extras& e, float x, int count, float bias) {
  if (x == Absent || bias == Absent) return Absent;
  if (x == Infinity) return x;
  x += bias;
  if (count != Unseen) {
    x *= x > 0 ? e.inverse_repetition : e.repetition;
    if (fabsf(x) <= LeastNormal) x = 0;
  }
  if (count > 0) x = (x - e.frequency * float(count)) - e.presence;
  return fmaxf(-MaxFloat, fminf(x, MaxFloat));
}
