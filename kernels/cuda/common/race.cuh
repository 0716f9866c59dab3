// The noise of the invariant rule's race: kernels/rowop/race.go, to the bit.
#pragma once

#include "arithmetic.cuh"

// Token t is the entrant t, and is in group t / RaceGroupTokens. Group g is the entrant RaceGroupBit | g.
constexpr u32 RaceGroupTokens = 2048;
constexpr u32 RaceGroupBit = 1u << 31;

// threefry returns the first word of Threefry-2x32-20.
INLINE u32 threefry(u64 key, u32 x0, u32 x1) {
  constexpr u32 Parity = 0x1BD11BDA;
  constexpr u32 Rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const u32 keys[3] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ Parity};
  x0 += keys[0];
  x1 += keys[1];
#pragma unroll
  for (u32 injection = 1; injection <= 5; injection++) {
#pragma unroll
    for (u32 round = 0; round < 4; round++) {
      x0 += x1;
      x1 = __funnelshift_l(x1, x1, Rotations[(injection - 1) % 2][round]) ^ x0;
    }
    x0 += keys[injection % 3];
    x1 += keys[(injection + 1) % 3] + injection;
  }
  return x0;
}

// exponential_noise returns −log₂(1 − u) for the uniform u in the top 31 bits.
INLINE float exponential_noise(u32 random) {
  constexpr u32 BelowSqrt2 = 0x3fb504f2;
  const float u = fminf((float(int(random >> 1)) + 0.5f) * 0x1p-31f, 1 - 0x1p-24f);

  // Write 1 − u as (1 + t) / 2^halvings, with 1 + t between √½ and √2.
  const u32 halvings = (BelowSqrt2 - __float_as_uint(1 - u)) >> 23;
  const float power = __uint_as_float((127 + halvings) << 23);
  const float t = (power - 1) - u * power;

  float series = 0x1.f84206p-4f * t - 0x1.a59b0cp-3f;
  series = series * t + 0x1.ba8742p-3f;
  series = series * t - 0x1.e9d1e2p-3f;
  series = series * t + 0x1.26d01cp-2f;
  series = series * t - 0x1.715994p-2f;
  series = series * t + 0x1.ec73dep-2f;
  series = series * t - 0x1.715474p-1f;
  series = series * t + 0x1.715476p0f;
  return float(int(halvings)) - series * t;
}

// newton_reciprocal stands in for a division, whose last bit differs between processors.
INLINE float newton_reciprocal(float x) {
  float y = __uint_as_float(0x7ef311c7 - __float_as_uint(x));
#pragma unroll
  for (u32 step = 0; step < 3; step++) y = y * (2 - x * y);
  return y;
}

// race_score is an entrant's weight ÷ noise. The key is the seed, already salted.
INLINE float race_score(u64 weight, u64 key, u32 position, u32 entrant) {
  return __ull2float_rn(weight) * newton_reciprocal(exponential_noise(threefry(key, entrant, position)));
}

// race_rank is 0 for an entrant without weight. The largest rank is the winner's, and ranked_token gives its entrant.
INLINE u64 race_rank(u64 weight, u64 key, u32 position, u32 entrant) {
  return weight == 0 ? 0 : rank_of(race_score(weight, key, position, entrant), entrant);
}
