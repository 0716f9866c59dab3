// Log-probabilities, with the same bits as on the host.
#pragma once

#include "arithmetic.cuh"

constexpr double Ln2 = 0x1.62e42fefa39efp-1;

// natural_log is rowop.Log, for a normal x > 0.
INLINE double natural_log(double x) {
  constexpr double HalfSqrt2 = 0x1.6a09e667f3bcdp-1;
  // Write x as mantissa · 2^exponent, with the mantissa between √½ and √2.
  const long long bits = __double_as_longlong(x);
  int exponent = int(bits >> 52) - 1022;
  double mantissa = __longlong_as_double((bits & 0xfffffffffffffll) | 1022ll << 52);
  if (mantissa < HalfSqrt2) {
    mantissa *= 2;
    exponent--;
  }
  const double s = (mantissa - 1) / (mantissa + 1);
  const double square = s * s;
  double series = 0;
#pragma unroll
  for (int n = 21; n > 0; n -= 2) series = series * square + 1.0 / n;
  return 2 * s * series + exponent * Ln2;
}

// log_total is the part of a log-probability that all the tokens of a law have in common.
INLINE double log_total(u64 total) { return natural_log(double(total) * 0x1p-30); }

// logprob is plan.Logprob, for a value that is not absent.
INLINE float logprob(float value, float best, float scale, double log_of_total) {
  const double exponent = (double(value) - double(best)) * double(scale);
  return float(fmax(-double(MaxFloat), exponent * Ln2 - log_of_total));
}
